"""Makes `multiprocessing` work where /dev/shm is the host's, and so is closed to code.

Its semaphores move to anonymous memory, which forked children share, and its heap to the scratch
folder. Each module is adapted as it is imported, so that other sessions pay nothing.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from . import cpython


def keep_private() -> None:
    for name in _ADAPTERS.keys() & sys.modules.keys():  # preloaded
        _ADAPTERS[name](sys.modules[name])
    sys.meta_path.insert(0, _AdaptingFinder())


class _AdaptingFinder:
    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        if name not in _ADAPTERS or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_adapt(module: ModuleType) -> None:
            execute(module)
            _ADAPTERS[name](module)

        loader.exec_module = execute_and_adapt
        return spec


_ADAPTERS: dict[str, Callable[[Any], None]] = {
    "multiprocessing.synchronize": cpython.use_anonymous_semaphores,
    "multiprocessing.heap": cpython.use_scratch_for_heap,
}
