"""What is got ready before any sandbox: the fork server, and the modules that it preloads."""

import sys
from collections.abc import Iterable

from enactor._errors import UsageError


def module_names(preload: Iterable[str]) -> tuple[str, ...]:
    names = (preload,) if isinstance(preload, str) else tuple(preload)
    for name in names:
        if not isinstance(name, str) or not all(map(str.isidentifier, name.split("."))):
            raise UsageError(f"`preload` holds names of modules, not {name!r}.")
    return names


def warm_up(backend: object, preload: tuple[str, ...]) -> None:
    """Start in the background what `open_sandbox` would have to wait for."""
    if sys.platform != "linux" or not str(backend).startswith(("auto", "native")):
        return
    from enactor.sandbox._native.booting import Booted

    # The first server starts even before the module that will speak to it is imported.
    is_first = "enactor.sandbox._native.fork_server" not in sys.modules
    booted = Booted(preload) if is_first else None
    from enactor.sandbox._native.fork_server import shared_server

    shared_server(preload, booted)


def preloaded_modules(preload: tuple[str, ...]) -> list[str]:
    """The top-level modules that a native sandbox starts with, because of `preload`."""
    from enactor.sandbox._native.fork_server import shared_server

    return list(shared_server(preload).facts()["modules"]) if preload else []
