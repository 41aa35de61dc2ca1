"""Choosing a backend. `auto` goes by the platform alone: it never falls back in silence."""

import sys
from importlib.util import find_spec

from enactor._errors import SandboxError, UsageError, missing_extra
from enactor.sandbox._container.options import Container
from enactor.sandbox._contract import NOTHING, Access, Limits, Sandbox

Backend = str | Container
NAMES = ("auto", "native", "native:namespaced", "native:landlock", "container", "monty", "ray")


def resolve_backend(backend: Backend) -> Backend:
    """What `backend` means here: never `auto`, and a `Container` in place of its name."""
    if isinstance(backend, Container):
        return backend
    if not isinstance(backend, str) or backend not in NAMES:
        raise UsageError(f"There is no backend {backend!r}. Use one of: {', '.join(NAMES)}.")
    if backend == "ray" and find_spec("ray") is None:
        raise missing_extra("The ray backend", "ray")
    if backend == "auto":
        return "native" if sys.platform == "linux" else "monty"
    return Container() if backend == "container" else backend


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
    if access != NOTHING and not str(backend).startswith("native"):
        lack = "monty has no files" if backend == "monty" else "a container sees no host folder"
        raise UsageError(
            f"A workspace needs the native backend, on Linux: {lack}. Use backend='native', or "
            "leave the workspace out."
        )
    if isinstance(backend, Container):
        from enactor.sandbox._container.launch import open_container

        return open_container(backend, limits, preload)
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
