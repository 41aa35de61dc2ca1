"""What an eval measured, and the file that stores it.

The file is JSON Lines, only ever appended to. Every release reads every earlier format.

    {"format": "enactor-eval", "version": 1, "fingerprint": "...", "eval": {...}}
    {"trial": {...}}
    {"end": {"stopped": null}}

An end that says why the eval stopped may be followed by the trials of its resumption.
"""

import contextlib
import dataclasses
import glob
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import IO, Any, Literal, get_args

from pydantic import TypeAdapter, ValidationError

from enactor._errors import EnactorError, UsageError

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


FORMAT, VERSION = "enactor-eval", 1
_CUT_SHORT = "It has not finished."
_RESULTS, _TRIAL = TypeAdapter(Results), TypeAdapter(Trial)


class Store:
    """The file of an eval in progress. `results` is what it holds."""

    def __init__(self, path: Path, file: IO[bytes], results: Results) -> None:
        self.path, self.results = path, results
        self._file = file

    def add(self, trial: Trial) -> None:
        self._append({"trial": dataclasses.asdict(trial)})
        self.results = dataclasses.replace(self.results, trials=(*self.results.trials, trial))

    def end(self, stopped: str | None) -> None:
        self._append({"end": {"stopped": stopped}})
        self.results = dataclasses.replace(self.results, stopped=stopped)

    def begin(self, fingerprint: str) -> None:
        fields = dataclasses.asdict(self.results)
        del fields["trials"], fields["stopped"]
        header = {"format": FORMAT, "version": VERSION, "fingerprint": fingerprint}
        self._append(header | {"eval": fields})

    def _append(self, record: Mapping[str, object]) -> None:
        with _explained(self.path, EnactorError):
            self._file.write(f"{json.dumps(record)}\n".encode())
            self._file.flush()
            os.fsync(self._file.fileno())


@contextlib.contextmanager
def open_store(wanted: Path, fingerprint: str, new: Results) -> Iterator[Store]:
    """Go on with the unfinished eval that has this fingerprint, or else begin `new`.

    If `wanted` is taken, its name gets a number.
    """
    with contextlib.ExitStack() as cleanup:
        with _explained(wanted, UsageError):
            wanted.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            unfinished = _find_unfinished(wanted, fingerprint)
            path = unfinished or _unused(wanted)
            file = cleanup.enter_context(open(path, "r+b" if unfinished else "xb", opener=_private))
            _lock(file, path)
            if unfinished:
                whole_lines = file.read().rpartition(b"\n")[0] + b"\n"
                file.truncate(file.seek(len(whole_lines)))  # a crash can tear the last line
                store = Store(path, file, _parse(whole_lines))
            else:
                store = Store(path, file, new)
                store.begin(fingerprint)
        yield store


def load_results(path: str | os.PathLike[str]) -> Results:
    """Read a stored result, or the saved output of `enactor eval --json`."""
    try:
        return _parse(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read the result {path}: {error.strerror}.") from None
    except UsageError as error:
        raise UsageError(f"Cannot read the result {path}. {error}") from None


def _parse(data: bytes) -> Results:
    try:
        text = data.decode(json.detect_encoding(data)).lstrip()  # PowerShell's `>` writes UTF-16
        header, end = json.JSONDecoder().raw_decode(text)
    except ValueError:
        raise UsageError(
            "It is neither the .jsonl file that `enactor eval` stores nor its --json output."
        ) from None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        return results_from_summary(header)
    if (version := header.get("version")) != VERSION:
        raise UsageError(
            f"It has format version {version}, and this Enactor reads up to version {VERSION}. "
            "Upgrade Enactor."
        )
    *lines, last = text[end:].split("\n")
    # What follows the last line break is torn, unless an editor dropped that break.
    return _read_lines(header, [*lines, last] if _is_json(last) else lines)


def _read_lines(header: Mapping[str, Any], lines: Sequence[str]) -> Results:
    """Keys and records that a later release added are passed over."""
    trials, stopped, number = [], _CUT_SHORT, 1
    try:
        results = _RESULTS.validate_python(header["eval"])
        for line in lines:
            record = json.loads(line) if line.strip() else {}
            if "trial" in record:
                trials.append(_TRIAL.validate_python(record["trial"]))
                stopped = _CUT_SHORT
            elif "end" in record:
                stopped = record["end"]["stopped"]
            number += 1
    except (ValueError, LookupError, TypeError):
        raise UsageError(f"Its line {number} is damaged. Restore a copy of the file.") from None
    return dataclasses.replace(results, trials=tuple(trials), stopped=stopped)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _find_unfinished(wanted: Path, fingerprint: str) -> Path | None:
    pattern = f"{glob.escape(wanted.stem)}*{glob.escape(wanted.suffix)}"
    for path in sorted(wanted.parent.glob(pattern)):
        with contextlib.suppress(OSError, ValueError, AttributeError), path.open("rb") as file:
            if json.loads(file.readline()).get("fingerprint") != fingerprint:
                continue
            if load_results(path).stopped is not None:
                return path
    return None


def _unused(wanted: Path) -> Path:
    paths = (wanted.with_stem(f"{wanted.stem}-{n}") if n > 1 else wanted for n in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def _private(path: str, flags: int) -> int:
    """Answers may be as private as the journal."""
    return os.open(path, flags, 0o600)


def _lock(file: IO[bytes], path: Path) -> None:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(
                f"This eval is already running, into {path}. Wait for it, or pass another --out."
            ) from None


@contextlib.contextmanager
def _explained(path: Path, kind: type[EnactorError]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise kind(
            f"Cannot write the result {path}: {error.strerror}. Put that right, or pass --out."
        ) from None
