"""Running the user's Python files afresh, so that no trial sees another's module-level state."""

import contextlib
import sys
import threading
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from types import ModuleType

from enactor.tools._load import load_module

_lock = threading.RLock()  # `sys.modules` is the whole process's


class FreshModules:
    """One execution of some files, and of the modules beside them that they import."""

    def __init__(self, tools_files: Sequence[Path], suite_file: Path | None) -> None:
        kinds = dict.fromkeys(tools_files, "tools file")
        if suite_file:
            kinds[suite_file] = "suite"
        self._folders = {file.parent for file in kinds}
        with _lock:
            self._replace({})
            self.by_file = {file: self._load(file, kind) for file, kind in kinds.items()}
            self._modules = self._imported() | {m.__name__: m for m in self.by_file.values()}

    @property
    def sources(self) -> list[Path]:
        return sorted({Path(m.__file__) for m in self._modules.values() if m.__file__})

    @contextlib.contextmanager
    def importable(self) -> Iterator[None]:
        """Meanwhile an `import` inside a function gets these modules, not a later trial's."""
        with _lock:
            others = self._replace(self._imported() | self._modules)
            try:
                yield
            finally:
                self._replace(others)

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
