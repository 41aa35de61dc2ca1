"""Following a workspace through a conversation: who changed what, and when.

The folder is looked at before and after each action and each call. A sandbox that was rebuilt by
replay goes on in its private copy, and at those same moments the two are brought together.
"""

import contextlib
import dataclasses
import inspect
import os
import re
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import TYPE_CHECKING, TypeVar

from enactor import _threads
from enactor._errors import EnactorError
from enactor._text import encodable
from enactor.gate import Account, Authority, Call, PlanApproval
from enactor.journal import ActionRecord, Author, CallRecord, read_contents
from enactor.sandbox import paths_to_protect, refuse_detours
from enactor.session._artifacts import Artifact
from enactor.session._files.history import (
    HEARTBEAT_SECONDS,
    FileHistory,
    Recorder,
    author_after_crash,
    named,
)
from enactor.session._files.staging import PrivateCopy
from enactor.session._toolbox import Toolbox
from enactor.workspace import (
    Changes,
    Entry,
    FileRefused,
    Tree,
    carry,
    chunks_of,
    differences,
    is_database_log,
    is_git_index,
    is_in_repository,
    is_same,
    put,
    starts_with,
    status_of,
    store_of,
)

if TYPE_CHECKING:
    from enactor.session._interpreter import Interpreter

Verdict = TypeVar("Verdict")
_TOLD = 30  # files of each kind


@dataclasses.dataclass(frozen=True)
class FileReport:
    """What the workspace adds to an action, at its end or its pause."""

    artifacts: list[Artifact]
    touched: set[str]  # every path that changed, also those that are no longer artifacts
    notes: list[str]  # for the model
    objection: str | None  # why it had to be stopped: the user has edited what it uses
    fault: str | None  # why its changes were not saved. Its sandbox is of no more use.


