"""The driver's line to its host actor on one node, shared by all its sandboxes there."""

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from enactor._errors import SandboxError
from enactor.sandbox._contract import SandboxLost
from enactor.sandbox._ray.actor import actor_class
from enactor.sandbox._ray.messages import Mailbox, unbatch

Answer = Future[tuple[bool, bytes]]  # whether it worked, and the encoded value or error
_GLANCE = 0.5  # seconds between looks at whether the link and Ray itself are still there
_START_SECONDS = 120.0


@dataclass(frozen=True)
class Node:
    id: str
    host: str
    cpus: float

    def __str__(self) -> str:
        return f"the Ray node {self.id[:8]} ({self.host})"


class Link:
    """Invariant: messages arrive in order and once, or the link ends and fails every answer.

    The actor belongs to the driver, so Ray ends it, and with it every sandbox, if the driver dies.
    """

    def __init__(self, node: Node) -> None:
        self.node = node
        self.keys: set[int] = set()  # of its open sandboxes
        self.ended_at: float | None = None
        self._failure: Callable[[], SandboxError] | None = None
        self._job = current_job()
        self._outbox = Mailbox()
        self._answers: dict[int, Answer] = {}
        self._tickets = itertools.count(1)
        self._lock = threading.RLock()
        self._actor = _remote_class().options(scheduling_strategy=_pinned_to(node)).remote()
        self._in_thread(self._send)

    def tell(self, key: int, verb: str, *arguments: object) -> None:
        if self._failure is None:
            self._outbox.put(key, 0, verb, list(arguments))

    def ask(self, key: int, verb: str, *arguments: object) -> Answer:
        answer: Answer = Future()
        with self._lock:
            if self._failure:
                answer.set_exception(self._failure())
                return answer
            self._answers[ticket := next(self._tickets)] = answer
        self._outbox.put(key, ticket, verb, list(arguments))
        return answer

    def end(self, cause: str) -> None:
        self._fail(SandboxLost, f"Lost {self.node}: {cause}.")

    def _fail(self, kind: type[SandboxError], text: str) -> None:
        with self._lock:
            if self._failure:
                return
            self._failure, self.ended_at = functools.partial(kind, text), time.monotonic()
            answers, self._answers = self._answers, {}
        with contextlib.suppress(Exception):  # it may be alive but out of reach
            if current_job() == self._job:
                ray.kill(self._actor)
        for answer in answers.values():
            answer.set_exception(kind(text))

    def _in_thread(self, loop: Callable[[], None]) -> None:
        def run() -> None:
            try:
                loop()
            except SandboxLost as error:
                self.end(str(error))
            except Exception as error:  # whatever it was, sessions must not wait for ever
                self.end(f"Ray reported {type(error).__name__}")

        threading.Thread(target=run, name="enactor-ray", daemon=True).start()

    def _send(self) -> None:
        version = metadata.version("enactor")
        if fault := self._call("greet", version, give_up=time.monotonic() + _START_SECONDS):
            return self._fail(
                SandboxError,
                f"Cannot run code on {self.node}: {fault.decode()}. Install Enactor {version}, "
                "as on the driver, in the Python that runs Ray there.",
            )
        self._in_thread(self._receive)
        while self._failure is None:
            if batch := self._outbox.take(_GLANCE):
                self._call("deliver", batch)
        return None

    def _receive(self) -> None:
        while True:
            for ticket, ok, body in unbatch(self._call("collect")):
                with self._lock:
                    answer = self._answers.pop(ticket, None)
                if answer:
                    answer.set_result((ok, body))

    def _call(self, method: str, *arguments: object, give_up: float | None = None) -> Any:
        """Not by `ray.get`, which after a `ray.shutdown()` would start a cluster of its own."""
        self._check()
        reference = getattr(self._actor, method).remote(*arguments)
        result = reference.future()
        while True:
            with contextlib.suppress(TimeoutError):
                result.exception(_GLANCE)
            if result.done():
                return result.result()
            self._check()
            if give_up and time.monotonic() > give_up:
                raise SandboxLost(f"it started no worker in {_START_SECONDS:g} seconds")

    def _check(self) -> None:
        if self._failure or current_job() != self._job:
            raise SandboxLost("Ray was shut down")


def current_job() -> tuple[str, str] | None:
    """What tells one `ray.init()` from the next."""
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


@functools.cache
def _remote_class() -> Any:
    # It reserves no CPU, since its sandboxes mostly wait. One thread delivers, and one collects.
    options: dict[str, Any] = {"num_cpus": 0, "max_concurrency": 2, "enable_task_events": False}
    return ray.remote(**options)(actor_class())


def _pinned_to(node: Node) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node.id, soft=False)
