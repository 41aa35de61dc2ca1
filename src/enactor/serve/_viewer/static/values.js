// Texts, values and arguments.

import { el, set, visible } from "./dom.js";

/** A labelled text, or a value with its images. A text may come as nodes. */
export function output(label, content, selector = "") {
  if (!content) return null;
  const isValue = content.images !== undefined;
  const { text, fields, images } = isValue ? content : { text: content, images: [] };
  if (fields?.length === 0) return null;
  return el(`div.output${selector}`, el("span.label", label),
    el("div", fields ? fieldList(fields) : el("pre", text),
      images.map((src) => set(el("img"), { src, alt: `Image in ${label}` }))));
}

export const fieldList = (fields) =>
  el("dl", fields.flatMap(([name, value]) => [el("dt", visible(name)), el("dd", outline(value))]));

/** A text of several lines has a frame, so that none of them can pass for another field. */
export function outline({ json, lines, fields }) {
  if (fields) return fieldList(fields);
  return lines ? el("div.lines", visible(lines)) : visible(json);
}
