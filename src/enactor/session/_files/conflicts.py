"""When the user has edited a file that an open action also uses."""

import contextlib
import os
import re
from collections.abc import Collection, Mapping

from enactor._text import encodable
from enactor.journal import ActionRecord, read_contents
from enactor.session._files.history import named
from enactor.session._files.private_copy import PrivateCopy
from enactor.session._files.recorder import Recorder
from enactor.session._restore import ActionChain
from enactor.workspace import (
    Entry,
    FileRefused,
    Tree,
    is_git_index,
    is_in_repository,
    put,
    starts_with,
    status_of,
)

_TOLD = 30  # files of each kind


def needed(
    recorder: Recorder, action: ActionRecord, copy: PrivateCopy | None, paths: list[str]
) -> list[str]:
    """Those that the run has changed, that its code names, or that its replay used."""
    run = action.run
    actions = ActionChain(recorder.journal, run).actions.values()
    code = "\n".join(each.source or "" for each in (action, *actions) if each.run == run)
    written = {row.path for row in recorder.rows if row.author == "code"}

    def is_needed(path: str) -> bool:
        entry = recorder.tree.get(path) or recorder.scanner.tree[path]
        name = re.escape(os.path.basename(path))
        is_named = re.search(rf"""["'/]{name}["']""", code)
        is_used = path in written or is_named or (copy and copy.was_used(path))
        return entry.kind != "folder" and bool(is_used)

    return [path for path in paths if is_needed(path) and not is_git_index(path)]


def news(changes: Mapping[str, Entry | None], before: Tree) -> str:
    """For a model, whose variables may hold what these files used to."""
    kinds: dict[str, list[str]] = {"changed": [], "added": [], "removed": []}
    for path, entry in changes.items():
        known = entry or before[path]
        if known.kind != "folder" and not is_in_repository(path):
            kinds["removed" if not entry else "changed" if path in before else "added"].append(path)
    listed = "; ".join(f"{kind} {named(paths, _TOLD)}" for kind, paths in kinds.items() if paths)
    advice = "Variables still hold what was read before."
    return listed and encodable(f"Since your last action, someone else {listed}. {advice}")


def objection(disputed: Collection[str], *, is_session: bool) -> str:
    remedy = "Put back what you changed, or start a new run."
    if is_session:
        remedy = "Run the rest again, with the files as they are now."
    return (
        f"The workspace changed while the run was paused: {named(disputed)}, which the "
        f"run also uses. It was stopped with nothing new run, and your edits stand. {remedy}"
    )


def set_aside(
    recorder: Recorder, path: str, edit: Entry, new: Entry | None, new_folder: str
) -> None:
    """Keep the user's edit in sight when code replaces it. Raises `FileRefused`."""
    if edit.kind != "file" or is_git_index(path):  # git builds on the index that it finds
        return
    contents = read_contents(recorder.journal, edit.identity)
    with contextlib.suppress(FileRefused):
        if contents is not None and new and starts_with(new_folder, path, contents):
            return
    stem, suffix = os.path.splitext(path)
    aside, count = f"{stem}.yours{suffix}", 1
    while status_of(recorder.folder, aside):
        aside = f"{stem}.yours{(count := count + 1)}{suffix}"
    try:
        if contents is None:
            raise FileRefused("It is too large.")
        put(recorder.folder, aside, edit, [contents])
    except FileRefused as refusal:
        raise FileRefused(
            f"The run and you both changed {path!r}. No copy could be made: {refusal}"
        ) from None
    recorder.save({aside: edit}, "user")
    recorder.warn(f"The run changed {path!r} after you did. Your version is now {aside!r}.")
