"""The journal's rows. Each field is a column of the same name; `bytes` are encoded plain data."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from enactor.guest.wire.values import decode

RunStatus = Literal["running", "paused", "done", "failed", "cancelled"]
ActionStatus = Literal[
    "running", "paused", "ok", "error", "timeout", "memory", "crashed", "cancelled"
]
CallStatus = Literal[
    "planned", "pending", "running", "ok", "error", "invalid", "denied", "cancelled", "unknown"
]
UNFINISHED = ("running", "paused")  # of a run, and of an action
# The host holds a call's result in memory, and its arguments thrice.
MAX_RESULT_BYTES = 512 * 2**20
MAX_REQUEST_BYTES = 128 * 2**20

DELEGATES = "delegates"  # the `effect` of a call whose effects are those of its child run

Caller = Literal["direct", "code"]
# "tool" is whatever happened during a call; "unknown", just as the run was killed.
Author = Literal["code", "tool", "user", "unknown"]
MessageKind = Literal["user", "reply", "result", "shortening", "steer"]


class Stored(Protocol):
    TABLE: ClassVar[str]
    KEY_COLUMNS: ClassVar[int]  # how many of the first columns make up its key


@dataclass(slots=True)
class RunRecord:
    """An agent's run, or the life of a bare session."""

    TABLE: ClassVar[str] = "runs"
    KEY_COLUMNS: ClassVar[int] = 1

    id: str
    kind: Literal["agent", "session"]
    started: float
    options: str  # JSON: what it was started with. It never changes.
    status: RunStatus = "running"
    task: str | None = None
    parent: str | None = None  # the run whose conversation it continues
    sandbox: str | None = None  # JSON: how its code was confined
    epoch: int = 1  # rises each time that a process takes the run over
    ended: float | None = None
    answer: bytes | None = None
    error: str | None = None
    warnings: str = "[]"  # JSON
    owner: str | None = None  # a digest of the REST key that started it
    pins: str = "[]"  # JSON: the exact versions of its workspace's packages
    metadata: str = "{}"  # JSON: the application's own
    delegator: str | None = None  # of a child run: the run that waits for its answer
    exposure: str | None = None  # how untrusted text got into the open, if it did in this run


@dataclass(slots=True)
class MessageRecord:
    """One message of an agent's conversation."""

    TABLE: ClassVar[str] = "messages"
    KEY_COLUMNS: ClassVar[int] = 2

    run: str
    number: int
    step: int
    kind: MessageKind
    body: bytes
    started: float
    seconds: float = 0.0


@dataclass(slots=True)
class ActionRecord:
    """A piece of code, or a batch of typed calls.

    The interpreter's state is named by the last action that changed it, or 0 when it is new.
    Following `base` from a state gives the actions that rebuild it.
    """

    TABLE: ClassVar[str] = "actions"
    KEY_COLUMNS: ClassVar[int] = 2

    run: str
    number: int
    step: int | None  # the agent's step, and the action's place in it
    position: int | None
    source: str | None  # None for typed calls
    base: int  # the state that it started from
    state: int  # the state that it left
    started: float
    status: ActionStatus = "running"
    seconds: float = 0.0
    assigned: bytes | None = None  # variables that the host set first
    value: bytes | None = None
    text: str | None = None
    stdout: str = ""
    stderr: str = ""
    error: str | None = None
    note: str | None = None  # what the model must know about its variables
    final: bool = False
    tape: bytes | None = None  # what it read of the clock and of entropy after its last call
    pictures: bytes | None = None  # what it showed, and the figures that it left open
    artifacts: str | None = None  # JSON: the path, media type, size and SHA-256 of each
    unused: bytes | None = None  # reads that ran ahead of it in vain, as a plan's `reads`

    @property
    def has_output(self) -> bool:
        return bool(self.stdout or self.stderr)

    def drop_unchecked_output(self) -> None:
        """What it printed while running may be ahead of its tape: no replay could match it."""
        if self.status == "running":
            self.stdout = self.stderr = ""


@dataclass(slots=True)
class CallRecord:
    """One call, from its request to the answer that the caller got."""

    TABLE: ClassVar[str] = "calls"
    KEY_COLUMNS: ClassVar[int] = 3

    run: str
    action: int
    number: int  # in the order of asking
    id: str
    tool: str
    caller: Caller
    line: int
    request: bytes  # [name, args, kwargs], as asked
    started: float
    status: CallStatus = "pending"
    tape: bytes | None = None  # what the code read of the clock and of entropy before it asked
    arguments: bytes | None = None  # as validated, with tokens for private values
    revealed: bytes | None = None  # the same with the real values, if it has any
    effect: str | None = None
    schema_hash: str | None = None
    decision: Literal["allow", "ask", "deny"] | None = None
    decided_by: str | None = None
    reason: str | None = None  # that a person gave for a denial
    seconds: float = 0.0
    result: bytes | None = None
    error: str | None = None
    answered: int | None = None  # its place in the order of answers
    asked_by_then: int | None = None  # how many calls had been asked for when it was answered
    files: str | None = None  # a digest of the files that were put up for approval with it
    traceback: str | None = None  # of the tool's exception, for the trace alone
    taint: str | None = None  # JSON: why each of some destinations may come from untrusted text
    after_exposure: bool = False  # so its result vouches for no destination

    @property
    def child(self) -> str | None:
        """The id of the run that it starts. A call that is made again finds that run."""
        if self.effect != DELEGATES:
            return None
        import hashlib

        return f"run_{hashlib.sha256(f'{self.run} {self.id}'.encode()).hexdigest()[:12]}"

    def outline(self) -> list[Any]:
        """All that is kept of a read that has no row: one that was rehearsed, or ran in vain."""
        return [self.tool, decode(self.arguments or b""), self.line, self.status, self.seconds]


