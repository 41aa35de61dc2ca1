"""Setting up libraries for a model, at the moment that each is imported."""

import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from .. import cpython
from ..wire.row_numbers import follow_row_numbers
from . import fonts, pictures

_TABLES = {
    "max_rows": 40,
    "min_rows": 10,
    "max_columns": 40,  # by default, as many as fit in a terminal
    "width": 200,
    "show_dimensions": True,
}
_LISTED_COLUMNS = 200


def install() -> None:
    sys.meta_path.insert(0, _Finder())


@contextlib.contextmanager
def _away_from_home() -> Iterator[None]:
    """A preloaded matplotlib must neither read the user's settings nor write to their cache."""
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        os.environ["HOME"] = folder
        try:
            yield
        finally:
            del os.environ["HOME"]


def _load_matplotlib(load: Callable[[], None], _: Any) -> None:
    if "HOME" in os.environ:  # only a sandbox has one
        load()
        return
    with _away_from_home():
        load()
        importlib.import_module("matplotlib.font_manager")
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):  # cancelled; a fork server may have no threads
            thread.join()


def _load_fonts(load: Callable[[], None], _: Any) -> None:
    """Without `fc-list`, which complains in a sandbox. matplotlib also searches for itself."""
    path, os.environ["PATH"] = os.environ.get("PATH", os.defpath), os.devnull
    try:
        load()
    finally:
        os.environ["PATH"] = path


def _load_text(load: Callable[[], None], text: Any) -> None:
    load()
    fonts.follow(text)


def _load_pyplot(load: Callable[[], None], pyplot: Any) -> None:
    load()
    pyplot.show = pictures.show_open_figures
    pictures.closed_figures.follow(pyplot)
    pyplot.Figure.show = lambda figure, warn=True: pictures.show(figure)


def _load_pandas(load: Callable[[], None], pandas: Any) -> None:
    load()
    follow_row_numbers(pandas)
    for name, value in _TABLES.items():
        pandas.set_option(f"display.{name}", value)
    stock = pandas.DataFrame.__repr__

    @functools.wraps(stock)
    def with_hidden_columns(table: Any) -> str:
        text: str = stock(table)
        most = pandas.get_option("display.max_columns")
        if not most or len(table.columns) <= most:
            return text
        hidden = table.columns[most // 2 : len(table.columns) - most // 2]
        names = ", ".join(map(str, hidden[:_LISTED_COLUMNS]))
        more = ", ..." if len(hidden) > _LISTED_COLUMNS else ""
        return f"{text}\n[{len(hidden)} columns not shown: {names}{more}]"

    pandas.DataFrame.__repr__ = with_hidden_columns


def _load_start_methods(load: Callable[[], None], context: Any) -> None:
    """Only a fork has the actions' functions. It stopped being the default in Python 3.14."""
    load()
    cpython.default_to_fork(context)


_LOADERS = {
    "matplotlib": _load_matplotlib,
    "matplotlib.font_manager": _load_fonts,
    "matplotlib.pyplot": _load_pyplot,
    "matplotlib.text": _load_text,
    "multiprocessing.context": _load_start_methods,
    "pandas": _load_pandas,
}


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _LOADERS or not (spec := PathFinder.find_spec(name, path, target)):
            return None
        loader: Any = spec.loader
        if loader is None or ("." not in name and not spec.submodule_search_locations):
            return None  # a file of the user's with the same name
        stock = loader.exec_module
        loader.exec_module = lambda module: _LOADERS[name](lambda: stock(module), module)
        return spec
