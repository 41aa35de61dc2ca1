"""Finding the cluster, and choosing a node for each sandbox. Enactor never starts a cluster."""

import atexit
import contextlib
import itertools
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator

import ray
from ray._private import ray_constants

from enactor._errors import SandboxError
from enactor.sandbox._contract import Limits, Sandbox, SandboxLost
from enactor.sandbox._ray.driver import Node, NodeLink, RaySandbox, current_job

_REMEDY = (
    "Start one with `ray start --head --disable-usage-stats`, set RAY_ADDRESS to the host:port "
    "of one, or call ray.init() first."
)
_CONNECT_SECONDS = 5.0
_SUSPECT_SECONDS = 60.0  # Ray can list a dead node as alive for about this long


class _Placement:
    """Each sandbox goes to the node with the fewest for each of its CPUs; equals take turns."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._job: object = None
        self._links: dict[Node, NodeLink] = {}
        self._last_key: dict[Node, int] = {}
        self._keys = itertools.count(1)
        self._is_closed = False

    def reserve(self, tried: set[Node]) -> tuple[NodeLink, int] | None:
        with self._lock:
            if self._is_closed:
                raise SandboxError("No sandbox can start on Ray, since this process is exiting.")
            if not ray.is_initialized():
                _connect()
            if (job := current_job()) != self._job:
                self._job, self._links, self._last_key = job, {}, {}
            nodes = [node for node in _live_nodes() if node not in tried]
            if not nodes:
                return None
            node = min(nodes, key=self._rank)
            if node not in self._links or self._links[node].ended_at:
                self._links[node] = NodeLink(node)
            self._last_key[node] = key = next(self._keys)
            self._links[node].keys.add(key)
            return self._links[node], key

    def close(self) -> None:
        self._is_closed = True
        for link in list(self._links.values()):
            link.end("the driver is exiting")

    def _rank(self, node: Node) -> tuple[bool, float, int]:
        link, turn = self._links.get(node), self._last_key.get(node, 0)
        if link and link.ended_at:
            return time.monotonic() - link.ended_at < _SUSPECT_SECONDS, 0, turn
        return False, len(link.keys) / node.cpus if link else 0, turn


_placement = _Placement()
atexit.register(_placement.close)  # registered after Ray's own shutdown, so it runs before it


def open_ray(limits: Limits, preload: tuple[str, ...], journal: str) -> Sandbox:
    tried: set[Node] = set()
    last_loss = ""
    while reserved := _placement.reserve(tried):
        link, key = reserved
        try:
            return RaySandbox(link, key, limits, preload, journal)
        except SandboxLost as loss:
            tried.add(link.node)
            last_loss = f"{loss} "
    raise SandboxError(
        f"{last_loss}The Ray cluster has no live node with a CPU to run code on. Add one with "
        "`ray start --address HOST:PORT`; an unfinished run can then be resumed."
    )


def _live_nodes() -> list[Node]:
    """A node with no CPU takes no work, as is usual for a head node."""
    try:
        listed = ray.nodes()  # type: ignore[no-untyped-call]
    except ray.exceptions.RayError as error:
        raise SandboxError(f"The Ray cluster does not answer: {error}. Check its head.") from None
    return [
        Node(node["NodeID"], node["NodeManagerHostname"], cpus)
        for node in listed
        if node["Alive"] and (cpus := node["Resources"].get("CPU"))
    ]


def _connect() -> None:
    address = os.environ.get("RAY_ADDRESS") or "auto"
    try:
        if address != "auto":
            _require_listener(address)
        with _keeping_sigterm(), _uploading_nothing():
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        if address == "auto" and "Could not find any running Ray" in str(error):
            raise SandboxError(f"No Ray cluster is running on this machine. {_REMEDY}") from None
        cause = str(error.__cause__ or error).strip().rstrip(".")
        raise SandboxError(
            f"Cannot join the Ray cluster at {address}: {cause}. {_REMEDY}"
        ) from None


def _require_listener(address: str) -> None:
    """Ray would try an address where nothing listens for minutes."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16) or "://" in host:
        raise ValueError("RAY_ADDRESS must be `auto` or the head's host:port")
    socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()


@contextlib.contextmanager
def _uploading_nothing() -> Iterator[None]:
    """Under `uv run`, Ray would copy the working folder to the cluster, with any secrets in it.

    It reads this switch from the environment when it is imported, and `init` has no such option.
    """
    switch = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
    was_on = getattr(ray_constants, switch, False)
    setattr(ray_constants, switch, was_on and switch in os.environ)
    try:
        yield
    finally:
        setattr(ray_constants, switch, was_on)


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray puts in a handler of its own, which would cut short a server's shutdown."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
