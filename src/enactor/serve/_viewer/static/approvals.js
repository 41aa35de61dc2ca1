// What a run asks of a person, and how to act on the decisions.

import { post, runAddress } from "./api.js";
import { button, byId, counted, el, facts, live, notify, number, set, sync, syncOne, visible } from "./dom.js";
import { pagedList } from "./pager.js";
import { lineLink } from "./timeline.js";
import { fieldList, outline } from "./values.js";

const SETTLE_MS = 600; // a card that has just appeared has not been read yet
const PAGE = 50;
const MAX_COLUMNS = 5;
const UNKNOWN =
  "Outcome unknown. It started, and its end was not seen: it may or may not have taken effect.";
let draft = {}; // a reason that is being typed outlives its card

export function showApprovals(run, approvals, onDecided) {
  const calls = approvals?.groups.flatMap((group) => group.calls) ?? [];
  const action = run?.steps.flatMap((step) => step.actions).find((each) => each.number === approvals.action);
  const printed = [action?.stdout, action?.stderr].filter(Boolean).join("");
  const isTyping = document.activeElement === draft.field;
  sync(byId("question"), calls.length ? [{ ...approvals, printed }] : [], (each) => each.subject, (first) =>
    card(run.id, first, onDecided));
  if (isTyping) draft.field.focus({ preventScroll: true });
  const isDue = !calls.length || calls.some((call) => call.decision);
  syncOne(byId("next"), isDue && approvals?.resume.length && approvals.resume, nextStep);
}

function card(run, first, onDecided) {
  let [question, isBusy, isSettled] = [first, false, false];
  // A plan is decided at once, so the rows that are left out of it wait here until then.
  const leftOut = new Set();
  let netTotals = null;
  const reason = reasonField(run);
  /** A click's handler. It decides what `which()` gives, provided that all is still as shown. */
  const deciding = (which) => async (event) => {
    if (event.detail > 1 || isBusy) return; // the rest of a double click
    isBusy = node.ariaBusy = true;
    notify("refusal", null);
    const { approve = [], deny = [] } = which();
    draft.isUsed ||= deny.length > 0;
    const reasons = Object.fromEntries(deny.map((id) => [id, reason.value.trim()]));
    await post("decision", { run, shown: question.shown, approve, deny: reasons })
      .catch((error) => notify("refusal", error.message));
    await onDecided();
    isBusy = node.ariaBusy = false;
  };
  const include = async (id, isIn) => {
    leftOut[isIn ? "delete" : "add"](id);
    draw();
    const without = [...leftOut];
    const totals = await post("totals", { run, without }).catch((error) => notify("refusal", error.message));
    if (without.join() === [...leftOut].join()) netTotals = totals;
    draw();
  };
  const all = () => question.groups.flatMap((group) => group.calls);
  const isLone = all().length === 1;
  const choice = isLone ? choiceOf(all()[0], deciding) : choiceOfRest(deciding);
  const [head, notes, groups, printed] = [el("div"), el("div"), el("fieldset"), el("div")];
  const buttons = el("fieldset", choice.node);
  const bar = el("div.row.bar", reason, buttons);
  const node = el("article.card", head, notes, isLone ? [groups, printed, bar] : [bar, groups, printed]);

  function draw() {
    const { plan, isDriven, changed, unforeseen, action } = question;
    if (!plan) leftOut.clear();
    buttons.disabled = groups.disabled = !isSettled || isDriven;
    node.classList.toggle("settled", all().every((call) => call.decision));
    syncOne(head, [plan, all().map((call) => call.decision)], () => heading(question, all()));
    syncOne(notes, { isDriven, changed, unforeseen }, cautions);
    const staged = question.groups.map((group) => ({
      ...group,
      totals: leftOut.size && netTotals ? (netTotals[group.tool] ?? []) : group.totals,
      calls: group.calls.map((call) => (plan && isOpen(call) ? { ...call, isIn: !leftOut.has(call.id) } : call)),
    }));
    sync(groups, staged, (group) => group.tool, (group) =>
      isLone ? loneCall(group.calls[0]) : groupTable(action, group, deciding, include));
    choice.update(isLone ? all()[0] : { plan, calls: all(), leftOut });
    syncOne(printed, question.printed, printedSoFar);
  }

  setTimeout(() => {
    isSettled = true;
    draw();
  }, SETTLE_MS);
  return live(node, first, (latest) => {
    question = latest;
    draw();
  });
}

