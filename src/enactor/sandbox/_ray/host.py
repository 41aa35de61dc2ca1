"""A node's side: it holds one driver's sandboxes there, and does with each as it is told."""

import contextlib
import itertools
import os
import queue
import threading
from collections.abc import Callable, Mapping
from typing import Any

from enactor._errors import SandboxError
from enactor.guest.wire.values import encode
from enactor.sandbox._contract import Action, CallRequest, Limits, Sandbox
from enactor.sandbox._native.fork_server import open_native, shared_server
from enactor.sandbox._ray.messages import Mailbox, fields_of, pack_error, pack_outcome, unbatch

_POLL_SECONDS = 30.0
_MOST_EVENTS = 256  # in one answer


class Host:
    """`deliver` never blocks, so no sandbox holds up another."""

    def __init__(self) -> None:
        self._answers = Mailbox()
        self._sandboxes: dict[int, _HostedSandbox] = {}

    def deliver(self, batch: bytes) -> None:
        for key, ticket, verb, arguments in unbatch(batch):
            if verb == "open":
                self._sandboxes[key] = _HostedSandbox(self._answers)
            hosted = self._sandboxes.get(key)
            if verb == "output":  # at once: the sandbox's own thread may be waiting for an event
                self._answers.put(ticket, True, encode(hosted.output() if hosted else ("", "")))
            elif hosted:
                hosted.take(ticket, verb, arguments)
            if verb == "close":
                self._sandboxes.pop(key, None)

    def collect(self) -> bytes:
        return self._answers.take(_POLL_SECONDS)


class _HostedSandbox:
    """One sandbox, and the one thread that drives it."""

    _sandbox: Sandbox

    def __init__(self, answers: Mailbox) -> None:
        self._answers = answers
        self._orders: queue.SimpleQueue[tuple[int, str, list[Any]]] = queue.SimpleQueue()
        self._requests: dict[int, CallRequest] = {}
        self._numbers = itertools.count()
        self._tools: Mapping[str, str] = {}
        self._is_open = False

    def take(self, ticket: int, verb: str, arguments: list[Any]) -> None:
        if verb == "reply":
            number, ok, body = arguments
            if request := self._requests.pop(number, None):
                self._sandbox.reply(request, ok=ok, body=body)
            return
        if verb == "extend":
            self._sandbox.extend_tape(*arguments)
            return
        if verb in ("cancel", "close") and self._is_open:
            self._sandbox.cancel()
        if verb != "cancel":
            self._orders.put((ticket, verb, arguments))
        if verb == "open":
            try:
                threading.Thread(target=self._serve, name="enactor-tenant", daemon=True).start()
            except RuntimeError as error:
                refusal = SandboxError(f"Cannot start a sandbox: {error}. Close some sessions.")
                self._answers.put(ticket, False, encode(pack_error(refusal)))

    def output(self) -> tuple[str, str]:
        return self._sandbox.output()

    def _serve(self) -> None:
        verbs: dict[str, Callable[..., object]] = {
            "open": self._open,
            "start": self._start,
            "events": self._events,
            "suspend": lambda: self._sandbox.suspend(),
            "tape": lambda: self._sandbox.take_tape(),
            "close": self._close,
        }
        verb = None
        while verb != "close":
            ticket, verb, arguments = self._orders.get()
            try:
                self._answers.put(ticket, True, encode(verbs[verb](*arguments)))
            except Exception as error:  # the driver is waiting, whatever went wrong
                self._answers.put(ticket, False, encode(pack_error(error)))
                if verb == "open":
                    return

    def _open(self, limits: dict[str, Any], modules: list[str], journal: str) -> dict[str, Any]:
        preload = tuple(modules)
        # The node may be the driver's machine, or share its disks.
        shared_server(preload).refuse_if_readable("journal", journal)
        if token := os.environ.get("RAY_AUTH_TOKEN_PATH"):
            shared_server(preload).refuse_if_readable("Ray token", os.path.realpath(token))
        self._sandbox = open_native(Limits(**limits), preload)
        self._is_open = True
        return dict(self._sandbox.config)

    def _start(self, action: dict[str, Any]) -> int | None:
        self._requests.clear()
        if (tools := action.pop("tools")) is not None:
            self._tools = tools
        return self._sandbox.start(Action(**action, tools=self._tools))

    def _events(self, timeout: float | None) -> list[tuple[int | None, dict[str, Any]]]:
        """The next event, with those right behind it: a request has a number, an outcome none."""
        events: list[tuple[int | None, dict[str, Any]]] = []
        while len(events) < _MOST_EVENTS:
            event = self._sandbox.next_event(0 if events else timeout)
            if not isinstance(event, CallRequest):
                return [*events, (None, pack_outcome(event))] if event else events
            self._requests[number := next(self._numbers)] = event
            events.append((number, fields_of(event)))
        return events

    def _close(self) -> None:
        self._is_open = False
        with contextlib.suppress(OSError):
            self._sandbox.close()
