// The steps of a run: code, the calls that each line made, and what came out.
// Steps, actions and groups keep their nodes as a live run changes, and so what is open in them.

import { get, runAddress } from "./api.js";
import { artifactList } from "./artifacts.js";
import { badge, button, byId, counted, duration, el, facts, live, number, set, sync, syncOne } from "./dom.js";
import { pagedList } from "./pager.js";
import { output } from "./values.js";

const DECISIONS = { allow: "allowed by", deny: "denied by" };
const FRAME = /^ {2}File "<action(?: (\d+))?>", line (\d+)/;
const MENTION = /(<action \d+>)/;
const ITS_LINE = /^(?:", line |:)(\d+)/;
let shown; // the run

export function showSteps(run) {
  shown = run;
  sync(byId("steps"), run?.steps ?? [], (step) => `${run.id} ${step.number}`, (step) => stepBlock(run.id, step));
}

/** Scroll to an action, or to a line of it. */
export function goTo(action, line) {
  mark(action, line)?.scrollIntoView({ block: "center" });
}

export function lineLink(action, line) {
  return line && button(".link", `line ${line}`, (event) => {
    event.preventDefault(); // or the group around it would toggle
    goTo(action, line);
  });
}

function mark(action, line) {
  document.querySelector(".marked")?.classList.remove("marked");
  const node = byId(`line-${action}-${line}`) ?? byId(`action-${action}`);
  node?.classList.add("marked");
  return node;
}

function stepBlock(run, first) {
  const [head, text, actions] = [el("div"), el("div"), el("div")];
  return live(el("article.step", head, text, actions), first, (step) => {
    const figures = [duration(step.seconds), step.tokens && counted(step.tokens, "token"),
      step.reason && `${step.mode}: ${step.reason}`];
    syncOne(head, figures, () => el("div.row", el("h2", `Step ${step.number}`), facts(...figures)));
    syncOne(text, step.text, (prose) => el("p.prose", prose));
    sync(actions, step.actions, (action) => action.number, (action) => actionBlock(run, action));
  });
}

function actionBlock(run, first) {
  const [title, code, groups, children, results, failures] = ["", ".code", ".parts", ".parts", ".parts", ".parts"].map((c) => el(`div${c}`));
  const files = artifactList(run, first.number);
  const node = el("div.action", set(title, { id: `action-${first.number}` }), code, groups, children, results, files.node, failures);
  const showCalls = (line) => {
    mark(first.number, line);
    const own = [...groups.children].filter((group) => group.dataset.line === String(line));
    for (const group of own) group.open = true;
    own[0].scrollIntoView({ block: "nearest" });
  };
  const showParts = (parent, parts) => sync(parent, parts.filter(([, content]) => content), ([label]) => label, part);
  return live(node, first, (action) => {
    syncOne(title, action.status, (status) => el("div.row.title", el("strong", `Action ${action.number}`),
      facts(action.code ? "Python" : "Typed calls"), badge(status)));
    sync(code, codeRows(action), (row) => row.line ?? "last", (row) =>
      row.line ? codeLine(action.number, row, showCalls) : lastCall(action.number, row));
    const keyOf = ({ line, tool, status, decision, decidedBy }) => JSON.stringify([line, tool, status, decision, decidedBy]);
    sync(groups, action.groups, keyOf, (group) => groupBlock(run, action.number, group));
    sync(children, action.children, (child) => child.id, childRow);
    const counts = (reads) => reads.map(([tool, count]) => `${tool} × ${number(count)}`).join(", ");
    showParts(results, [["read ahead", counts(action.rehearsed)], ["ran ahead, unused", counts(action.unused)], ["stdout", action.stdout], ["stderr", action.stderr], ["value", action.value]]);
    files.update(action);
    showParts(failures, [["error", action.error], ["note", action.note]]);
  });
}

function childRow({ id, status, task, steps, calls, tokens }) {
  return el("div.row.child", el("span.label", "child run"), set(el("a", task), { href: runAddress(id) }),
    facts(counted(steps, "step"), counted(calls, "call"), tokens && counted(tokens, "token")), badge(status));
}

function part([label, content]) {
  const isLinked = label === "error" || label === "stderr";
  return output(label, isLinked ? withLinks(content) : content, { error: ".failed", stdout: ".stdout" }[label]);
}

/** A traceback's text, in which each mention of an action leads to its code. */
function withLinks(text) {
  const own = new Set(shown.steps.flatMap((step) => step.actions.map((action) => String(action.number))));
  return text.split(MENTION).map((piece, index, pieces) => {
    if (index % 2 === 0) return piece;
    const [action, line] = [piece.match(/\d+/)[0], ITS_LINE.exec(pieces[index + 1])?.[1] ?? ""];
    const run = own.has(action) ? shown.id : shown.earlier[action];
    if (!run) return piece;
    const onclick = (event) => {
      if (!own.has(action)) return;
      event.preventDefault();
      goTo(action, line);
    };
    return set(el("a", piece), { href: runAddress(run, { action, line }), onclick });
  });
}

/** The action's innermost line in its last traceback, and the exception that was raised. */
function failureOf({ number, error }) {
  const lines = (error ?? "").split("\n");
  const isOwn = (frame) => frame && Number(frame[1] ?? number) === number;
  const at = lines.findLastIndex((line) => isOwn(FRAME.exec(line)));
  if (at < 0) return null;
  return { line: Number(FRAME.exec(lines[at])[2]), cause: lines.slice(at).find((line) => /^\S/.test(line)) };
}

/** Its lines, and its last call: under the line that failed, or else after them all. */
function codeRows(action) {
  const [failure, byLine] = [failureOf(action), Map.groupBy(action.groups, (group) => group.line)];
  const rows = (action.code ?? []).map((pieces, index) => ({
    line: index + 1,
    pieces,
    calls: byLine.get(index + 1)?.reduce((sum, group) => sum + group.count, 0),
    failure: failure?.line === index + 1 && failure,
  }));
  if (action.last) rows.splice(failure?.line ?? rows.length, 0, { call: action.last, status: action.status });
  return rows;
}

function codeLine(action, { line, pieces, calls, failure }, showCalls) {
  const node = el(`div.line${failure ? ".failing" : ""}`,
    el("span.gutter", String(line)),
    el("code", pieces.map(([style, text]) => (style ? el(`span.${style}`, text) : text))),
    calls && button(".link", counted(calls, "call"), () => showCalls(line)),
    failure && el("span.cause", failure.cause ?? "It failed here."));
  return set(node, { id: `line-${action}-${line}` });
}

function lastCall(action, { call, status }) {
  return el("div.last",
    el("div.row", el("strong", status === "running" ? "Latest call" : "Last call"), el("code", call.tool),
      lineLink(action, call.line), facts(`#${number(call.position)}`), badge(call.status)),
    output("arguments", call.arguments),
    output("result", call.result),
    output("error", call.error, ".failed"));
}

function groupBlock(run, action, first) {
  let group = first;
  const calls = pagedList("call", (start) => get("calls", { run, group: group.id, start }), (rows, page) =>
    sync(rows, page.items.map((call, index) => ({ ...call, position: page.start + index + 1 })), (call) => call.id, callRow));
  const [count, figures] = [el("span"), el("span.facts")];
  const node = el("details.group",
    el("summary", el("code", group.tool), count, lineLink(action, group.line), figures, badge(group.status)),
    calls.node);
  node.dataset.line = group.line;
  node.ontoggle = () => node.open && calls.reload();
  return live(node, first, (latest) => {
    group = latest;
    const verb = DECISIONS[group.decision];
    set(count, { hidden: group.count === 1, textContent: `× ${number(group.count)}` });
    figures.replaceChildren(facts(verb && group.decidedBy && `${verb} ${group.decidedBy}`, group.seconds && duration(group.seconds),
      group.tokens && counted(group.tokens, "token")));
    node.ontoggle();
  });
}

function callRow(call) {
  return el("div.call",
    facts(`#${number(call.position)}`, call.id, call.seconds && duration(call.seconds), call.tokens && counted(call.tokens, "token")),
    output("arguments", call.arguments),
    output("result", call.result),
    output("error", call.error, ".failed"),
    output("traceback", call.traceback),
    output("asked", call.askedBecause),
    output("reason", call.reason));
}
