"""`enactor changes` and `enactor undo`."""

import difflib
import re
from typing import Any

from enactor._text import visible
from enactor.cli._exit import Exit
from enactor.cli._terminal import Terminal
from enactor.journal import find_run, reading
from enactor.session import Change, RunChanges
from enactor.workspace import Entry

_MAX_DIFF_BYTES = 2**20


def show_changes(terminal: Terminal, given: str, location: str | None, with_diff: bool) -> Exit:
    with reading(location) as journal:
        run = RunChanges(journal, run_id := find_run(journal, given))
        rows = [_row(change) for change in run.changes]
        if with_diff:
            for row, change in zip(rows, run.changes, strict=True):
                row["diff"] = _diff(run, change)
    if terminal.as_json:
        terminal.output_json({"run": run_id, "workspace": run.folder, "changes": rows})
        return Exit.DONE
    for row in rows:
        name = _name(row["path"]) + ("/" if row["kind"] == "folder" else "")
        caveat = "" if row["undoable"] else "  (cannot be undone)"
        terminal.output(f"{row['change']}  {name}{caveat}")
        terminal.output(visible(row.get("diff", "")))
    if not rows:
        terminal.output(f"{run_id} changed no files.")
    return Exit.DONE


def undo_run(terminal: Terminal, given: str, location: str | None) -> Exit:
    with reading(location) as journal:
        run = RunChanges(journal, run_id := find_run(journal, given))
        undone = run.undo()
    if terminal.as_json:
        skipped = [{"path": path, "reason": reason} for path, reason in undone.skipped.items()]
        fields = vars(undone) | {"skipped": skipped}
        terminal.output_json({"run": run_id, "workspace": run.folder, **fields})
    else:
        lines = [f"restored  {_name(path)}" for path in undone.restored]
        lines += [f"removed   {_name(path)}" for path in undone.removed]
        lines += [f"skipped   {_name(p)}: {visible(why)}" for p, why in undone.skipped.items()]
        terminal.output("\n".join(lines) or f"{run_id} has nothing to undo.")
    return Exit.FAILED if undone.skipped else Exit.DONE


def _row(change: Change) -> dict[str, Any]:
    before, after = change.before, change.after
    entry = after or before
    assert entry
    return {
        "path": change.path,
        "change": "changed" if before and after else "created" if after else "deleted",
        "kind": entry.kind,
        "size": entry.size,
        "undoable": change.is_sure and (not before or before.is_kept),
    }


def _diff(run: RunChanges, change: Change) -> str:
    before, after, name = change.before, change.after, _name(change.path)
    head = ""
    if before and after and before.mode != after.mode:
        head = f"mode {before.mode:o} -> {after.mode:o}\n"
    old, new = (_lines(run, change.path, entry) for entry in (before, after))
    if old is None or new is None:
        sizes = " -> ".join(f"{entry.size if entry else 0:,}" for entry in (before, after))
        return f"{head}binary or large: {sizes} bytes\n"
    labels = (f"a/{name}" if before else "/dev/null", f"b/{name}" if after else "/dev/null")
    return head + "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(old, new, *labels)
    )


def _lines(run: RunChanges, path: str, entry: Entry | None) -> list[str] | None:
    """None for what is not a short text."""
    if entry is None or entry.kind == "folder":
        return []
    if entry.kind == "link":
        return [f"link to {entry.identity}\n"]
    contents = run.contents(path, entry) if entry.size <= _MAX_DIFF_BYTES else None
    if contents is None or b"\0" in contents:
        return None
    return re.findall(r"[^\n]*\n|[^\n]+", contents.decode(errors="backslashreplace"))


def _name(path: str) -> str:
    return visible(path.replace("\n", "\\n"))
