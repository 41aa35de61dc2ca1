"""Running the user's Python files afresh, so that no trial sees another's module-level state."""

import builtins
import contextlib
import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any

from enactor.tools import load_module

_lock = threading.RLock()  # `sys.modules` is the whole process's
_OWNER = "__enactor_modules__"  # in a module's globals: the `FreshModules` that it is one of


class FreshModules:
    """One execution of some files, and of the modules beside them that they import."""

    def __init__(self, tools_files: Sequence[Path], suite_file: Path | None) -> None:
        kinds = dict.fromkeys(tools_files, "tools file")
        if suite_file:
            kinds[suite_file] = "suite"
        self._folders = {file.parent for file in kinds}
        self._is_importing = False
        with _lock:
            _route_imports()
            self._replace({})
            self.by_file = {file: self._load(file, kind) for file, kind in kinds.items()}
            self._modules: dict[str, ModuleType] = {}
            self._adopt(self._imported() | {m.__name__: m for m in self.by_file.values()})

    @property
    def sources(self) -> list[Path]:
        return sorted({Path(m.__file__) for m in self._modules.values() if m.__file__})

    def may_hold(self, name: str) -> bool:
        top = name.partition(".")[0]
        places = (folder / each for folder in self._folders for each in (top, f"{top}.py"))
        return top in self._modules or any(place.exists() for place in places)

    @contextlib.contextmanager
    def importable(self) -> Iterator[None]:
        """Meanwhile an `import` gets these modules, or adds to them, and not another trial's."""
        with _lock:
            others = self._replace(self._modules) if not self._is_importing else None
            self._is_importing = True
            try:
                yield
            finally:
                if others is not None:
                    self._is_importing = False
                    self._adopt(self._replace(others))

    def _adopt(self, modules: dict[str, ModuleType]) -> None:
        self._modules |= modules
        for module in modules.values():
            vars(module)[_OWNER] = self

    def _load(self, file: Path, kind: str) -> ModuleType:
        """A file that an earlier one imported is not run a second time."""
        imported = (m for m in self._imported().values() if m.__file__ == str(file))
        return next(imported, None) or load_module(file, kind)

    def _replace(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        earlier = self._imported()
        for name in earlier.keys() - modules.keys():
            del sys.modules[name]
        sys.modules.update(modules)
        return earlier

    def _imported(self) -> dict[str, ModuleType]:
        """The modules and packages that lie right in the folders: not, say, those of a .venv."""
        folders = tuple(map(str, self._folders))
        loaded = sys.modules.copy()
        found: set[str] = set()
        for name, module in loaded.items():
            file = vars(module).get("__file__") if type(module) is ModuleType else None
            if isinstance(file, str) and file.startswith(folders) and file.endswith(".py"):
                top = name.partition(".")[0]
                if top not in ("enactor", "__main__") and any(
                    Path(file).parent == folder or Path(file).is_relative_to(folder / top)
                    for folder in self._folders
                ):
                    # With its packages: one that has no __init__.py would still hand it out.
                    found.update(accumulate(name.split("."), "{}.{}".format))
        return {name: loaded[name] for name in found if name in loaded}


@functools.cache
def _route_imports() -> None:
    """From now on, an import in the body of a tool or a check gets the modules of its own trial."""

    def routed(stock: Callable[..., ModuleType]) -> Any:
        @functools.wraps(stock)
        def load(name: str, *args: Any, **options: Any) -> ModuleType:
            importer = getattr(inspect.currentframe(), "f_back", None)
            owner = importer and importer.f_globals.get(_OWNER)
            is_relative = len(args) == 4 and args[3]
            if not owner or not (is_relative or owner.may_hold(name)):
                return stock(name, *args, **options)
            with owner.importable():
                return stock(name, *args, **options)

        return load

    builtins.__import__ = routed(builtins.__import__)
    importlib.import_module = routed(importlib.import_module)
