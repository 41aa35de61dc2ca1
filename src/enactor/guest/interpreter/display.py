"""How a value leaves the sandbox: as plain data where it can, and as text for the model."""

import asyncio
import re
import reprlib
import sys
from collections.abc import Container, Iterator
from contextlib import suppress
from types import CoroutineType
from typing import Any, NamedTuple

from ..wire.arrays import COLUMNAR, is_label
from ..wire.tables import crosses_as_table, library_of
from ..wire.values import MAX_DEPTH, CannotCross, is_too_large
from .encoding import SCALARS, snapshot
from .pending import PendingCall

MAX_TEXT = 100_000
_LIBRARIES = ("pandas", "PIL", *COLUMNAR)  # that have values which are only looked at
_COROUTINE_REPR = r"<coroutine object (\w+)[\w.<>]* at 0x"


class Shown(NamedTuple):
    value: Any
    text: str | None


NOTHING = Shown(None, None)


class NotAwaited(TypeError):
    """A value holds a coroutine where its result was meant."""

    __module__ = "builtins"


class TableCannotCross(ValueError):
    """Its repr would pass for the answer."""

    __module__ = "builtins"


def show_expression(value: object) -> Shown:
    """The last expression of an action. A table that cannot cross as itself is only shown."""
    return _show(value, tables_cross=False)


def show_answer(value: object, names: Container[str] = ()) -> Shown:
    """`names` are the code's own, which tell its coroutines from those quoted in some log."""
    if asyncio.isfuture(value):
        raise NotAwaited("the answer is a task or future: await it, and pass its result")
    shown = _show(value, tables_cross=True)
    if isinstance(value, Iterator) and shown.value == shown.text:
        raise TypeError("the answer is an iterator: pass list(...) of it")
    if shown.text and "<coroutine object " in shown.text:
        for name in re.findall(_COROUTINE_REPR, shown.text):
            if name in names:
                raise NotAwaited(f"the answer holds the repr of a coroutine: await {name}(...)")
    return shown


def cut(text: str, limit: int) -> str:
    """The head and tail of a text that is too long."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n... {len(text) - 2 * half:,} characters cut ...\n{text[-half:]}"


def safe_repr(value: object) -> str:
    try:
        return cut(str.__str__(repr(value)), MAX_TEXT)
    except BaseException as error:
        return f"<{type(value).__name__} object; its repr raised {type(error).__name__}>"


def _show(value: object, *, tables_cross: bool) -> Shown:
    if value is None:
        return NOTHING
    kind = type(value)
    if kind not in SCALARS and kind is not range and is_too_large(value):
        text = cut(reprlib.repr(value), MAX_TEXT)  # the whole repr might never end
        return Shown(text, text)
    text = safe_repr(value)
    if kind in SCALARS and len(text) < MAX_TEXT // 2 and not text.startswith("<"):
        return Shown(value, text)
    is_data = not (kind is range or any(map(sys.modules.get, _LIBRARIES)))
    if tables_cross or is_data or crosses_as_table(value):
        with suppress(Exception):
            return Shown(snapshot(value), text)
    try:
        return Shown(snapshot(_with_reprs(value, tables_cross, MAX_DEPTH)), text)
    except (NotAwaited, TableCannotCross):
        raise
    except Exception:  # too big, too deep, or it contains itself
        return Shown(text, text)


def _is_only_looked_at(value: object) -> bool:
    kind = type(value)
    is_table = hasattr(kind, "iloc") or str(kind.__module__).partition(".")[0] in COLUMNAR
    return is_table or kind is range or hasattr(kind, "getexif") or is_label(value)


def _with_reprs(value: Any, tables_cross: bool, depth: int) -> Any:
    """`value` with a repr in place of each part that is not data."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if depth == 0:
        raise RecursionError
    if kind in (list, tuple, set, frozenset):
        return kind([_with_reprs(item, tables_cross, depth - 1) for item in value])
    if isinstance(value, dict):
        return {
            _with_reprs(key, tables_cross, depth - 1): _with_reprs(item, tables_cross, depth - 1)
            for key, item in value.items()
        }
    if kind in (CoroutineType, PendingCall):
        name = value.tool if kind is PendingCall else value.__qualname__
        raise NotAwaited(f"{name}(...) was never awaited: use await, or asyncio.gather for many")
    if tables_cross and library_of(value):
        try:
            return snapshot(value, "the answer")
        except CannotCross as error:
            cause = str(error) if str(error).startswith("the ") else f"the answer is {error}"
            raise TableCannotCross(cause) from None
    if crosses_as_table(value) or tables_cross or not _is_only_looked_at(value):
        with suppress(Exception):
            return snapshot(value)
    return safe_repr(value)