class Files:
    def __init__(self, toolbox: Toolbox, account: Account, interpreter: "Interpreter") -> None:
        self._toolbox, self._account, self._interpreter = toolbox, account, interpreter
        self._recorder = Recorder(toolbox, account)
        self._folder, self._read_only = self._recorder.folder, toolbox.access.read_only
        self._lock = threading.RLock()
        self._is_running = self._is_beating = False
        self._live_copy: PrivateCopy | None = None
        self._edits: dict[str, Entry] = {}  # the user's, made while the action was open
        self._disputed: Collection[str] = ()
        self._deferred: dict[str, Entry | None] = {}
        self._told: dict[str, Entry | None] = {}
        self._fault: str | None = None  # why the copy and the folder have parted for good
        self.on_write: Callable[[], None] = lambda: None  # by anybody, even of the same bytes

    def prepare(self) -> None:
        self._recorder.prepare()

    def news(self) -> str:
        """What others have changed since the conversation's last action, for the model."""
        with self._lock:
            log = self._account.log
            if not FileHistory(log.journal, log.run.parent).folders:
                return ""
            self.prepare()
            before = self._recorder.tree
            self._told = differences(before, self._recorder.scanner.scan(reads_all=False))
            return news(self._told, before)

    def begin(self, action: int) -> str | None:
        """Call before the action does anything, and then `go_live`. Returns a `fault`, if any."""
        with self._lock:
            self.prepare()
            self._recorder.action, self._recorder.moment, self._edits = action, 0, {}
            self._export()  # what was written after the last action had ended
            self._disputed, before = (), self._recorder.tree
            edits = self._note("user")
            if action > 1:
                self._tell(edits, before)
            if copy := self._interpreter.copy:
                copy.become(self._recorder.tree)
                self._fault = self._fault or _torn(copy)
            return self._take_fault()

    def check_links(self) -> None:
        """Call after `begin` or `reopen`: the user may have made links since the sandbox began."""
        names = self._recorder.scanner.protection.leading_out
        has_own_root = (self._interpreter.config or {}).get("tier") in ("namespaced", "container")
        if names and has_own_root and not self._interpreter.copy:
            refuse_detours(self._toolbox.access, names)

    def go_live(self) -> None:
        """Call with the action saved as running: a resume must know that it may have begun."""
        with self._lock:
            copy, self._recorder.moment = self._interpreter.copy, max(self._recorder.moment, 1)
            if copy and copy is not self._live_copy:
                copy.go_live(self._recorder.tree)
            self._live_copy, self._is_running = copy, True
            if not self._is_beating:
                self._beat()
            self._account.log.flush()

    def warn(self, warning: str) -> None:
        """Tell the user now, and the model with the action's result."""
        self._recorder.warn(warning)

    def reopen(self, action: ActionRecord, *, is_cancelled: bool) -> bool:
        """Take in what changed while the action was open. True if it must be stopped for that.

        An agent's run is stopped by an error instead, since its model would just carry on.
        """
        with self._lock:
            self.prepare()
            calls = self._recorder.journal.calls_of(action)
            self._recorder.action = action.number
            self._recorder.moment = 1 + sum(call.answered is not None for call in calls)
            copy = self._interpreter.copy
            found = differences(self._recorder.tree, self._recorder.scanner.scan(reads_all=False))
            authors = {path: self._author(action, path) for path in found}
            edited = [path for path in sorted(found) if authors[path] == "user"]
            may_clash = edited and action.source
            self._disputed = needed(self._recorder, action, copy, edited) if may_clash else ()
            if self._disputed and not (self._is_session or is_cancelled):
                raise EnactorError(self._objection())
            self._tell({path: found[path] for path in edited}, self._recorder.tree)
            self._edits |= {p: e for p, e in found.items() if e and authors[p] != "code"}
            if any(map(_held_the_code_up, calls)):
                authors = {p: "tool" if by == "code" else "user" for p, by in authors.items()}
            for author in sorted(set(authors.values())):
                changes = {path: found[path] for path in found if authors[path] == author}
                self._recorder.save(changes, author)
                if copy and author in ("tool", "user"):  # the code will make the rest again
                    copy.receive(changes)
            return bool(self._disputed or self._fault)

    def attending(self, authority: Authority) -> Authority:
        """What changes while an approver decides is the user's doing, and not the tool's."""
        if (approver := authority.approver) is None:
            return authority

        async def awaited(verdict: Awaitable[bool]) -> bool:
            return after(await verdict)

        def after(verdict: Verdict) -> Verdict:
            with self._lock, contextlib.suppress(EnactorError):
                if self._is_running:
                    self._edits |= {p: e for p, e in self._import("user").items() if e}
            return verdict

        def ask(call: Call) -> bool | PlanApproval | Awaitable[bool]:
            verdict = approver(call)
            return awaited(verdict) if inspect.isawaitable(verdict) else after(verdict)

        return dataclasses.replace(authority, approver=ask)

    def before_call(self) -> bool:
        """False if the tool would not find the files as the code left them, so it must not run."""
        with self._lock:
            self._export()
            self._note("code")
            return not self._fault

    def before_answer(self, call: CallRecord) -> None:
        """Code must get its answer even so: a later look finds the changes, and any fault."""
        with self._lock, contextlib.suppress(EnactorError):
            if self._is_running:
                self._recorder.moment = (call.answered or 0) + 1
                self._import("tool")
                self._recorder.moment += 1

    def after_rehearsal(self) -> None:
        """A read may fetch a file into the folder. That is no edit of the user's to stop for."""
        with self._lock, contextlib.suppress(EnactorError):
            self._import("tool")

    def finish(self, action: ActionRecord) -> FileReport:
        with self._lock:
            self._is_running = False
            self._export()
            self._note("code")
            return FileReport(
                *self._recorder.report(action.number),
                objection=self._objection() if self._disputed and self._is_session else None,
                fault=self._take_fault() if action.status != "paused" else None,
            )

    def close(self) -> None:
        with self._lock:
            self._is_running = False
            self._recorder.scanner.close()

    def _tell(self, edits: dict[str, Entry | None], before: Tree) -> None:
        told, self._told = self._told, {}
        untold = {p: e for p, e in edits.items() if p not in told or not is_same(told[p], e)}
        if text := news(untold, before):
            self._recorder.tell(text)

    def _take_fault(self) -> str | None:
        fault, self._fault = self._fault, None
        if fault:
            self._deferred = {}
        return fault

    def _author(self, action: ActionRecord, path: str) -> Author:
        assert self._recorder.record
        was_killed = action.status == "running"
        return author_after_crash(self._recorder.record, path) if was_killed else "user"

    def _beat(self) -> None:
        """After a crash, the last beat tells the run's own changes from later ones."""
        self._is_beating = self._is_running
        if self._is_running and self._recorder.record:
            self._recorder.record.seen = time.time()
            self._account.log.save(self._recorder.record)
            _threads.call_later(HEARTBEAT_SECONDS, self._flush_and_beat)

    def _flush_and_beat(self) -> None:
        self._beat()
        if self._is_running:
            with contextlib.suppress(EnactorError):
                self._account.log.flush()

    def _note(self, author: Author) -> dict[str, Entry | None]:
        """Record what has changed in the user's folder. With a copy, code cannot have done it."""
        if author == "code" and self._copy():
            return self._import("user")
        author = "user" if self._read_only and author == "code" else author
        tree = self._recorder.scanner.scan(reads_all=author != "user")
        changes = differences(self._recorder.tree, tree)
        if tree is not self._recorder.tree and tree != self._recorder.tree:
            self.on_write()
        self._recorder.save(changes, author)
        self._recorder.tree = tree
        if author == "code":
            for path in self._edits.keys() & changes.keys():
                try:
                    self._set_aside(path, changes[path], self._folder)
                except FileRefused as refusal:
                    self._recorder.warn(str(refusal))
        return changes

    def _import(self, author: Author) -> dict[str, Entry | None]:
        changes = self._note(author)
        if changes and (copy := self._copy()):
            copy.receive(changes)
        return changes

    def _export(self) -> None:
        """Do in the user's folder what code has done in the copy: all of it, or none."""
        if self._fault or not (copy := self._copy()):
            return
        if not (changes := self._deferred | copy.take_changes()):
            return
        self.on_write()
        others = self._note("user")
        self._edits |= {path: entry for path, entry in others.items() if entry and path in changes}
        self._deferred = {p: e for p, e in changes.items() if self._is_catching_up(p, e)}
        left_out = {*self._disputed, *self._deferred}
        protected = tuple(f"{p}/" for p in paths_to_protect(self._toolbox.access, "namespaced", ()))
        changes = {
            path: _as_allowed(entry, self._recorder.tree.get(path))
            for path, entry in changes.items()
            if path not in left_out and not f"{self._folder}/{path}/".startswith(protected)
        }
        copy.receive({path: entry for path, entry in others.items() if path not in changes})
        try:
            self._carry(copy, changes, others)
        except FileRefused as refusal:
            self._fault = f"The code's changes could not be saved in the workspace: {refusal}"
        tree, before = self._recorder.scanner.scan(), self._recorder.tree
        made = [path for path in changes if not is_same(before.get(path), tree.get(path))]
        self._recorder.save({path: tree.get(path) for path in made}, "code")

    def _carry(self, copy: PrivateCopy, changes: Changes, others: Collection[str]) -> None:
        old = self._recorder.tree
        databases = {store_of(path) for path in (*changes, *others) if is_database_log(path)}
        clashing = databases & set(map(store_of, changes)) & set(map(store_of, others))
        if torn := copy.torn | clashing:
            raise FileRefused(f"{named(torn)} changed while the code had it open.")
        whole = {store_of(path) for path in changes if not is_same(old.get(path), changes[path])}
        changes = {
            path: entry
            for path, entry in changes.items()
            if not is_same(old.get(path), entry) or (entry and store_of(path) in whole & databases)
        }
        self._recorder.scanner.refuse_if_linked(changes)
        for path in sorted(self._edits.keys() & changes.keys()):
            self._set_aside(path, changes[path], copy.holding(path))
        copy.stand_ins.fill_moved({old[path].size for path in changes if path in old})
        carry(self._folder, old, changes, lambda path: chunks_of(copy.holding(path), path))

    def _is_catching_up(self, path: str, entry: Entry | None) -> bool:
        """The file may be as a crashed attempt left it, which had come further than this one."""
        edit = self._edits.get(path)
        return bool(self._is_running and edit and entry and entry.size < edit.size)

    def _set_aside(self, path: str, new: Entry | None, new_folder: str) -> None:
        set_aside(self._recorder, path, self._edits.pop(path), new, new_folder)

    def _objection(self) -> str:
        return objection(self._disputed, is_session=self._is_session)

    @property
    def _is_session(self) -> bool:
        return self._account.log.run.kind == "session"

    def _copy(self) -> PrivateCopy | None:
        return self._live_copy if self._live_copy is self._interpreter.copy else None


def _as_allowed(entry: Entry | None, old: Entry | None) -> Entry | None:
    """Code cannot give a file away, or make it run as another user."""
    if entry is None:
        return None
    like = old or entry
    special = entry.mode if entry.kind == "folder" else like.mode if old else 0
    return entry._replace(uid=like.uid, gid=like.gid, mode=entry.mode & (0o777 | special))


def _torn(copy: PrivateCopy) -> str | None:
    return f"{named(copy.torn)} changed while the code had it open." if copy.torn else None


def _held_the_code_up(call: CallRecord) -> bool:
    """Code can get the answer to a read, and go on, before the journal has it."""
    return call.answered is None and call.effect != "read"


def needed(
    recorder: Recorder, action: ActionRecord, copy: PrivateCopy | None, paths: list[str]
) -> list[str]:
    """Those that the run has changed, that its code names, or that its replay used."""
    actions = recorder.journal.find(ActionRecord, run=action.run)
    code = "\n".join(each.source or "" for each in (action, *actions))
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
