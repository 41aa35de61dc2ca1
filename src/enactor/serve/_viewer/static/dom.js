// Building the page. A string only ever becomes a text node.

// What steers a terminal, reorders text or has no glyph. Ordinary prose keeps its joiners.
const HIDDEN = /((?![\t\n])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;
const SPELLING = "\u200c\u200d\ufe0f";
const rendered = new WeakMap();

export const byId = (id) => document.getElementById(id);

/** `el("p.a.b", "text", node)`. Children that are empty, false or null are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const child of children.flat().filter(Boolean)) {
    node.append(child instanceof Node ? child : visible(child.replaceAll("\r\n", "\n"), SPELLING));
  }
  return node;
}

export const set = Object.assign;
export const button = (selector, label, onclick) =>
  set(el(`button${selector}`, label), { type: "button", onclick });

/** Text with each hidden character, other than those `kept`, as a marked escape. */
export function visible(text, kept = "") {
  const fragment = document.createDocumentFragment();
  text.split(HIDDEN).forEach((piece, index) => {
    const isHidden = index % 2 && !kept.includes(piece);
    fragment.append(isHidden ? el("mark", escaped(piece.codePointAt(0))) : piece);
  });
  return fragment;
}

function escaped(code) {
  const [letter, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
  return `\\${letter}${code.toString(16).padStart(digits, "0")}`;
}

/**
 * Show `items`. Those that have not changed keep their nodes, and so focus and selection.
 * `build` gives a node, which is replaced when its item changes; or a `live` one, which stays.
 */
export function sync(parent, items, keyOf, build) {
  const before = rendered.get(parent) ?? new Map();
  const after = new Map();
  const restorers = [];
  for (const item of items) {
    const key = keyOf(item);
    const data = JSON.stringify(item);
    let { view, data: old } = before.get(key) ?? {};
    if (old !== data && view?.update) view.update(item);
    else if (old !== data) {
      const built = build(item);
      if (view) restorers.push(carryOver(view.node, built));
      view = built instanceof Node ? { node: built } : built;
    }
    after.set(key, { view, data });
  }
  for (const [key, { view }] of before) if (after.get(key)?.view !== view) view.node.remove();
  let next = parent.firstChild;
  for (const { view } of after.values()) {
    if (view.node === next) next = next.nextSibling;
    else parent.insertBefore(view.node, next);
  }
  rendered.set(parent, after);
  for (const restore of restorers) restore();
}

export function live(node, first, update) {
  update(first);
  return { node, update };
}

/** Gives what moves focus and scrolling to a node's successor. Text that grows is followed. */
function carryOver(old, node) {
  const within = (root, selector) => [root, ...root.querySelectorAll(selector)];
  const focused = within(old, "a, button, pre").indexOf(document.activeElement);
  const tops = within(old, "pre").map(({ scrollTop, scrollHeight, clientHeight }) =>
    scrollTop + clientHeight + 1 >= scrollHeight ? null : scrollTop);
  return () => {
    within(node, "a, button, pre")[focused]?.focus({ preventScroll: true });
    within(node, "pre").forEach((each, index) => (each.scrollTop = tops[index] ?? each.scrollHeight));
  };
}

export const syncOne = (parent, item, build) => sync(parent, item ? [item] : [], () => 0, build);

export function notify(id, message) {
  const node = byId(id);
  node.hidden = !message;
  syncOne(node, message, (text) => el("span", text));
}

const TONES = {
  good: ["ok", "done"],
  wait: ["running", "paused", "pending", "interrupted", "unknown", "cancelled"],
};

export function badge(status) {
  const tone = Object.keys(TONES).find((each) => TONES[each].includes(status)) ?? "bad";
  return el(`span.badge.${tone}`, status);
}

export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const facts = (...parts) => el("span.facts", parts.filter(Boolean).join(" · "));
export const duration = (seconds) =>
  seconds < 1 ? `${Math.round(seconds * 1000) || "<1"} ms` : `${seconds.toFixed(1)} s`;
export const moment = (seconds) =>
  new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
