"""Saving the variables between actions, and loading them in a new sandbox.

A save is whole if loading it gives all that a replay would. It is not if a variable was left out,
or if the code has state outside its variables. The host then replays, and falls back on the save.
"""

import ast
import asyncio
import contextlib
import decimal
import hashlib
import io
import linecache
import os
import pickle
import re
import sys
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.util import MAGIC_NUMBER
from inspect import isroutine
from itertools import islice
from types import ModuleType
from typing import Any, NamedTuple

from . import loop
from .compiler import FILENAME_PREFIX, Compiler
from .pickling import Pickler, Unpickler
from .replay import readings
from .skills import Skills
from .tools import Toolbox

_MODULES_OWN = frozenset(vars(ModuleType(""))) | {"__builtins__", "__warningregistry__"}
# A call of one of these modules changes no setting, or one that is saved.
_STATELESS = frozenset(
    {"asyncio", "bisect", "builtins", "concurrent", "decimal", "heapq", "json", "os", "pathlib"}
    | {"pickle", "posix", "pprint", "random", "shutil", "subprocess", "time", "traceback"}
)
_HARMLESS = re.compile(r"\.(?:seed|shuffle|save\w*|std(?:out|err)\.\w+)$|^os\.environ\b|^sys\.path")
_SETTER = re.compile(r"(?i)\.(?:set|use|add_|reset|enable|disable)|config|register|filter|limit")
_LIBRARIES_FILES = frozenset({".cache", ".config", ".gitconfig", ".polars-spill"})
_MOST_ITEMS = 1000
_VIEWS: tuple[object, ...] = ({}.keys(), {}.values(), {}.items(), memoryview(b""))
_real_monotonic = time.monotonic  # from before the clocks go through the tape


class Surroundings(NamedTuple):
    """As they were before any action."""

    folder: str
    environment: dict[str, str]
    path: list[str]


class TooLarge(Exception):
    pass


class _Sink(io.BytesIO):
    def __init__(self, most: int, deadline: float) -> None:
        super().__init__()
        self._most, self._deadline = most, deadline

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._most or _real_monotonic() > self._deadline:
            raise TooLarge
        return super().write(data.raw() if type(data) is pickle.PickleBuffer else data)


