"""What a server will not take, learnt from its refusal, since its model's name does not tell."""

import re
from enum import Enum, auto

from pydantic_ai.exceptions import ModelHTTPError, ModelSchemaTooComplexError


class Quirk(Enum):
    NO_STRICT = auto()
    NO_PATTERNS = auto()
    NO_STREAM_OPTIONS = auto()
    NO_STREAM = auto()
    ALTERNATING_ROLES = auto()
    SHORT_IDS = auto()
    NO_OLD_REASONING = auto()  # of one conversation, not of the server
    ALL_REASONING = auto()


_REFUSALS = {
    Quirk.NO_OLD_REASONING: r"bound to a different conversation"
    r"|invalid .?signature.? in .?thinking",
    Quirk.ALL_REASONING: r"expected .?thinking.? or|must start with a thinking block"
    r"|(thinking|reasoning).{0,60}(must be passed back|is missing)",
    Quirk.NO_PATTERNS: r"is not a .{1,3}regex|regex lookaround|pattern must start with"
    r"|(invalid|unsupported) regex|failed to parse grammar",
    Quirk.NO_STREAM_OPTIONS: r"stream_options",
    Quirk.NO_STREAM: r"\bstream(ing)?\b.{0,60}(not (yet )?(supported|implemented)|unsupported)"
    r"|(not support|cannot use|verified to).{0,40}\bstream",
    Quirk.ALTERNATING_ROLES: r"unexpected role .{1,3}user|roles must alternate"
    r"|successive user or assistant",
    Quirk.SHORT_IDS: r"tool call id.{0,120}length (of )?9",
}


def quirk_of(failure: Exception, known: frozenset[Quirk]) -> Quirk | None:
    """A quirk that is not yet known, and that would explain `failure`."""
    found = []
    if isinstance(failure, ModelSchemaTooComplexError):
        # The limit on a compiled grammar is unpublished, so it is found by meeting it.
        found.append(Quirk.NO_STRICT)
    if isinstance(failure, ModelHTTPError):
        words = str(failure.body)
        found += [q for q, refusal in _REFUSALS.items() if re.search(refusal, words, re.IGNORECASE)]
    return next((quirk for quirk in found if quirk not in known), None)
