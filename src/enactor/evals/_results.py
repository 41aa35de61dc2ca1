"""What an eval measured. The reports are computed from this alone."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from pydantic import TypeAdapter, ValidationError

from enactor._errors import UsageError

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

SUMMARY_FORMAT = 1  # of what `--json` prints
_REMEDY = "Give a file that `enactor eval --json` wrote."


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


def results_from_summary(data: object) -> Results:
    if (
        not isinstance(data, dict)
        or "format" not in data
        or not isinstance(data.get("modes"), dict)
    ):
        raise UsageError(f"This is not the result of an eval. {_REMEDY}")
    if data["format"] != SUMMARY_FORMAT:
        raise UsageError(
            f"This result has format {data['format']!r}, and this Enactor reads format "
            f"{SUMMARY_FORMAT}. Upgrade Enactor, or run the eval again."
        )
    try:
        return TypeAdapter(Results).validate_python({**data, "modes": list(data["modes"])})
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise UsageError(f"This result is damaged at {place}: {fault['msg']}. {_REMEDY}") from None
