"""Tracebacks that hold only the model's own lines, and hints that help it repair its code."""

import ast
import builtins
import errno
import linecache
import os
import re
import socket
import sys
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import islice
from traceback import FrameSummary, TracebackException, walk_tb
from typing import Any

from ..wire.protection import Protection
from .compiler import FILENAME_PREFIX, SKILL_PREFIX
from .display import cut

MAX_TRACEBACK = 12_000
_FRAMES_AT_EACH_END = 8
_OWN_FILES = (FILENAME_PREFIX, SKILL_PREFIX)
# Python 3.15 says this because a sandbox starts with -S, though its packages are on the path.
_FALSE_ADVICE = re.compile(r"\. Site initialization is disabled, .*")

_MAX_LISTED = 40
_MAX_KEY = 60
_PLAIN = (str, int, float, list)
_REFUSALS = frozenset(
    {errno.EACCES, errno.EAFNOSUPPORT, errno.ENETUNREACH, errno.EPERM, errno.EROFS}
)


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


sandbox_hint = (  # egress replaces it
    "Hint: this code runs in a sandbox with no network and no access to the host's files; "
    "use the tools to reach anything outside it."
)
protection: Protection | None = None  # the workspace's


def hints(error: BaseException, variables: dict[str, str], tools: Iterable[str]) -> Iterator[str]:
    if isinstance(error, NameError) and isinstance(error.name, str):
        if error.name in sys.stdlib_module_names:
            yield f"Hint: add `import {error.name}`."
        elif nearest := _nearest(error, [*variables, *tools]):
            yield f"Hint: the nearest defined name is `{nearest}`."
        yield _describe(variables)
    elif isinstance(error, ModuleNotFoundError):
        yield from _about_import(error, tools)
    elif isinstance(error, AttributeError) and type(error.obj) is dict:
        if error.name in error.obj:
            yield f"Hint: this is a dict. Write [{error.name!r}], not .{error.name}."
        else:
            yield _keys(error.obj)
    elif isinstance(error, OSError) and error.errno == errno.EFBIG:
        yield "Hint: the folder is full: it may grow only by disk_mb. Delete files to make room."
    elif reason := next(_guarded(error), None):
        yield f"Hint: {reason}"
    elif any(map(_is_refusal, _chain(error))):
        yield sandbox_hint
    elif isinstance(error, KeyError | TypeError):
        yield from _about_lookup(error)


def _nearest(error: NameError, names: list[str]) -> str | None:
    names += [name for name in vars(builtins) if not name.startswith("_")]
    for frame, _ in list(walk_tb(error.__traceback__))[-1:]:
        names += frame.f_code.co_varnames
    others = [name for name in names if name != error.name]
    return next(iter(get_close_matches(error.name or "", others, n=1)), None)


def _about_import(error: ModuleNotFoundError, tools: Iterable[str]) -> Iterator[str]:
    """Models make up a module for their tools, as in `from tools import add` or `tools.add()`."""
    frame, _ = [*walk_tb(error.__traceback__)][-1]
    if not (error.name and (file := frame.f_code.co_filename).startswith(FILENAME_PREFIX)):
        return
    uses = rf"\b{re.escape(error.name)}[\w.]*(?: +import +(?:\([^)]*|[\w, ]*))?"
    words = re.findall(r"\w+", " ".join(re.findall(uses, "".join(linecache.getlines(file)))))
    if names := [name for name in tools if name in words]:
        yield f"Hint: no import is needed for {', '.join(names)}. Remove it, and call by name."


def _about_lookup(error: BaseException) -> Iterator[str]:
    """What was indexed, if the code that failed was like `name[key]` or `name["a"][key]`."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or not last.tb_frame.f_code.co_filename.startswith(FILENAME_PREFIX):
        return
    frame = last.tb_frame
    line, _, start, end = next(islice(frame.f_code.co_positions(), last.tb_lasti // 2, None))
    source = linecache.getline(frame.f_code.co_filename, line or 0).encode(errors="replace")
    try:
        failed = ast.parse(source[start:end], mode="eval").body
        if not isinstance(failed, ast.Subscript):
            return
        value = _look_up(failed.value, frame.f_globals | dict(frame.f_locals))
    except (SyntaxError, ValueError, LookupError, TypeError):
        return
    if type(value) is dict:
        yield _keys(value)
    elif type(value) in _PLAIN and _is_text(failed.slice):
        shown = f" {value[:_MAX_KEY]!r}" if isinstance(value, str) else ""
        kind = type(value).__name__
        yield f"Hint: `{ast.unparse(failed.value)}` is the {kind}{shown}, not a dict."


def _is_text(key: ast.expr) -> bool:
    return isinstance(key, ast.Constant) and isinstance(key.value, str)


def _look_up(node: ast.expr, names: dict[str, object]) -> object:
    """Only in plain containers, so that none of the model's code runs again."""
    if isinstance(node, ast.Name):
        return names[node.id]
    if isinstance(node, ast.Subscript):
        container: Any = _look_up(node.value, names)
        if type(container) in (dict, list):
            return container[ast.literal_eval(node.slice)]
    raise LookupError


def _keys(mapping: dict[object, object]) -> str:
    shown = [key for key in islice(mapping, _MAX_LISTED) if type(key) in (str, int)]
    listed = [repr(key[:_MAX_KEY] if isinstance(key, str) else key) for key in shown]
    if len(mapping) > len(shown):
        listed.append(f"and {len(mapping) - len(shown):,} more")
    return f"Hint: the keys of this dict are: {', '.join(listed) or 'none'}."


def _describe(variables: dict[str, str]) -> str:
    listed = [f"{name} ({kind})" for name, kind in list(variables.items())[-_MAX_LISTED:]]
    if len(variables) > _MAX_LISTED:
        listed.append(f"and {len(variables) - _MAX_LISTED} more")
    return f"Variables: {', '.join(listed) or 'none'}"


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """An error and those behind it: HTTP clients wrap the socket's error in their own."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _guarded(error: BaseException) -> Iterator[str]:
    """Why the workspace refused the files that the error names."""
    for cause in _chain(error):
        if protection and isinstance(cause, PermissionError):
            for name in (cause.filename, cause.filename2):
                path = os.path.realpath(os.fsdecode(name)) if type(name) in (str, bytes) else ""
                inside = path.removeprefix(f"{protection.folder}/")
                if inside != path and (reason := protection.refusal(inside, to_change=True)):
                    yield reason


def _is_refusal(error: BaseException) -> bool:
    return isinstance(error, socket.gaierror) or (
        isinstance(error, OSError) and error.errno in _REFUSALS
    )
