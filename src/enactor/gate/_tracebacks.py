"""Where a tool failed, for the host's log and the trace. Neither code nor the model gets it."""

import logging
import os
import traceback
from collections.abc import Iterator
from itertools import dropwhile, islice

from enactor._text import clip, visible
from enactor.gate._ledger import Ledger, Ticket

_log = logging.getLogger("enactor")
_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MOST_ERRORS = 8  # of a chain or a group
_MOST_FRAMES = 50
_MAX_MESSAGE_CHARS = 2000


def report(ledger: Ledger, ticket: Ticket, error: BaseException) -> None:
    """Put the traceback in the call's record, and log it."""
    record, vault = ticket.record, ledger.account.vault
    parts, places = [], []
    for each, relation in islice(_related(error, "", set()), _MOST_ERRORS):
        # Such a tool's message may quote a value that has no token yet.
        message = f"{type(each).__name__}: [private]"
        if not ticket.entry.tool.sensitive:
            message = "".join(traceback.format_exception_only(each)).rstrip()
        frames = _frames(each)
        if vault:  # before the cut, which could leave half of a value
            frames, message = vault.scrub([frames, message])
        places.append(frames)
        parts.append(relation + frames + _printable(clip(message, _MAX_MESSAGE_CHARS)))
    record.traceback = "\n\n".join(reversed(parts))

    # A loop may fail in the same way thousands of times.
    fault = (record.tool, type(error), *places)
    level = logging.DEBUG if fault in ledger.logged else logging.ERROR
    ledger.logged.add(fault)
    where = f"{record.id} of {record.run}"
    _log.log(level, "The tool %r failed in %s.\n%s", record.tool, where, record.traceback)


def _related(
    error: BaseException, relation: str, seen: set[int]
) -> Iterator[tuple[BaseException, str]]:
    """The error, then what led to it. Python's own rendering cannot leave the messages out."""
    if id(error) in seen:
        return
    seen.add(id(error))
    context = None if error.__suppress_context__ else error.__context__
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    earlier = context if error.__cause__ is None else error.__cause__
    if members or earlier is not None:
        relation += "That led to this:\n"
    yield error, relation
    for each in members:
        yield from _related(each, "", seen)
    if earlier is not None:
        yield from _related(earlier, "", seen)


def _frames(error: BaseException) -> str:
    """From the first that is not Enactor's."""
    stack = traceback.extract_tb(error.__traceback__, limit=-_MOST_FRAMES)
    frames = list(dropwhile(lambda frame: frame.filename.startswith(_OWN_FOLDER), stack)) or stack
    return "".join(["Traceback (most recent call last):\n", *traceback.format_list(frames)])


def _printable(message: str) -> str:
    """It may quote a model's text, which must not steer a terminal or pass for a line of a log."""
    return visible(message).replace("\n", "\n  ")