class Saver:
    def __init__(
        self,
        namespace: dict[str, Any],
        toolbox: Toolbox,
        compiler: Compiler,
        skills: Skills,
        start: Surroundings,
    ) -> None:
        self._namespace, self._toolbox, self._start = namespace, toolbox, start
        self._compiler, self._skills = compiler, skills
        self._imports: set[str] = set()  # `import a.b` binds only `a`
        self._has_set_modules = False
        self._in_order: set[str] = set()  # variables whose order the code may have relied on
        self._seen_modules: set[str] = set()
        self._too_large: dict[str, int] = {}  # the id of each, so that it is not tried every time
        self._most, self._deadline = 0, 0.0
        self._scratch = {start.environment.get(name, "/tmp") for name in ("HOME", "TMPDIR")}
        self._given_files = self._scratch_files()  # such as the way to a workspace
        # Without namespaces, the next sandbox has its folders at other paths.
        self._own_paths = {*self._scratch, start.folder} if len(self._scratch) == 1 else set()

    def perform(self, errand: dict[str, Any]) -> Any:
        """Save, load, or digest some variables. The host's `_saves` has each errand's fields."""
        self._most, self._deadline = errand["bytes"], _real_monotonic() + errand["seconds"]
        with (
            warnings.catch_warnings(action="ignore"),
            _swapped(sys.modules, "__main__", ModuleType("__main__")),  # no name there is saved
        ):
            if "data" in errand:
                return self._load(errand["data"])
            if "names" in errand:
                return {name: self._digest(name) for name in errand["names"]}
            for source in errand["sources"]:
                self._study(source)
            return self._save()

    def _save(self) -> list[Any]:
        """The pickle; the names that it lacks; and, unless it is whole, a digest of the others."""
        stubs, sizes = self._toolbox.stubs, dict[str, int]()
        variables = {
            name: value
            for name, value in self._namespace.copy().items()
            if name not in _MODULES_OWN and not (name in stubs and stubs[name] is value)
        }
        kept = {n: v for n, v in variables.items() if self._too_large.get(n) != id(v)}
        try:
            data = self._dump((self._state(), kept))
        except Exception:
            for name, value in kept.items():
                try:
                    sizes[name] = len(self._dump(value))
                except TooLarge:
                    self._too_large[name] = id(value)
                except Exception:  # any `__reduce__` may raise anything
                    pass
            while sum(sizes.values()) > self._most * 0.99:
                del sizes[max(sizes, key=sizes.__getitem__)]
            kept = {name: kept[name] for name in sizes}
            data = self._dump((self._state(), kept))
        lost = sorted(str(name) for name in variables.keys() - kept.keys())
        is_whole = not (lost or self._has_outer_state(kept) or self._names_own_path(data))
        digests = None if is_whole else {name: self._digest(name) for name in kept}
        return [MAGIC_NUMBER + data, lost, digests]

    def _load(self, data: bytes) -> None:
        if not data.startswith(MAGIC_NUMBER):
            raise ValueError("The variables were saved by another version of Python.")
        unpickler = Unpickler(data[len(MAGIC_NUMBER) :], self._namespace, self._toolbox)
        state, variables = unpickler.load()
        self._namespace.update(variables)
        self._imports = state["imports"]
        for name in sorted(self._imports):
            import_module(name)
        readings.take_up(state["readings"])
        decimal.setcontext(state["decimal"])
        for name, value in state["environment"].items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        sys.path += state["path"]
        with contextlib.suppress(OSError):  # it was in the last sandbox's scratch space
            os.chdir(state["folder"])
        linecache.cache.update(state["sources"])
        self._compiler.flags, self._skills.history.sources = state["flags"], state["skills"]

    def _state(self) -> dict[str, Any]:
        start = self._start
        names = start.environment.keys() | os.environ.keys()
        return {
            "imports": self._imports & sys.modules.keys(),
            "readings": readings.state(),
            "decimal": decimal.getcontext(),
            "environment": {
                name: os.environ.get(name)
                for name in names
                if os.environ.get(name) != start.environment.get(name)
            },
            "path": [each for each in sys.path if each not in start.path],
            "folder": os.path.relpath(os.getcwd(), start.folder),
            "sources": {k: v for k, v in linecache.cache.items() if k.startswith(FILENAME_PREFIX)},
            "flags": self._compiler.flags,
            "skills": self._skills.history.sources,
        }

    def _dump(self, value: object) -> bytes:
        sink = _Sink(self._most, self._deadline)
        Pickler(sink, self._namespace, self._toolbox).dump(value)
        return sink.getvalue()

    def _digest(self, name: str) -> bytes | None:
        """Equal after a replay that gave the same data. None for what is not just data."""
        if name not in self._namespace:
            return b""
        pickler = pickle.Pickler(sink := _Sink(self._most, self._deadline))
        pickler.fast = True  # which strings are shared is chance
        try:
            pickler.dump(self._namespace[name])
        except Exception:
            return None
        data = sink.getvalue()
        return None if self._names_own_path(data) else hashlib.sha256(data).digest()

    def _names_own_path(self, data: bytes) -> bool:
        return any(os.fsencode(os.path.basename(path)) in data for path in self._own_paths)

    # State outside the variables

    def _has_outer_state(self, variables: dict[str, Any]) -> bool:
        session_loop = loop.existing_loop()
        return bool(
            self._has_set_modules
            or self._skills.has_loaded
            or sys.path[: len(self._start.path)] != self._start.path
            or (session_loop and asyncio.all_tasks(session_loop))
            or any(map(_is_the_codes, threading.enumerate()))
            or self._scratch_files() - self._given_files
            or self._has_own_modules()
            or _share_memory(variables)
            or _would_reorder(variables[name] for name in self._in_order & variables.keys())
        )

    def _has_own_modules(self) -> bool:
        """Each is looked at once: after a checkpoint, to touch an object copies its page."""
        if len(sys.modules) != len(self._seen_modules):
            modules, own = sys.modules.copy(), f"{self._start.folder}/"
            new = (modules[name] for name in modules.keys() - self._seen_modules)
            files = (str(vars(m).get("__file__")) for m in new if type(m) is ModuleType)
            if any(file.startswith(own) and "/site-packages/" not in file for file in files):
                return True
            self._seen_modules = {*modules}
        return False

    def _scratch_files(self) -> set[str]:
        folders = filter(os.path.isdir, self._scratch)
        return {name for folder in folders for name in os.listdir(folder)} - _LIBRARIES_FILES

    def _study(self, source: str) -> None:
        """Note its imports, and whether it may have changed a module's settings."""
        try:
            module = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):
            return
        self._in_order.update(_names_used_in_order(module))
        imported: dict[str, str] = {}
        for node in ast.walk(module):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    origin = getattr(node, "module", None) or alias.name
                    imported[alias.asname or alias.name.partition(".")[0]] = origin
                    self._imports.add(origin)
        for node in ast.walk(module):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                name = self._in_module(node.value.func, imported)
                is_for_effect = node is not module.body[-1] or _SETTER.search(name)
                is_change = is_for_effect and name.partition(".")[0] not in _STATELESS
                is_change = is_change or name.endswith((".tzset", ".umask"))
            elif isinstance(node, ast.Attribute | ast.Subscript):
                is_change = not isinstance(node.ctx, ast.Load)
                name = self._in_module(node, imported) if is_change else ""
                is_change = is_change and not name.startswith("decimal.")
            else:
                continue
            self._has_set_modules |= bool(name and is_change and not _HARMLESS.search(name))

    def _in_module(self, node: ast.expr, imported: dict[str, str]) -> str:
        """Its dotted name from the module's own. Empty if it belongs to no module."""
        path = []
        while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
            path += [node.attr] if isinstance(node, ast.Attribute) else []
            node = node.func if isinstance(node, ast.Call) else node.value
        if not isinstance(node, ast.Name):
            return ""
        value = self._namespace.get(node.id)
        if isinstance(value, ModuleType):
            return ".".join([value.__name__, *reversed(path)])
        is_logger = type(value).__module__ == "logging"
        origin = "logging" if is_logger else imported.get(node.id)
        if origin is None and (isroutine(value) or isinstance(value, type)):
            origin = getattr(value, "__module__", None)
        is_own = origin in (None, "__main__") or not isinstance(origin, str)
        return "" if is_own else ".".join([str(origin), node.id, *reversed(path)])


