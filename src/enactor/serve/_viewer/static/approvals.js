// What a run asks of a person, and how to act on the decisions.

import { post } from "./api.js";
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
  const reason = reasonField(run);
  /** A click's handler. It decides what `which()` gives, provided that all is still as shown. */
  const deciding = (approves, which) => async (event) => {
    if (event.detail > 1 || isBusy) return; // the rest of a double click
    isBusy = node.ariaBusy = true;
    notify("refusal", null);
    draft.isUsed ||= !approves;
    const ids = which().map((call) => call.id);
    const decisions = approves ? { approve: ids } : { deny: Object.fromEntries(ids.map((id) => [id, reason.value.trim()])) };
    await post("decision", { run, shown: question.shown, ...decisions }).catch((error) => notify("refusal", error.message));
    await onDecided();
    isBusy = node.ariaBusy = false;
  };
  const all = () => question.groups.flatMap((group) => group.calls);
  // Whether to repeat an effect is decided for each call by itself.
  const rest = () => all().filter((call) => !call.decision && !call.isUnknown);
  const isLone = all().length === 1;
  const choice = isLone ? choiceOf(all()[0], deciding) : choiceOfRest(deciding, rest, all);
  const [head, notes, groups, printed] = [el("div"), el("div"), el("fieldset"), el("div")];
  const buttons = el("fieldset", choice.node);
  const bar = el("div.row.bar", reason, buttons);
  const node = el("article.card", head, notes, isLone ? [groups, printed, bar] : [bar, groups, printed]);
  const enable = () => (buttons.disabled = groups.disabled = !isSettled || question.isDriven);
  setTimeout(() => {
    isSettled = true;
    enable();
  }, SETTLE_MS);
  return live(node, first, (latest) => {
    question = latest;
    enable();
    node.classList.toggle("settled", all().every((call) => call.decision));
    syncOne(head, all().map((call) => call.decision), () => heading(question, all()));
    syncOne(notes, question.isDriven, () =>
      el("p.facts", "The run's process is still going. Answer there, or once it pauses."));
    sync(groups, question.groups, (group) => group.tool, (group) =>
      isLone ? loneCall(group.calls[0]) : groupTable(question.action, group, deciding));
    choice.update(all()[0]);
    syncOne(printed, question.printed, printedSoFar);
  });
}

function reasonField(run) {
  if (draft.run !== run || draft.isUsed) {
    const placeholder = "Reason for a denial (the model sees it)";
    draft = { run, field: set(el("input"), { placeholder, ariaLabel: "Reason for a denial", autocomplete: "off" }) };
  }
  return draft.field;
}

function heading({ groups, action }, calls) {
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
  return el("div.row", el("h2", asks ? `Approve ${total}?` : `Decided ${total}`), set(facts(...tally), { role: "status" }));
}

/** Two buttons that stay where they are, so that a decision can be changed. */
function choiceOf(first, deciding) {
  const [deny, approve] = [false, true].map((approves) =>
    button(approves ? ".approve" : ".deny", "", deciding(approves, () => [first])));
  return live(el("div.choice", deny, approve), first, ({ decision, isUnknown }) => {
    set(deny, { ariaPressed: decision === "deny", textContent: decision === "deny" ? "Denied" : "Deny" });
    const label = decision === "allow" ? "Approved" : isUnknown ? "Run it again" : "Approve";
    set(approve, { ariaPressed: decision === "allow", textContent: label });
  });
}

function choiceOfRest(deciding, rest, all) {
  const [deny, approve] = [button(".deny", "", deciding(false, rest)), button(".approve", "", deciding(true, rest))];
  const update = () => {
    const left = rest().length;
    const which = !left ? "the rest" : `${left === all().length ? "all" : "the other"} ${number(left)}`;
    set(deny, { disabled: !left, textContent: `Deny ${which}` });
    set(approve, { disabled: !left, textContent: `Approve ${which}` });
  };
  return { node: el("div.choice", deny, approve), update };
}

function loneCall(call) {
  return el("div.lone", call.isUnknown && el("p.notice.bad", UNKNOWN), argumentsOf(call), ruling(call));
}

const argumentsOf = (call) => (call.arguments.length ? fieldList(call.arguments) : el("p.facts", "No arguments."));

function ruling({ decision, by, reason }) {
  const text = [by && by !== "the viewer" && `by ${by}`, reason].filter(Boolean).join(": ");
  return text && el(`p.ruling.${decision === "allow" ? "good" : "bad"}`, text);
}

function groupTable(action, first, deciding) {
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
    sync(body, items, (call) => call.id, (call) => tableRow(call, columns, deciding));
  });
  const lines = [...new Set(group.calls.map((call) => call.line))].slice(0, MAX_COLUMNS);
  const node = el("section.tool",
    el("div.row", el("h3", el("code", group.tool), ` × ${number(group.calls.length)}`),
      lines.map((line) => lineLink(action, line)), facts(group.effect)),
    list.node);
  return live(node, first, (latest) => {
    group = latest;
    list.reload();
  });
}

function tableRow(first, columns, deciding) {
  const values = new Map(first.arguments);
  const cells = columns
    ? columns.map((name) => el("td", values.has(name) && outline(values.get(name))))
    : el("td", argumentsOf(first));
  const [choice, note] = [choiceOf(first, deciding), el("div")];
  const node = el("tr", set(el("th", number(first.position)), { title: first.id }), cells,
    el("td.decision", choice.node, first.isUnknown && el("p.ruling.bad", UNKNOWN), note));
  return live(node, first, (call) => {
    node.className = call.decision ?? "";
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
