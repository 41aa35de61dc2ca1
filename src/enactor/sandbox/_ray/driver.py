"""The driver's side: a sandbox that lives on a node, and the connection to that node's actor."""

import contextlib
import functools
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from enactor._errors import EnactorError, SandboxError
from enactor._threads import result_of
from enactor.guest.wire.tables import for_libraries
from enactor.guest.wire.values import decode, readable_with
from enactor.sandbox._contract import Action, CallRequest, Limits, Outcome, SandboxLost
from enactor.sandbox._ray.messages import Mailbox, fields_of, unbatch, unpack_error, unpack_outcome

Answer = Future[tuple[bool, bytes]]  # whether it worked, and the encoded value or error
_POLL_SECONDS = 0.5  # seconds between looks at whether the link and Ray itself are still there
_START_SECONDS = 120.0


@dataclass(frozen=True)
class Node:
    id: str
    host: str
    cpus: float

    def __str__(self) -> str:
        return f"the Ray node {self.id[:8]} ({self.host})"


class NodeLink:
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
            if batch := self._outbox.take(_POLL_SECONDS):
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
                result.exception(_POLL_SECONDS)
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


def actor_class() -> type:
    """Ray sends a local class by value, so it runs even where Enactor is missing, and says so.

    It must therefore use no name of this module.
    """

    class EnactorHost:
        def greet(self, version: str) -> bytes:
            """What is wrong with this node's installation; nothing if all is well."""
            from importlib import import_module, metadata

            try:
                import_module("enactor")
                if (found := metadata.version("enactor")) != version:
                    return f"it has Enactor {found}".encode()
                self._host = import_module("enactor.sandbox._ray.host").Host()
            except ImportError as error:
                return f"it cannot import Enactor ({error})".encode()
            return b""

        def deliver(self, batch: bytes) -> None:
            self._host.deliver(batch)

        def collect(self) -> bytes:
            return bytes(self._host.collect())

    return EnactorHost


class RaySandbox:
    """The node keeps the action's clock and every limit, as the native backend does anywhere."""

    def __init__(
        self, link: NodeLink, key: int, limits: Limits, preload: tuple[str, ...], journal: str
    ) -> None:
        self._link, self._key = link, key
        self._tools_sent: Mapping[str, str] | None = None
        self._numbers: dict[CallRequest, int] = {}  # of the unanswered requests
        self._events: deque[CallRequest | Outcome] = deque()
        self._listening: Answer | None = None  # outlasts a Ctrl-C, so that no event is missed
        self._cancelled = self._closed = False
        native = self._ask("open", fields_of(limits), list(preload), journal)
        self.config = native | {"backend": "ray", "node": link.node.id, "host": link.node.host}

    def start(self, action: Action) -> int | None:
        self._cancelled = False
        self._numbers.clear()
        tools = None if action.tools is self._tools_sent else dict(action.tools)
        assign = for_libraries(dict(action.assign), self.config["tables"])
        fields = fields_of(action) | {"tools": tools, "assign": assign}
        restored_to: int | None = self._ask("start", fields)
        self._tools_sent = action.tools
        if self._cancelled:  # meanwhile, so it may have reached the node before the action did
            self.cancel()
        return restored_to

    def next_event(self, timeout: float | None = None) -> CallRequest | Outcome | None:
        while self._events or self._listen(timeout):
            event = self._events.popleft()
            # A request that crossed the cancellation on its way must not run.
            if isinstance(event, Outcome) or not self._cancelled:
                return event
        return None

    def reply(self, request: CallRequest, *, ok: bool, body: bytes) -> None:
        if (number := self._numbers.pop(request, None)) is not None:
            body = readable_with(body, self.config["tables"])  # the node may be unable to
            self._link.tell(self._key, "reply", number, ok, body)

    def descriptor(self) -> int | None:
        return None

    def discount(self, seconds: float) -> None:
        pass

    def suspend(self) -> bool:
        return not (self._events or self._listening) and bool(self._ask("suspend"))

    def take_tape(self) -> bytes:
        return bytes(self._ask("tape"))

    def extend_tape(self, tape: bytes) -> None:
        self._link.tell(self._key, "extend", tape)

    def output(self) -> tuple[str, str]:
        stdout, stderr = self._value_of(self._send("output"))
        return stdout, stderr

    def cancel(self) -> None:
        self._cancelled = True
        self._link.tell(self._key, "cancel")

    def close(self) -> None:
        if not self._closed:
            with contextlib.suppress(EnactorError):  # a lost node has nothing left to end
                self._ask("close")
            self._let_go()

    def _listen(self, timeout: float | None) -> bool:
        self._listening = self._listening or self._send("events", timeout)
        events, self._listening = self._value_of(self._listening), None
        for number, fields in events:
            if number is None:
                self._events.append(unpack_outcome(fields))
            else:
                self._numbers[request := CallRequest(**fields)] = number
                self._events.append(request)
        return bool(events)

    def _ask(self, verb: str, *arguments: object) -> Any:
        try:
            return self._value_of(self._send(verb, *arguments))
        except BaseException:  # even after a Ctrl-C, nobody knows what state it is in
            self._link.tell(self._key, "close")
            self._let_go()
            raise

    def _send(self, verb: str, *arguments: object) -> Answer:
        if self._closed:
            raise SandboxLost(f"The sandbox on {self._link.node} was given up.")
        return self._link.ask(self._key, verb, *arguments)

    def _value_of(self, answer: Answer) -> Any:
        ok, body = result_of(answer)
        try:
            value = decode(body)
        except (ValueError, LookupError) as error:  # such as a time zone that only the node has
            raise SandboxError(f"Cannot read what {self._link.node} sent: {error}.") from None
        if not ok:
            raise unpack_error(str(self._link.node), *value)
        return value

    def _let_go(self) -> None:
        self._closed = True
        self._link.keys.discard(self._key)
