"""Pickling the model's objects, so that they load in another sandbox as they were in this one.

cloudpickle takes the classes. Functions are ours: they must stay bound to the live namespace and
share their cells. What cloudpickle would turn into something else, as it does a file, is refused.
"""

import builtins
import copyreg
import csv
import functools
import gc
import io
import marshal
import os
import pickle
import random
import re
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from inspect import getattr_static
from types import CellType, CodeType, FunctionType, GeneratorType
from typing import Any

from .. import cpython
from .tools import Toolbox

_GUEST = __name__.rsplit(".", 2)[0]
_READER, _WRITER = type(csv.reader(())), type(csv.writer(io.StringIO()))
_LOCK, _CACHE = type(threading.Lock()), type(functools.cache(int))
_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_OF_ERRORS = vars(BaseException)["__reduce__"]
_ATTRIBUTES = (
    *("__annotations__", "__defaults__", "__dict__", "__doc__"),
    *("__kwdefaults__", "__module__", "__name__", "__qualname__"),
)


def _live(kind: str, name: str = "") -> Any:
    """`Unpickler` puts its own in place of this."""
    raise NotImplementedError


class Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, namespace: dict[str, Any], toolbox: Toolbox) -> None:
        super().__init__(io.BytesIO(data))
        self._namespace, self._toolbox = namespace, toolbox

    def find_class(self, module: str, name: str) -> Any:
        if module.endswith(".interpreter.pickling"):  # the package's name varies with the backend
            return self._live if name == "_live" else globals()[name]
        return super().find_class(module, name)

    def _live(self, kind: str, name: str = "") -> Any:
        if kind == "tool":
            return self._toolbox.stub_of(name)
        if kind == "function":
            return lambda code, cells: FunctionType(code, self._namespace, closure=cells)
        module, _, path = name.partition(":")
        return functools.reduce(getattr, path.split("."), import_module(module))


class _Maker:
    """Stands for the way to make a function whose globals are the namespace."""

    def __call__(self) -> None: ...

    def __reduce__(self) -> tuple[Any, ...]:
        return _live, ("function",)


class Pickler(pickle.Pickler):
    def __init__(self, file: Any, namespace: dict[str, Any], toolbox: Toolbox) -> None:
        import cloudpickle  # here, since most sandboxes never save

        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._namespace, self._toolbox, self._maker = namespace, toolbox, _Maker()
        self._cloud = cloudpickle.Pickler(io.BytesIO())
        shared = {
            "random:random.__self__": random.random.__self__,  # type: ignore[attr-defined]
            "os:environ": os.environ,
            **{f"sys:{name}": getattr(sys, name) for name in ("stdin", "stdout", "stderr")},
            **{f"builtins:{n}": vars(builtins).get(n) for n in ("final_answer", "run_shell")},
        }
        if numpy := sys.modules.get("numpy.random"):
            shared["numpy.random:rand.__self__"] = getattr(numpy.rand, "__self__", None)
        self._shared = {id(value): (name, value) for name, value in shared.items() if value}

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self._shared:
            return _live, ("attribute", self._shared[id(value)][0])
        if kind is FunctionType:
            return self._function(value)
        if reducer := _REDUCERS.get(kind):
            return reducer(value)
        if (kind.__module__, kind.__name__) == ("sqlite3", "Connection"):
            return _closed_database_like(value)
        if value is self._namespace or (kind is Toolbox):
            raise TypeError("it is the interpreter itself")
        if kind.__module__ == "__main__" and getattr_static(kind, "__reduce__") is _OF_ERRORS:
            return _new_error, (kind, value.args), vars(value)
        if isinstance(value, type):
            return self._cloud.reducer_override(value)
        if kind not in copyreg.dispatch_table and (own := self._cloud.dispatch_table.get(kind)):
            return own(value)
        return NotImplemented

    def _function(self, function: FunctionType) -> Any:
        if name := self._toolbox.name_of(function):
            return _live, ("tool", name)
        if function.__globals__ is self._namespace:
            state = {name: getattr(function, name) for name in _ATTRIBUTES}
            arguments = function.__code__, function.__closure__
            return self._maker, arguments, state, None, None, _set_attributes
        reduced = self._cloud.reducer_override(function)
        if reduced is not NotImplemented and function.__globals__["__name__"].startswith(_GUEST):
            raise TypeError("it is the interpreter's own")
        return reduced