/** Whether a decision on many covers it. To repeat an effect is decided for each call by itself. */
const isOpen = (call) => !call.decision && !call.isUnknown;

function cautions({ isDriven, changed, unforeseen }) {
  return el("div",
    isDriven && el("p.facts", "The run's process is still going. Answer there, or once it pauses."),
    changed && el("p.notice.bad", el("strong", "It left the plan that was approved. "), changed),
    unforeseen && el("p.notice.wait", el("strong", "It may ask for more. "), unforeseen));
}

function reasonField(run) {
  if (draft.run !== run || draft.isUsed) {
    const placeholder = "Reason for a denial (the model sees it)";
    draft = { run, field: set(el("input"), { placeholder, ariaLabel: "Reason for a denial", autocomplete: "off" }) };
  }
  return draft.field;
}

function heading({ groups, action, plan }, calls) {
  const count = (decision) => calls.filter((call) => call.decision === decision).length;
  const asks = count(null) > 0;
  if (calls.length === 1) {
    const [{ tool, effect }, [call]] = [groups[0], calls];
    const verb = { allow: "Approved ", deny: "Denied " }[call.decision] ?? "Approve ";
    return el("div.row", el("h2", verb, el("code", tool), asks && "?"), lineLink(action, call.line), facts(effect, call.id));
  }
  const tally = [["allow", "approved"], ["deny", "denied"], [null, "undecided"]]
    .map(([decision, word]) => count(decision) && `${number(count(decision))} ${word}`);
  const total = counted(calls.length, "call");
  return el("div.row", el("h2", asks ? `Approve ${plan ? "this plan of " : ""}${total}?` : `Decided ${total}`), set(facts(...tally), { role: "status" }));
}

/** Two buttons that stay where they are, so that a decision can be changed. */
function choiceOf(first, deciding) {
  const [deny, approve] = [false, true].map((approves) =>
    button(approves ? ".approve" : ".deny", "", deciding(() => ({ [approves ? "approve" : "deny"]: [first.id] }))));
  return live(el("div.choice", deny, approve), first, ({ decision, isUnknown }) => {
    set(deny, { ariaPressed: decision === "deny", textContent: decision === "deny" ? "Denied" : "Deny" });
    const label = decision === "allow" ? "Approved" : isUnknown ? "Run it again" : "Approve";
    set(approve, { ariaPressed: decision === "allow", textContent: label });
  });
}

function choiceOfRest(deciding) {
  let [approval, rest] = [{}, []];
  const deny = button(".deny", "", deciding(() => ({ deny: rest })));
  const approve = button(".approve", "", deciding(() => approval));
  const update = ({ plan, calls, leftOut }) => {
    rest = calls.filter(isOpen).map((call) => call.id);
    const out = rest.filter((id) => leftOut.has(id));
    approval = plan ? { approve: [plan], deny: out } : { approve: rest };
    const which = !rest.length ? "the rest" : `${rest.length === calls.length ? "all" : "the other"} ${number(rest.length)}`;
    const label = out.length ? `${number(rest.length - out.length)}, deny ${number(out.length)}` : which;
    set(deny, { disabled: !rest.length, textContent: `Deny ${which}` });
    set(approve, { disabled: rest.length === out.length, textContent: `Approve ${label}` });
  };
  return { node: el("div.choice", deny, approve), update };
}

function loneCall(call) {
  return el("div.lone", call.isUnknown && el("p.notice.bad", UNKNOWN),
    call.askedBecause && el("p.notice.bad.why", call.askedBecause), argumentsOf(call), childLink(call), ruling(call));
}

