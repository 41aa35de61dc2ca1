"""What a confined worker sets up for code: its packages, the proxy, and shared memory.

HTTP clients are pointed at the proxy, and refusals are worded here. The kernel does the refusing.

Where /dev/shm is the host's, and so is closed to code, the semaphores of `multiprocessing` move to
anonymous memory, which forked children share, and its heap to the scratch folder. Each module is
adapted as it is imported, so that other sessions pay nothing.
"""

import errno
import os
import socket
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from . import cpython
from .confine.namespaces import PROXY
from .interpreter import tracebacks
from .interpreter.channel import Channel

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_AUTHORITY_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_LOOKUPS = frozenset({"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"})
_REQUEST_MAY_FOLLOW = frozenset(
    {"socket.connect", "subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"}
)
_WATCHED = _LOOKUPS | _REQUEST_MAY_FOLLOW | {"socket.__new__"}
_LOCAL = (None, PROXY[0], PROXY[0].encode())

_ADAPTERS: dict[str, Callable[[Any], None]] = {
    "multiprocessing.synchronize": cpython.use_anonymous_semaphores,
    "multiprocessing.heap": cpython.use_scratch_for_heap,
}


def put_packages_first(folders: list[str]) -> None:
    """Behind the standard library and ahead of the host's packages, for child Pythons too."""
    if not folders:
        return
    of_host = (n for n, path in enumerate(sys.path) if path.endswith("-packages"))
    place = next(of_host, len(sys.path))
    sys.path[place:place] = folders
    programs = [os.path.join(folder, "bin") for folder in folders]
    for name, first in (("PYTHONPATH", folders), ("PATH", programs)):
        os.environ[name] = os.pathsep.join(filter(None, [*first, os.environ.get(name)]))


def prepare_libraries() -> None:
    """Left alone, they assume a whole machine."""
    # Only the server starts without `site`: joblib's helper processes need their packages.
    cpython.keep_flag_from_children("-S")
    os.environ["POLARS_OOC_SPILL_DIR"] = os.path.join(os.environ["TMPDIR"], ".polars-spill")


def use_proxy(hosts: Sequence[str], authority: str, channel: Channel) -> None:
    os.environ.update(dict.fromkeys(_PROXY_VARIABLES, "http://{}:{}".format(*PROXY)))
    os.environ.update(dict.fromkeys(_AUTHORITY_VARIABLES, authority))
    rule = (
        f"the workspace's egress rule allows only HTTP and HTTPS to {', '.join(hosts)}, "
        "through the proxy that urllib, requests, httpx and curl use by default"
    )
    tracebacks.sandbox_hint = (
        f"Hint: this code runs in a sandbox without the host's files, and {rule}."
    )

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _WATCHED:
            return
        if event in _LOOKUPS and arguments[0] not in _LOCAL:
            raise socket.gaierror(socket.EAI_FAIL, f"No DNS lookups or direct connections: {rule}")
        if _is_raw(event, arguments):
            raise PermissionError(errno.EACCES, f"No raw sockets: {rule}")
        if event in _REQUEST_MAY_FOLLOW:
            channel.send_readings()  # a replay must build the same request, so keep them with it

    sys.addaudithook(watch)


def _is_raw(event: str, arguments: tuple[Any, ...]) -> bool:
    if event == "socket.__new__":
        _, family, kind, _ = arguments
        return family in (socket.AF_INET, socket.AF_INET6) and kind & 0xF != socket.SOCK_STREAM
    return event == "socket.connect" and arguments[1] != PROXY


def keep_shared_memory_private() -> None:
    os.environ["JOBLIB_MULTIPROCESSING"] = "0"  # or it warns, at each import of scikit-learn too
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
