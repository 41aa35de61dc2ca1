"""`enactor changes`: what a run did to its workspace."""

import difflib
import re
from typing import Annotated, Any

from typer import Option

from enactor._text import visible
from enactor.cli._exit import Exit
from enactor.cli._flags import Flags, RunId, command
from enactor.cli._terminal import Terminal, spell_path
from enactor.journal import find_run, reading
from enactor.session import Change, RunChanges
from enactor.workspace import Entry

_MAX_DIFF_BYTES = 2**20
_Diff = Annotated[bool, Option("--diff", help="Show the lines that changed.")]


@command("journal", "as_json")
def main(terminal: Terminal, flags: Flags, run: RunId, diff: _Diff = False) -> Exit:
    with reading(flags.journal) as journal:
        recorded = RunChanges(journal, run_id := find_run(journal, run))
        rows = [_row(change) for change in recorded.changes]
        if diff:
            for row, change in zip(rows, recorded.changes, strict=True):
                row["diff"] = _diff(recorded, change)
    if terminal.as_json:
        terminal.output_json({"run": run_id, "workspace": recorded.folder, "changes": rows})
        return Exit.DONE
    for row in rows:
        name = spell_path(row["path"]) + ("/" if row["kind"] == "folder" else "")
        caveat = "" if row["undoable"] else "  (cannot be undone)"
        terminal.output(f"{row['change']}  {name}{caveat}")
        terminal.output(visible(row.get("diff", "")))
    if not rows:
        terminal.output(f"{run_id} changed no files.")
    return Exit.DONE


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
    before, after, name = change.before, change.after, spell_path(change.path)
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