@dataclass(slots=True)
class HelperReplyRecord:
    """A reply to `ask_model`. Whoever asks the same again in its run may use it, once."""

    TABLE: ClassVar[str] = "helper_replies"
    KEY_COLUMNS: ClassVar[int] = 4

    run: str
    question: str  # a digest of all that was asked
    thread: str  # the same for a reply and its retries
    attempt: int
    call: str | None  # the id of the call that has it; None if only a rehearsal has seen it
    epoch: int  # the run's, when it was paid for
    text: str
    finish: str
    usage: bytes


@dataclass(slots=True)
class PlanRecord:
    """What was foreseen at a pause. Only a run's latest plan has its steps, and grants anything."""

    TABLE: ClassVar[str] = "plans"
    KEY_COLUMNS: ClassVar[int] = 2

    run: str
    number: int
    id: str  # new at each pause, so that a decision is about what was last shown
    action: int
    steps: int = 0
    reason: str | None = None  # why it is not complete, if it is not
    changed: str | None = None  # how the code departed from the plan before
    has_failed: bool = False  # the rehearsal
    reads: bytes | None = None  # that it made: tool, arguments, line, status and seconds of each


@dataclass(slots=True)
class StepRecord:
    """A call that a plan expects. Once it is approved, it is a grant for one call."""

    TABLE: ClassVar[str] = "plan_steps"
    KEY_COLUMNS: ClassVar[int] = 2

    run: str
    number: int  # from 0
    id: str
    tool: str
    line: int
    arguments: bytes  # as validated, with a description in each hole
    revealed: bytes | None = None
    holes: bytes | None = None  # the places that earlier steps' results fill
    schema_hash: str | None = None
    files: str | None = None
    asks: bool = True  # else it is here because other steps follow it, or use its result
    in_order: bool = False  # several places reach its line, so its calls are no rounds of a loop
    decision: Literal["allow", "deny"] | None = None
    decided_by: str | None = None
    reason: str | None = None
    call: str | None = None  # the id of the call that it turned out to be
    taint: str | None = None  # as a call's


class StoredPlan(NamedTuple):
    record: PlanRecord
    steps: list[StepRecord]

    def covers(self, calls: Iterable[CallRecord]) -> bool:
        return {step.call for step in self.steps}.issuperset(call.id for call in calls)


@dataclass(slots=True)
class AllowanceRecord:
    """A standing approval."""

    TABLE: ClassVar[str] = "allowances"
    KEY_COLUMNS: ClassVar[int] = 2

    run: str
    tool: str
    remaining: int
    decided_by: str


@dataclass(slots=True)
class SaveRecord:
    """The variables as one of the run's actions left them."""

    TABLE: ClassVar[str] = "saves"
    KEY_COLUMNS: ClassVar[int] = 1

    run: str
    state: int
    facts: bytes  # what it lacks, and what the host must know with it
    data: bytes  # a pickle, which only a sandbox may open


@dataclass(slots=True)
class PrivateRecord:
    """The value behind a token."""

    TABLE: ClassVar[str] = "private_values"
    KEY_COLUMNS: ClassVar[int] = 2

    run: str
    token: str
    value: bytes
    origin: str | None = None  # of a sealed value, in words. A private one has none.


@dataclass(slots=True)
class SourceRecord:
    """Variables that the user gave, which vouch for the destinations that they hold."""

    TABLE: ClassVar[str] = "sources"
    KEY_COLUMNS: ClassVar[int] = 2

    run: str
    sha256: str
    value: bytes


@dataclass(slots=True)
class FolderRecord:
    """A run's workspace, as the run found it."""

    TABLE: ClassVar[str] = "folders"
    KEY_COLUMNS: ClassVar[int] = 1

    run: str
    path: str
    listing: str  # the SHA-256 under which the table of contents has it
    keeps_contents: bool
    seen: float  # when an action was last known to be running


