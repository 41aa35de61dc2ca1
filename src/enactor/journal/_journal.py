"""What a journal is to the rest of Enactor. A database implements the abstract methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

from enactor._errors import JournalError, UsageError
from enactor.journal._large_values import size_of, with_values
from enactor.journal._location import without_passwords
from enactor.journal._records import (
    MAY_BE_LARGE,
    ActionRecord,
    CallRecord,
    PlanRecord,
    Record,
    RunRecord,
    SettingRecord,
    StepRecord,
    Stored,
    StoredPlan,
    damaged_column,
)

R = TypeVar("R", bound=Record)
Row = tuple[Any, ...]
# What a transaction changes: one run's rows; the chunks and contents that runs share too; anything.
Scope = Literal["run", "shared", "all"]


class Disconnected(JournalError):
    """The connection broke. A commit that was under way may or may not have been made."""


def despite_disconnection(commit: Callable[[], None]) -> None:
    """For a commit that does no harm if it is made twice."""
    try:
        commit()
    except Disconnected:
        commit()


def lost_lease(run_id: str) -> JournalError:
    return JournalError(
        f"This process no longer holds the run {run_id}, and another may have taken it over. "
        f"`enactor trace {run_id}` shows how it stands, and `enactor resume` goes on with it."
    )


@dataclass(frozen=True, slots=True)
class Not:
    value: object


@dataclass(frozen=True, slots=True)
class AtLeast:
    value: object


@dataclass(frozen=True, slots=True)
class Below:
    value: object


class Leases(Protocol):
    """Which process drives a run. A lease dies with its holder."""

    def acquire(self, name: str, /) -> bool: ...
    def is_held(self, name: str, /) -> bool: ...
    def is_any_held(self) -> bool: ...

    def release(self, name: str, /) -> bool:
        """False if it may have been lost before."""

    def fence(self, name: str, /, *, is_holder: bool) -> None:
        """Inside a transaction that writes the run. Raises if that must not commit."""


class Journal(ABC):
    """Tables of records, shared by a process's threads and sessions. Get it with `open_journal`.

    Rows are chosen by keywords that name columns. Each gives the value that the column must
    have, None included; a list or tuple of such values; or a `Not`, `AtLeast` or `Below`.
    Every failure is a `JournalError`.
    """

    path: str  # for a database, its `DatabaseUrl`
    leases: Leases

    @abstractmethod
    def select(
        self,
        kind: type[Stored],
        names: Sequence[str],
        /,
        *,
        order: Sequence[str] = (),
        limit: int | None = None,
        **where: object,
    ) -> list[Row]:
        """These columns of the rows, by their key or else by `order`, where `-name` descends.

        They are as they were `put`. `values` gives large values in place of their references.
        """

    @abstractmethod
    def count(self, kind: type[Stored], /, *by: str, **where: object) -> dict[Row, int]:
        """How many rows have each combination of values in the columns `by`."""

    @abstractmethod
    def select_results(self, tool: str, limit: int, max_bytes: int) -> list[Row]:
        """Calls of a tool that succeeded of late, in any run. It may look only so far back."""

    @abstractmethod
    def transaction(
        self, *, durable: bool = False, scope: Scope = "all"
    ) -> AbstractContextManager[object]:
        """Any commit survives the process; a durable one, a blackout.

        The scope `all` excludes every other writer, and `shared` at least those of its own kind.
        """

    @abstractmethod
    def put(self, kind: type[Stored], rows: Sequence[Row]) -> None:
        """Insert or replace rows, inside a transaction."""

    @abstractmethod
    def delete(self, kind: type[Stored], /, **where: object) -> None:
        """Inside a transaction."""

    @abstractmethod
    def erase_remains(self) -> str | None:
        """Make deleted rows unrecoverable. Returns what stopped that, if anything did."""

    @abstractmethod
    def revision(self) -> str:
        """Changes with each commit, whoever makes it."""

    @abstractmethod
    def release(self) -> None:
        """Undo one `open_journal`."""

    def values(self, kind: type[Stored], names: Sequence[str], /, **how: Any) -> list[Row]:
        """As `select`, with each value whole."""
        return self._whole_rows(kind, names, how, checked=True)

    def _whole_rows(
        self, kind: type[Stored], names: Sequence[str], how: dict[str, Any], *, checked: bool
    ) -> list[Row]:
        rows = self.select(kind, names, **how)
        while rows and kind in MAY_BE_LARGE:
            whole, damaged = with_values(self, kind, names, rows)
            if not damaged:
                return whole
            # A live run may have replaced the row since it was read, and its chunks with it.
            before, rows = rows, self.select(kind, names, **how)
            for number, column in damaged if checked else ():
                if (row := before[number]) in rows:
                    run = row[0] if names[0] == columns(kind)[0] else how.get("run")
                    raise self.damaged(str(run), f"{kind.TABLE}.{column}")
            if all(before[number] in rows for number, _ in damaged):
                return whole
        return rows

    def latest_results(self, tool: str, limit: int, max_bytes: int) -> list[CallRecord]:
        """Calls of a tool that succeeded of late, in any run. A damaged value is left empty."""
        names, rows = columns(CallRecord), self.select_results(tool, limit, max_bytes)
        rows = [row for row in rows if size_of(self, row[names.index("result")]) <= max_bytes]
        return [CallRecord(*row) for row in with_values(self, CallRecord, names, rows)[0]]

    def lacks(self, kind: type[Stored], sha256s: Iterable[str]) -> set[str]:
        """Those that no row has."""
        if wanted := set(sha256s):
            wanted -= {sha256 for (sha256,) in self.select(kind, ["sha256"], sha256=[*wanted])}
        return wanted

    def find(
        self,
        kind: type[R],
        /,
        *,
        order: Sequence[str] = (),
        limit: int | None = None,
        checked: bool = True,
        **where: object,
    ) -> list[R]:
        """Whole records. `checked=False` is for a caller that one damaged run must not stop."""
        record: Any = kind
        how = {"order": order, "limit": limit, **where}
        rows = self._whole_rows(kind, columns(record), how, checked=checked)
        records: list[R] = [record(*row) for row in rows]
        for each in records if checked else ():
            if column := damaged_column(each):
                run = each.id if isinstance(each, RunRecord) else each.run
                raise self.damaged(run, f"{kind.TABLE}.{column}")
        return records

    def total(self, kind: type[Stored], /, **where: object) -> int:
        return self.count(kind, **where)[()]

    def run(self, run_id: str) -> RunRecord:
        for record in self.find(RunRecord, id=run_id):
            return record
        named = without_passwords(repr(run_id))
        raise UsageError(
            f"The journal {self.path} has no run {named}. `enactor runs` lists those it has."
        )

    def lineage(self, run_id: str) -> list[RunRecord]:
        """The runs of one conversation, from the first up to this one."""
        runs = [self.run(run_id)]
        while runs[0].parent:
            runs.insert(0, self.run(runs[0].parent))
        return runs

    def descendants(self, run_ids: Sequence[str]) -> list[RunRecord]:
        """The child runs of these, then theirs, and so on."""
        children = self.find(RunRecord, delegator=[*run_ids], order=["started"])
        return children + self.descendants([run.id for run in children]) if children else []

    def root(self, run: RunRecord) -> RunRecord:
        """The run that the user started, of which this may be a descendant."""
        return self.root(self.run(run.delegator)) if run.delegator else run

    def conversation(self, run_id: str) -> list[RunRecord]:
        """All the runs that share tokens and exposure with this one."""
        runs = self.lineage(run_id)
        if runs[-1].delegator:
            runs = self.lineage(self.root(runs[-1]).id)
        return runs + self.descendants([run.id for run in runs])

    def last_action(self, run_id: str) -> ActionRecord | None:
        return next(iter(self.find(ActionRecord, run=run_id, order=["-number"], limit=1)), None)

    def calls_of(self, action: ActionRecord) -> list[CallRecord]:
        return self.find(CallRecord, run=action.run, action=action.number)

    def unanswered_calls(self, run_id: str) -> list[CallRecord]:
        return self.find(CallRecord, run=run_id, answered=None)

    def latest_plan(self, run_id: str, action: int) -> StoredPlan | None:
        """Grants end with their action, so an earlier action's plan is none."""
        for plan in self.find(PlanRecord, run=run_id, action=action, order=["-number"], limit=1):
            return StoredPlan(plan, self.find(StepRecord, run=run_id, number=Below(plan.steps)))
        return None

    def token_key(self) -> bytes:
        """The secret from which the tokens for private values are made."""
        return bytes(self.select(SettingRecord, ["value"], name="token_key")[0][0])

    def damaged(self, run_id: str, part: str) -> JournalError:
        return JournalError(
            f"Cannot read the journal {self.path}: the run {run_id} is damaged, in {part}. "
            "Restore a copy of the journal, or start a new run."
        )


def columns(kind: Any) -> tuple[str, ...]:
    """In the order of the record's fields."""
    return tuple(kind.__slots__)