const childLink = ({ child }) => child && el("p.facts", "Asked by ", set(el("a", "a child run"), { href: runAddress(child) }));

const argumentsOf = (call) => (call.arguments.length ? fieldList(call.arguments) : el("p.facts", "No arguments."));

function ruling({ decision, by, reason }) {
  const text = [by && by !== "the viewer" && `by ${by}`, reason].filter(Boolean).join(": ");
  return text && el(`p.ruling.${decision === "allow" ? "good" : "bad"}`, text);
}

function groupTable(action, first, deciding, include) {
  let group = first;
  const names = [...new Set(group.calls.flatMap((call) => call.arguments.map(([name]) => name)))];
  const columns = names.length && names.length <= MAX_COLUMNS && names;
  const body = el("tbody");
  const table = el("table",
    el("thead", el("tr", el("th", "#"), columns ? columns.map((name) => el("th", visible(name))) : el("th", "arguments"), el("th", "decision"))),
    body);
  const pageAt = (start) => ({ items: group.calls.slice(start, start + PAGE), start, total: group.calls.length, size: PAGE });
  const list = pagedList("row", pageAt, (rows, page) => {
    if (!rows.firstChild) rows.append(table);
    const items = page.items.map((call, index) => ({ ...call, position: page.start + index + 1 }));
    sync(body, items, (call) => call.id, (call) => tableRow(call, columns, deciding, include));
  });
  const lines = [...new Set(group.calls.map((call) => call.line))].slice(0, MAX_COLUMNS);
  const [title, sums] = [el("h3"), el("span.totals")];
  const node = el("section.tool",
    el("div.row", title, sums, facts(group.effect), lines.map((line) => lineLink(action, line))),
    list.node);
  return live(node, first, (latest) => {
    group = latest;
    const kept = group.calls.filter((call) => call.decision !== "deny" && call.isIn !== false).length;
    const count = `${number(kept)}${kept < group.calls.length ? ` of ${number(group.calls.length)}` : ""}`;
    title.replaceChildren(el("code", group.tool), ` × ${count}`);
    sums.replaceChildren(...group.totals.map(([name, total]) => el("span.tag", "total ", name, " ", el("strong", total))));
    list.reload();
  });
}

function tableRow(first, columns, deciding, include) {
  const values = new Map(first.arguments);
  const cells = columns
    ? columns.map((name) => el("td", values.has(name) && outline(values.get(name))))
    : el("td", argumentsOf(first));
  const [choice, note] = [choiceOf(first, deciding), el("div")];
  const box = set(el("input"), { type: "checkbox", onchange: () => include(first.id, box.checked) });
  const tick = el("label", "Include ", box);
  const node = el("tr", set(el("th", number(first.position)), { title: first.id }), cells,
    el("td.decision", tick, choice.node, first.isUnknown && el("p.ruling.bad", UNKNOWN),
      first.askedBecause && el("p.ruling.bad.why", first.askedBecause), childLink(first), note));
  return live(node, first, (call) => {
    node.className = call.isIn === false ? "deny" : (call.decision ?? "");
    [tick.hidden, choice.node.hidden, box.checked] = [call.isIn === undefined, call.isIn !== undefined, call.isIn];
    choice.update(call);
    syncOne(note, call, () => el("div", ruling(call)));
  });
}

function printedSoFar(text) {
  const pre = el("pre", text);
  queueMicrotask(() => (pre.scrollTop = pre.scrollHeight)); // once it is in the page
  return el("div.printed", el("span.label", "Printed so far"), pre);
}

function nextStep(ways) {
  return el("div.resume", ways.flatMap(({ text, code }) => {
    const copy = button("", "Copy", async () => {
      await navigator.clipboard.writeText(code);
      copy.textContent = "Copied";
    });
    return [el("p", text), code && el("div.row", el("code", code), copy)];
  }));
}