def _set_attributes(target: object, state: dict[str, Any]) -> None:
    for name, value in state.items():
        setattr(target, name, value)


def _new_error(kind: Any, args: tuple[Any, ...]) -> object:
    """Without its `__init__`, which may build `args` from other arguments."""
    return kind.__new__(kind, *args)


def _new_cell() -> CellType:
    return CellType()


def _cell(cell: CellType) -> tuple[Any, ...]:
    try:
        return _new_cell, (), {"cell_contents": cell.cell_contents}, None, None, _set_attributes
    except ValueError:  # it is empty
        return _new_cell, ()


# What ordinary code leaves behind once it is done with it, as `with open(path) as file` does.


def _spent(is_spent: Callable[[Any], object], make: Callable[..., Any]) -> Callable[[Any], Any]:
    def reduce(value: Any) -> tuple[Any, ...]:
        if not is_spent(value):
            raise TypeError(f"a {type(value).__name__} that is in use")
        return make, ()

    return reduce


def _file(file: Any) -> tuple[Any, ...]:
    if not file.closed:
        raise TypeError("an open file")
    return _closed_file, (getattr(file, "name", ""), getattr(file, "mode", "r"))


def _closed_file(name: object = "", mode: str = "r") -> Any:
    raw = io.FileIO(os.devnull, "r+")
    raw.name = name
    file: Any = io.BufferedRandom(raw)
    if "b" not in mode:
        file = io.TextIOWrapper(file)
        file.mode = mode
    file.close()
    return file


def _has_closed_file(user: object) -> bool:
    held = (getattr(each, "__self__", each) for each in gc.get_referents(user))
    return any(type(each) in _FILES and each.closed for each in held)


def _closed_reader() -> object:
    with open(os.devnull) as file:
        return csv.reader(file)


def _closed_writer() -> object:
    return csv.writer(_closed_file())


def _closed_database_like(connection: Any) -> tuple[Any, ...]:
    try:
        connection.cursor()
    except connection.ProgrammingError as error:
        if "closed" in str(error):
            return _closed_database, ()
    raise TypeError("an open database")


def _closed_database() -> object:
    (connection := import_module("sqlite3").connect(":memory:")).close()
    return connection


def _ended_generator() -> object:
    list(generator := (each for each in range(0)))
    return generator


def _ended_pool() -> ThreadPoolExecutor:
    (pool := ThreadPoolExecutor(1)).shutdown()
    return pool


def _new_lock() -> object:
    return threading.Lock()


def _future(future: Future[Any]) -> tuple[Any, ...]:
    return _done_future, (future.result(0),)  # it raises unless the future has succeeded


def _done_future(result: object) -> Future[object]:
    future: Future[object] = Future()
    future.set_result(result)
    return future


def _match(match: re.Match[Any]) -> tuple[Any, ...]:
    for way in (match.re.match, match.re.fullmatch):
        arguments = match.string, match.start(), match.endpos
        if (again := way(*arguments)) and again.regs == match.regs:
            return way, arguments
    raise TypeError("a match that cannot be made again")


def _cache(cached: Any) -> Any:
    if cached.__module__ != "__main__":
        return NotImplemented
    if cached.cache_info().currsize:
        raise TypeError("a cache that has entries")
    return _new_cache, (cached.__wrapped__, cached.cache_parameters())


def _new_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


_REDUCERS: dict[type, Callable[[Any], Any]] = {
    CellType: _cell,
    CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),
    Future: _future,
    GeneratorType: _spent(lambda generator: generator.gi_frame is None, _ended_generator),
    ThreadPoolExecutor: _spent(cpython.is_shut_down, _ended_pool),
    re.Match: _match,
    _CACHE: _cache,
    _LOCK: _spent(lambda lock: not lock.locked(), _new_lock),
    _READER: _spent(_has_closed_file, _closed_reader),
    _WRITER: _spent(_has_closed_file, _closed_writer),
    **dict.fromkeys(_FILES, _file),
}
