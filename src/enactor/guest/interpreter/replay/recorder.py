"""The running action's tape, and whose readings belong on it."""

import os
from types import FrameType

from ... import cpython
from ...wire.tape import Tape
from . import strands

# How often these look at the clock is up to the scheduler, and they need the real one.
_MACHINERY = frozenset(
    {"asyncio", "concurrent", "multiprocessing", "queue", "selectors", "socket", "ssl"}
    | {"subprocess", "threading", __name__.partition(".")[0]}
)
_OWN_PACKAGE = __name__.rpartition(".")[0]

tape: Tape | None = None  # None between actions, and in a child process
action = 0
is_child = False  # of an action's own fork
_blank = Tape()  # serves one action after another, until one writes on it


def install() -> None:
    os.register_at_fork(after_in_child=_leave_to_parent)


def begin(number: int, recorded: bytes | None) -> Tape:
    global tape, action, _blank
    if not _blank.is_blank:
        _blank = Tape()
    strands.begin()
    action, tape = number, _blank if recorded is None else Tape(recorded)
    return tape


def end() -> None:
    global tape
    tape = None


def _leave_to_parent() -> None:
    global is_child
    is_child = is_child or tape is not None
    end()


def place(source: str) -> tuple[Tape, str] | None:
    """Where the caller's reading of `source` goes; None if it is not the code's own.

    Each strand, library and line of an action has its own key, so none can shift another's.
    """
    if (current := tape) is None:
        return None
    reader = cpython.frame_at(1)
    while reader.f_globals.get("__package__") == _OWN_PACKAGE and reader.f_back:
        reader = reader.f_back
    module = str(reader.f_globals.get("__name__"))
    if module.partition(".")[0] in _MACHINERY and reader.f_code.co_name != "run":
        return None  # `run` is how a pool or a thread calls its job
    if is_importing(reader):
        return None
    site = reader.f_lineno if module == "__main__" else ascii(module)
    return current, f"{strands.current():x} {site} {source}"


def is_importing(frame: FrameType | None) -> bool:
    while frame is not None:
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            return True
        frame = frame.f_back
    return False
