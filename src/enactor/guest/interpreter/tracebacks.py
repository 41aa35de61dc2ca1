"""Tracebacks that hold only the model's own lines."""

import re
from traceback import FrameSummary, TracebackException

from .compiler import FILENAME_PREFIX, SKILL_PREFIX
from .display import cut

MAX_TRACEBACK = 12_000
_FRAMES_AT_EACH_END = 8
_OWN_FILES = (FILENAME_PREFIX, SKILL_PREFIX)
# Python 3.15 says this because a sandbox starts with -S, though its packages are on the path.
_FALSE_ADVICE = re.compile(r"\. Site initialization is disabled, .*")


def format_error(error: BaseException) -> str:
    report = TracebackException.from_exception(error, lookup_lines=False, compact=True)
    reports = [report]
    for each in reports:
        each.stack[:] = _shorten([f for f in each.stack if f.filename.startswith(_OWN_FILES)])
        reports += filter(None, (each.__cause__, each.__context__, *(each.exceptions or ())))
    return cut(_FALSE_ADVICE.sub("", "".join(report.format())).rstrip("\n"), MAX_TRACEBACK)


def _shorten(frames: list[FrameSummary]) -> list[FrameSummary]:
    """Python folds the repeats of one line, but not those of functions that call each other."""
    omitted = len(frames) - 2 * _FRAMES_AT_EACH_END
    if omitted < 2 or len({(f.filename, f.lineno) for f in frames[_FRAMES_AT_EACH_END:-1]}) == 1:
        return frames
    first = frames[_FRAMES_AT_EACH_END]
    gap = FrameSummary(first.filename, first.lineno, f"... and {omitted - 1} more frames", line="")
    return [*frames[:_FRAMES_AT_EACH_END], gap, *frames[-_FRAMES_AT_EACH_END:]]
