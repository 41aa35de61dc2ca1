// An action's files and pictures, and the task's images.

import { get, getBlob } from "./api.js";
import { button, counted, el, facts, notify, set, sync } from "./dom.js";
import { pagedList } from "./pager.js";

const OPEN_AT_FIRST = 6; // images of one action
const RASTER = /^image\/(png|jpeg|gif|webp)$/;
const REVOKE_MS = 60_000;
let task = {};

export function artifactList(run, action) {
  const list = pagedList("file", (start) => get("artifacts", { run, action, start }), (rows, { items, start }) => {
    const images = start ? [] : items.filter((each) => RASTER.test(each.mediaType)).slice(0, OPEN_AT_FIRST);
    sync(rows, items, (each) => each.path, (each) => artifactBlock(run, each, images.includes(each)));
  });
  const update = ({ artifacts }) => {
    list.node.hidden = !artifacts;
    if (artifacts) list.reload();
  };
  return { node: list.node, update };
}

/** Fetched once for a run, as soon as its task is sure to be in the journal. */
export function taskImages(run) {
  if (task.run === run.id && task.isFinal) return task.node;
  const node = task.run === run.id ? task.node : el("div.pictures");
  task = { run: run.id, node, isFinal: run.steps > 0 };
  get("images", { run: run.id }).then(
    (urls) => node.replaceChildren(...urls.map((src) => picture(src, "Image in the task"))),
    (error) => node.replaceChildren(el("p.notice.bad", error.message)));
  return node;
}

function artifactBlock(run, { path, mediaType, size, sha256 }, isOpenAtFirst) {
  const body = el("div.preview");
  const save = (event) => {
    event.preventDefault(); // or the block around it would toggle
    download({ run, sha256 }, path).catch((error) => notify("refusal", error.message));
  };
  const node = el("details.artifact",
    el("summary", el("code", path), facts(mediaType, counted(size, "byte")),
      button(".link", "Download", save)),
    body);
  const ontoggle = () => {
    if (!node.open) return;
    get("preview", { run, sha256 }).then(
      (preview) => body.replaceChildren(previewOf(preview, path)),
      (error) => body.replaceChildren(el("p.notice.bad", error.message)));
  };
  return set(node, { ontoggle, open: isOpenAtFirst });
}

function previewOf({ image, text, isCut }, path) {
  if (image) return picture(image, path);
  if (text === undefined) return facts("No preview. Download it to open it.");
  return el("div", el("pre", text), isCut && facts("This is the start. Download it for the rest."));
}

const picture = (src, alt) => set(el("img"), { src, alt });

/** A link cannot carry the token. The blob's type is one that no browser renders. */
async function download(query, path) {
  const href = URL.createObjectURL(await getBlob("download", query));
  set(el("a"), { href, download: path.split("/").at(-1) }).click();
  setTimeout(() => URL.revokeObjectURL(href), REVOKE_MS);
}
