"""Choosing a backend. `auto` goes by the platform alone: it never falls back in silence."""

import functools
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

from enactor._errors import SandboxError, UsageError, missing_extra
from enactor.sandbox._container.options import Container
from enactor.sandbox._contract import NOTHING, Access, Limits, Sandbox

if TYPE_CHECKING:
    from enactor.sandbox._container.image import Image

Backend = str | Container
NAMES = ("auto", "native", "native:namespaced", "native:landlock", "container", "monty", "ray")
_FULL_PYTHON = {
    "darwin": "install Docker Desktop or Podman, and choose backend='container'",
    "win32": "run Enactor in WSL 2",
}


def resolve_backend(backend: Backend) -> Backend:
    """What `backend` means here: never `auto`, and a `Container` in place of its name."""
    if isinstance(backend, Container):
        return backend
    if not isinstance(backend, str) or backend not in NAMES:
        raise UsageError(f"There is no backend {backend!r}. Use one of: {', '.join(NAMES)}.")
    if backend == "ray" and find_spec("ray") is None:
        raise missing_extra("The ray backend", "ray")
    if backend == "auto":
        if sys.platform == "linux":
            return "native"
        _announce_monty()
        return "monty"
    return Container() if backend == "container" else backend


def _full_python() -> str:
    return _FULL_PYTHON.get(sys.platform, "choose backend='native' or backend='container'")


@functools.cache
def _announce_monty() -> None:
    import logging

    logging.getLogger("enactor").warning(
        "Outside Linux, code runs on Monty: a subset of Python, with no files or packages. For "
        "full Python, %s. To keep Monty without this notice, choose backend='monty'.",
        _full_python(),
    )


def container_image(backend: Backend, preload: tuple[str, ...]) -> "Image | None":
    """What code will find there. None for any other backend."""
    if not isinstance(backend, Container):
        return None
    _refuse_windows()
    from enactor.sandbox._container.image import image_of

    return image_of(backend, preload)


def _refuse_windows() -> None:
    if sys.platform == "win32":
        raise SandboxError(
            "The container backend does not run on Windows. Run Enactor in WSL 2, or choose "
            "backend='monty'."
        )


def refuse_if_readable(backend: Backend, preload: tuple[str, ...], what: str, path: str) -> None:
    """Only native code reads any of the host's files. `path` is a real path."""
    if sys.platform == "linux" and isinstance(backend, str) and backend.startswith("native"):
        from enactor.sandbox._native.fork_server import shared_server

        shared_server(preload).refuse_if_readable(what, path)


def open_sandbox(
    backend: Backend,
    limits: Limits,
    preload: tuple[str, ...],
    access: Access = NOTHING,
    journal: str = "",
) -> Sandbox:
    """`journal` is a path that another machine must keep from its code too."""
    if access != NOTHING and backend in ("monty", "ray"):
        raise UsageError(
            f"A workspace needs the native backend or a container: {backend} sees no folder of "
            f"yours. Leave the workspace out, or {_full_python()}."
        )
    if isinstance(backend, Container):
        _refuse_windows()
        from enactor.sandbox._container.launch import open_container

        return open_container(backend, limits, preload, access)
    if backend == "monty":
        from enactor.sandbox._monty import open_monty

        return open_monty(limits, preload)
    if backend == "ray":
        from enactor.sandbox._ray.cluster import open_ray

        return open_ray(limits, preload, journal)
    if sys.platform != "linux":
        raise SandboxError("The native sandbox needs Linux. Use backend='monty' or 'container'.")
    from enactor.sandbox._native.fork_server import open_native

    return open_native(limits, preload, backend.partition(":")[2] or None, access)
