// Keeping the page in step with the journal.

import { get, readAddress, runAddress } from "./api.js";
import { showApprovals } from "./approvals.js";
import { taskImages } from "./artifacts.js";
import { badge, byId, counted, duration, el, facts, notify, set, syncOne } from "./dom.js";
import { inbox } from "./inbox.js";
import { goTo, showSteps } from "./timeline.js";
import { output } from "./values.js";

const POLL_MS = 1000;
let place = readAddress(); // a run, and perhaps a line to go to once it shows
let seen = "";
let latestRequest = 0;
const runs = inbox(reload);

async function refresh() {
  const request = ++latestRequest;
  try {
    const state = await get("state", { run: place.run, seen, ...runs.query });
    if (state && request === latestRequest) show(state);
  } catch (error) {
    seen = "";
    notify("problem", error.message);
  }
}

function reload() {
  seen = "";
  return refresh();
}

function show({ revision, runs: page, run, approvals, error }) {
  seen = revision;
  if (run && !place.run) {
    place = { run: run.id }; // a newer run must not take the page from under its reader
    history.replaceState(null, "", runAddress(run.id));
  }
  notify("problem", error);
  runs.show(page, place.run);
  showSummary(run, error);
  showSteps(run);
  showApprovals(run, approvals, reload);
  syncOne(byId("ending"), run?.answer, (answer) => el("div.action", output("answer", answer)));
  byId("skip").textContent = `Skip to the ${byId("question").firstChild ? "approvals" : "run"}`;
  if (place.action) goTo(place.action, place.line);
  place = { run: place.run };
}

function showSummary(run, error) {
  const { steps, answer, ...about } = run ?? {};
  syncOne(byId("summary"), !error && { ...about, steps: steps?.length }, (item) => {
    // In parts, so that a task can be selected and scrolled while its figures advance.
    const [title, figures, rest] = [el("div"), el("div"), el("div")];
    const update = (run) => {
      const { id, task, status, after, error, warnings, metadata } = run;
      syncOne(title, { id, task, status }, id ? heading : empty);
      syncOne(figures, id && run, figuresOf);
      syncOne(rest, id && { id, after, error, warnings, metadata, hasSteps: run.steps > 0 }, () => notes(run));
    };
    update(item);
    return { node: el("div", title, figures, rest), update };
  });
}

const heading = (run) => el("div.row", el("h1", run.task ?? "Session"), badge(run.status));
const figuresOf = (run) =>
  facts(run.id, run.model, counted(run.steps, "step"), counted(run.calls, "call"),
    run.tokens && counted(run.tokens, "token"), duration(run.seconds));

function notes(run) {
  return el("div",
    run.metadata.length && el("p.tags", run.metadata.map((pair) => el("span.tag", pair))),
    run.task !== null && taskImages(run),
    run.after && el("p.facts", "Continues ", set(el("a", run.after), { href: runAddress(run.after) })),
    run.delegatedBy && el("p.facts", "Delegated by ", set(el("a", run.delegatedBy), { href: runAddress(run.delegatedBy) }),
      ", where its calls are decided."),
    run.error && el("p.notice.bad", run.error),
    run.warnings.map((warning) => el("p.notice.wait", warning)));
}

function empty() {
  return el("div", el("h1", "No runs yet"),
    el("p", "Start one with ", el("code", "enactor run"), ", and it will show here."));
}

byId("skip").onclick = (event) => {
  event.preventDefault(); // the fragment names the run
  byId(byId("question").firstChild ? "question" : "main").focus();
};

addEventListener("hashchange", () => {
  place = readAddress();
  notify("refusal", null);
  scrollTo(0, 0);
  if (document.activeElement.matches("a.run")) byId("main").focus({ preventScroll: true });
  reload();
});

for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