@dataclass(slots=True)
class ChangeRecord:
    """A path of the workspace that was found to have changed."""

    TABLE: ClassVar[str] = "changes"
    KEY_COLUMNS: ClassVar[int] = 2

    run: str
    number: int
    action: int
    moment: int  # 0 before the action began; N before its code had the Nth answer
    author: Author
    path: str
    before: str | None  # JSON: an entry, or None where there was nothing
    after: str | None


@dataclass(slots=True)
class RouteRecord:
    """A router's choice, which holds from this step until the next one's."""

    TABLE: ClassVar[str] = "routes"
    KEY_COLUMNS: ClassVar[int] = 2

    run: str
    step: int
    mode: Literal["direct", "code", "hybrid", "text"]
    reason: str
    refuses_code: bool


@dataclass(slots=True)
class ContainerRecord:
    """What makes a session one of the gateway's containers."""

    TABLE: ClassVar[str] = "containers"
    KEY_COLUMNS: ClassVar[int] = 1

    run: str
    owner: str
    expires: float
    progress: str  # JSON: its latest response, and the code that is still to run


@dataclass(slots=True)
class ContentRecord:
    """The bytes of a file or an artifact, which runs share."""

    TABLE: ClassVar[str] = "contents"
    KEY_COLUMNS: ClassVar[int] = 1

    sha256: str
    data: bytes
    form: int = 0  # 0 as they are, 1 compressed, 2 the SHA-256s of their parts


@dataclass(slots=True)
class ChunkRecord:
    """A piece of a large value, which rows share."""

    TABLE: ClassVar[str] = "chunks"
    KEY_COLUMNS: ClassVar[int] = 1

    sha256: str
    data: bytes  # compressed


@dataclass(slots=True)
class ChunkUseRecord:
    TABLE: ClassVar[str] = "chunk_uses"
    KEY_COLUMNS: ClassVar[int] = 3

    run: str
    place: str  # the table and key of the row that needs the chunk
    sha256: str


@dataclass(slots=True)
class SettingRecord:
    TABLE: ClassVar[str] = "settings"
    KEY_COLUMNS: ClassVar[int] = 1

    name: str
    value: bytes


# Those that belong to one run.
Record = (
    RunRecord
    | MessageRecord
    | ActionRecord
    | CallRecord
    | HelperReplyRecord
    | PlanRecord
    | StepRecord
    | AllowanceRecord
    | SaveRecord
    | PrivateRecord
    | SourceRecord
    | FolderRecord
    | ChangeRecord
    | RouteRecord
    | ContainerRecord
)

# The columns whose large values are kept as chunks. No row can be chosen by one of these.
MAY_BE_LARGE: dict[type, tuple[str, ...]] = {
    RunRecord: ("answer",),
    MessageRecord: ("body",),
    ActionRecord: ("assigned", "value", "text", "stdout", "stderr", "tape", "pictures", "unused"),
    CallRecord: ("request", "tape", "arguments", "revealed", "result"),
    HelperReplyRecord: ("text",),
    PlanRecord: ("reads",),
    StepRecord: ("arguments", "revealed"),
    SaveRecord: ("data",),
    PrivateRecord: ("value",),
    SourceRecord: ("value",),
}

_Form = tuple[Callable[[Any], object], type]  # how a column is read, and what that must give
_VALUE: _Form = (decode, object)
_FIELDS: _Form = (decode, dict)
# Not the tapes: a replay takes a damaged one for a short one.
_ENCODED: dict[type[Record], dict[str, _Form]] = {
    RunRecord: {
        "options": (json.loads, dict),
        "sandbox": (json.loads, dict),
        "warnings": (json.loads, list),
        "answer": _VALUE,
        "pins": (json.loads, list),
        "metadata": (json.loads, dict),
    },
    MessageRecord: {"body": _FIELDS},
    ActionRecord: {
        "assigned": _FIELDS,
        "unused": (decode, list),
        "value": _VALUE,
        "artifacts": (json.loads, list),
    },
    CallRecord: {
        "request": (decode, list),
        "arguments": _FIELDS,
        "revealed": _FIELDS,
        "result": _VALUE,
        "taint": (json.loads, dict),
    },
    HelperReplyRecord: {"usage": _FIELDS},
    PlanRecord: {"reads": (decode, list)},
    StepRecord: {"arguments": _FIELDS, "revealed": _FIELDS, "holes": (decode, list)},
    SaveRecord: {"facts": (decode, list)},
    PrivateRecord: {"value": _VALUE},
    SourceRecord: {"value": _VALUE},
    ContainerRecord: {"progress": (json.loads, dict)},
}


def damaged_column(record: Record) -> str | None:
    """A database checks its pages, not the values in them. This checks those that we decode."""
    if isinstance(record, RouteRecord) and record.mode not in ("direct", "code", "hybrid"):
        return "mode"
    for column, (read, expected) in _ENCODED.get(type(record), {}).items():
        data = getattr(record, column)
        try:
            if data is not None and not isinstance(read(data), expected):
                return column
        except MemoryError:
            raise
        except Exception:  # each type's decoder fails in its own way
            return column
    return None
