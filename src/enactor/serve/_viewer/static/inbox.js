// The list of runs, with what waits for a person at its top.

import { runAddress } from "./api.js";
import { badge, byId, el, facts, moment, number, set, sync } from "./dom.js";
import { pager } from "./pager.js";

const TYPING_MS = 200;
const HEADINGS = { waiting: "Waiting for a decision", decided: "Decided, to be resumed", other: "Runs" };

/** `query` is what to ask the server for, and `onChange` is called when it changes. */
export function inbox(onChange) {
  const query = { search: "", status: "", start: 0 };
  const turnTo = (start) => {
    set(query, { search: byId("search").value, status: byId("status").value, start });
    byId("runs").scrollTo(0, 0);
    onChange();
  };
  let typing;
  byId("search").oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(turnTo, TYPING_MS, 0);
  };
  byId("status").onchange = () => turnTo(0);
  const controls = pager("run", turnTo);
  byId("runs").after(controls.node);

  const show = (page, selected) => {
    const entries = page.items.flatMap((run, index) => [
      run.section !== page.items[index - 1]?.section && { id: run.section, heading: HEADINGS[run.section] },
      { ...run, isCurrent: run.id === selected },
    ]);
    if (!page.total && (query.search || query.status)) entries.push({ id: "none", heading: "No run matches" });
    sync(byId("runs"), entries.filter(Boolean), (each) => each.id, (each) =>
      each.heading ? el("h2", each.heading) : runLink(each));
    controls.update(page);
    document.title = `${page.waiting ? `(${number(page.waiting)}) ` : ""}Enactor`;
  };
  return { query, show };
}

function runLink(run) {
  const asks = run.asks.map(([tool, count]) => (count > 1 ? `${tool} × ${number(count)}` : tool));
  const link = el("a.run",
    el("span.task", run.task ?? run.id),
    asks.length && el("code.asks", asks.join(", ")),
    el("span.row", facts(moment(run.started)), badge(run.status)));
  return set(link, { href: runAddress(run.id), ariaCurrent: run.isCurrent ? "page" : null });
}