def _is_the_codes(thread: threading.Thread) -> bool:
    """Not one of a pool that `asyncio.to_thread` has left idle."""
    return thread is not threading.current_thread() and not thread.name.startswith("asyncio_")


def _with_items(values: Iterable[Any]) -> list[Any]:
    """Each once, with the first items of the lists, tuples and dicts among them."""
    found = {id(value): value for value in values}
    for value in [*found.values()]:
        if isinstance(value, list | tuple | dict):
            items = value.values() if isinstance(value, dict) else value
            found.update((id(item), item) for item in islice(items, _MOST_ITEMS))
    return [*found.values()]


def _share_memory(variables: dict[str, Any]) -> bool:
    """A view would be loaded as a copy."""
    array = getattr(sys.modules.get("numpy"), "ndarray", None)
    values = _with_items(variables.values())
    owners = [id(v if v.base is None else v.base) for v in values if type(v) is array]
    kinds = set(map(type, values))
    return len(set(owners)) < len(owners) or not kinds.isdisjoint(map(type, _VIEWS))


def _would_reorder(values: Iterable[Any]) -> bool:
    """Loading builds a set anew, so paging through one could repeat or skip items."""
    orders = ([*each] for each in _with_items(values) if type(each) in (set, frozenset))
    return any([*set(order)] != order for order in orders)


def _names_used_in_order(module: ast.Module) -> Iterator[str]:
    """All but those in `x in s`, `s | t`, `s.add(x)`, `len(s)` and the like."""
    for parent in ast.walk(module):
        match parent:
            case ast.Compare() | ast.BinOp() | ast.AugAssign():
                continue
            case ast.Call(ast.Name("len" | "max" | "min" | "sorted" | "sum")):
                continue
            case ast.Attribute(attr=name) if name not in ("items", "pop", "values"):
                continue
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                yield node.id


@contextlib.contextmanager
def _swapped(mapping: dict[str, Any], key: str, value: object) -> Iterator[None]:
    before, mapping[key] = mapping[key], value
    try:
        yield
    finally:
        mapping[key] = before
