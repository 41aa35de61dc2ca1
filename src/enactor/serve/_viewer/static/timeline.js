// The steps of a run: code, the calls that each line made, and what came out.

import { get } from "./api.js";
import { artifactBlocks } from "./artifacts.js";
import { badge, button, byId, counted, duration, el, facts, number, set, sync } from "./dom.js";

const DECISIONS = { allow: "allowed by", deny: "denied by" };
const opened = new Map(); // each open group's page, which outlives a change of its step

export function showSteps(run) {
  sync(byId("steps"), run?.steps ?? [], (step) => `${run.id} ${step.number}`, (step) =>
    el("article.step",
      el("div.row", el("h2", `Step ${step.number}`),
        facts(duration(step.seconds), step.tokens && counted(step.tokens, "token"),
          step.reason && `${step.mode}: ${step.reason}`)),
      step.text && el("p.prose", step.text),
      step.actions.map((action) => actionBlock(run.id, action))));
}

/** A labelled text, or a value with its images. */
export function output(label, content, selector = "") {
  if (!content) return null;
  const { text, images } = typeof content === "string" ? { text: content, images: [] } : content;
  return el(`div.output${selector}`, el("span.label", label),
    el("div", el("pre", text), images.map((src) => set(el("img"), { src, alt: `Image in ${label}` }))));
}

export function lineLink(action, line) {
  return line && button(".link", `line ${line}`, (event) => {
    event.preventDefault(); // or the group around it would toggle
    markLine(action, line)?.scrollIntoView({ block: "center" });
  });
}

function markLine(action, line) {
  document.querySelector(".line.marked")?.classList.remove("marked");
  const node = byId(`line-${action}-${line}`);
  node?.classList.add("marked");
  return node;
}

function actionBlock(run, action) {
  const groups = action.groups.map((group) => ({ ...group, node: groupBlock(run, action, group) }));
  const byLine = Map.groupBy(groups, (group) => group.line);
  return el("div.action",
    el("div.row.title", facts(action.code ? "Python" : "Typed calls"), badge(action.status)),
    action.code && el("div.code", action.code.map((pieces, index) =>
      codeLine(action.number, index + 1, pieces, byLine.get(index + 1)))),
    groups.map((group) => group.node),
    output("stdout", action.stdout),
    output("stderr", action.stderr),
    output("value", action.value),
    artifactBlocks(run, action),
    output("error", action.error, ".failed"),
    output("note", action.note));
}

function codeLine(action, line, pieces, groups) {
  const showCalls = () => {
    markLine(action, line);
    for (const { node } of groups) node.open = true;
    groups[0].node.scrollIntoView({ block: "nearest" });
  };
  const count = groups?.reduce((sum, group) => sum + group.count, 0);
  const node = el("div.line",
    el("span.gutter", String(line)),
    el("code", pieces.map(([style, text]) => (style ? el(`span.${style}`, text) : text))),
    groups && button(".link", counted(count, "call"), showCalls));
  return set(node, { id: `line-${action}-${line}` });
}

function groupBlock(run, action, group) {
  const key = `${run} ${group.id}`;
  const body = opened.get(key)?.body ?? el("div.calls");
  const { scrollTop } = body;
  const verb = DECISIONS[group.decision];
  const node = el("details.group",
    el("summary", el("code", group.tool), group.count > 1 && el("span", `× ${number(group.count)}`),
      lineLink(action.number, group.line),
      facts(verb && group.decidedBy && `${verb} ${group.decidedBy}`, duration(group.seconds)),
      badge(group.status)),
    body);
  const load = async (start) => {
    opened.set(key, { start, body });
    try {
      const page = await get("calls", { run, group: group.id, start });
      if (opened.get(key)?.start !== start) return;
      const rows = page.calls.map((call, index) => callRow(call, start + index + 1));
      body.replaceChildren(...(page.total > page.pageSize ? [pager(page, start, load)] : []), ...rows);
    } catch (error) {
      body.replaceChildren(el("p.notice.bad", error.message));
    }
  };
  const ontoggle = () => (node.open ? load(opened.get(key)?.start ?? 0) : opened.delete(key));
  if (scrollTop) queueMicrotask(() => set(body, { scrollTop })); // once it is back in the page
  return set(node, { ontoggle, open: opened.has(key) });
}

function pager({ total, pageSize }, start, load) {
  const go = (to) => load(Math.max(0, Math.min(Math.trunc(to), total - 1)));
  const from = set(el("input"), { type: "number", min: 1, max: total, value: start + 1 });
  set(from, { ariaLabel: "First call shown", onchange: () => go(from.value - 1) });
  return el("div.row.pager",
    set(button("", "Previous", () => go(start - pageSize)), { disabled: !start }),
    set(button("", "Next", () => go(start + pageSize)), { disabled: start + pageSize >= total }),
    from, el("span", `to ${number(Math.min(start + pageSize, total))} of ${number(total)}`));
}

function callRow(call, position) {
  return el("div.call",
    facts(`#${number(position)}`, call.id, duration(call.seconds)),
    output("arguments", call.arguments),
    output("result", call.result),
    output("error", call.error, ".failed"),
    output("traceback", call.traceback),
    output("reason", call.reason));
}
