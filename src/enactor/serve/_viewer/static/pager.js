// Going through a long list a page at a time. A page is `{ items, start, total, size }`.

import { button, el, number, set } from "./dom.js";

/** `go(start)` asks for a page, and `update` is given the one that shows. */
export function pager(noun, go) {
  let page;
  const within = (to) => go(Math.max(0, Math.min(Math.trunc(to), page.total - 1)));
  const previous = set(button("", "‹", () => within(page.start - page.size)), { ariaLabel: "Previous" });
  const next = set(button("", "›", () => within(page.start + page.size)), { ariaLabel: "Next" });
  const from = set(el("input"), { type: "number", min: 1, ariaLabel: `First ${noun} shown` });
  from.onchange = () => within(from.value - 1);
  const rest = el("span");
  const node = set(el("div.row.pager", previous, next, from, rest), { hidden: true });
  const update = ({ start, total, size }) => {
    if (start !== page?.start) from.value = start + 1; // else somebody may be typing in it
    page = { start, total, size };
    node.hidden = total <= size && !start;
    [previous.disabled, next.disabled, from.max] = [!start, start + size >= total, total];
    rest.textContent = `to ${number(Math.min(start + size, total))} of ${number(total)}`;
  };
  return { node, update };
}

/** A list whose pages `fetchPage(start)` gives and `show(rows, page)` draws. */
export function pagedList(noun, fetchPage, show) {
  let [start, latest] = [0, 0];
  const rows = el("div.rows");
  const failure = set(el("p.notice.bad"), { hidden: true });
  const reload = async (to = start) => {
    const request = ++latest;
    start = to;
    try {
      const page = await fetchPage(start);
      if (request !== latest) return;
      [start, failure.hidden] = [page.start, true];
      controls.update(page);
      show(rows, page);
    } catch (error) {
      set(failure, { hidden: false, textContent: error.message });
    }
  };
  const controls = pager(noun, reload);
  return { node: el("div.list", controls.node, failure, rows), reload };
}
