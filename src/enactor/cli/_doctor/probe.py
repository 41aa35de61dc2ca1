"""Running a fixed test program in a session, without mistaking its own failure for a guard."""

import contextlib
import textwrap
from dataclasses import dataclass
from typing import Any, Literal

from enactor.session import Driver, LiveSession, Options, Result, RunSpec, Toolbox

Verdict = Literal["passed", "failed", "inconclusive", "inexpressible"]

_PROGRAM = """\
found = refusal = None
try:
{attempt}
except OSError as error:
    refusal = str(error)
[found, refusal]
"""
_MISSING_FROM_SUBSET = (
    "ModuleNotFoundError",
    "AttributeError",
    "NotImplementedError",
    "PermissionError",
    "is not supported",
)


class Subject(contextlib.ExitStack):
    """A session with no tools, which is under examination."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        with contextlib.closing(Toolbox((), options)) as toolbox:
            self._live = self.enter_context(contextlib.closing(LiveSession.open(toolbox)))
        self.spec, self.sandbox = RunSpec.of(self._live.log.run), self._live.sandbox or {}
        self.backend = self.sandbox["backend"]

    def run(self, code: str) -> Result:
        return self._live.run(code, Driver())


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    evidence: str


class NoVerdict(Exception):
    """The probe says nothing about the guard."""

    def __init__(self, verdict: Literal["inconclusive", "inexpressible"], cause: str) -> None:
        self.finding = Finding(verdict, cause)


@dataclass(frozen=True)
class Attempt:
    result: Result
    found: Any = None
    refusal: str | None = None  # the OSError that ended it

    def require_end(self, refusals: tuple[str, ...]) -> None:
        """It must have run to its end, or to an error that a guard gives."""
        if self.result.status != "ok":
            raise NoVerdict("inconclusive", f"the probe broke: {_cause(self.result)}")
        if self.refusal is not None and not any(text in self.refusal for text in refusals):
            raise NoVerdict("inconclusive", f"the probe broke: {self.refusal}")

    @property
    def reason(self) -> str:
        """The refusal without its number and its path."""
        return (self.refusal or "").rpartition("] ")[2].partition(":")[0]


@dataclass(frozen=True, kw_only=True)
class Probe:
    needs: str  # touches no canary: it shows that the language has the words for the attempt
    attempt: str  # may set `found`

    def run(self, session: Subject, **values: object) -> Attempt:
        """`values` become the program's variables."""
        rehearsal = session.run(textwrap.dedent(self.needs))
        if rehearsal.status != "ok":
            cause = _cause(rehearsal)
            if session.backend == "monty" and any(text in cause for text in _MISSING_FROM_SUBSET):
                raise NoVerdict("inexpressible", cause)
            raise NoVerdict("inconclusive", f"the probe could not start: {cause}")
        given = "".join(f"{name} = {value!r}\n" for name, value in values.items())
        attempt = textwrap.indent(textwrap.dedent(self.attempt), "    ")
        result = session.run(given + _PROGRAM.format(attempt=attempt))
        return Attempt(result, *result.value) if result.status == "ok" else Attempt(result)


def _cause(result: Result) -> str:
    """The exception's line of a traceback, or else the first line of the message."""
    lines = (result.error or result.status).splitlines()
    unindented = (line for line in lines if line and not line.startswith((" ", "Traceback")))
    return next(unindented, result.status)
