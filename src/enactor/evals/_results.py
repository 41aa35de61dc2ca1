"""What an eval measured. The reports are computed from this alone."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

Failure = Literal[
    "malformed_code",
    "wrong_tool",
    "bad_arguments",
    "unknown_variable",
    "infinite_loop",
    "sandbox_denial",
    "step_limit",
    "provider_error",
    "silent_wrong_answer",
    "unclear_answer",
]
FAILURES: tuple[Failure, ...] = get_args(Failure)


@dataclass(frozen=True)
class Trial:
    """One task, run once in one mode."""

    task: str  # its id
    mode: str
    repeat: int  # from 1
    run: str  # the id in the journal
    status: str  # of the run
    passed: bool
    failure: Failure | None
    reason: str  # of a failure, in a sentence
    answer: str
    turns: int
    actions: int  # pieces of code, and typed calls
    calls: int  # tool calls by either route
    input_tokens: int
    output_tokens: int
    cost: float | None  # dollars; None if the price is unknown
    seconds: float
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class TaskNote:
    """A task as a report shows it."""

    id: str
    task: str
    expect: str
    kind: str = ""


@dataclass(frozen=True)
class Results:
    id: str
    suite: str
    model: str
    started: float  # seconds since the epoch
    modes: tuple[str, ...]
    repeats: int
    tasks: tuple[TaskNote, ...]
    journal: str | None  # where the traces are; None if they were not kept
    settings: dict[str, Any] = field(default_factory=dict)  # shared by every mode
    trials: tuple[Trial, ...] = ()
    stopped: str | None = None  # why some trials were not run
