"""The driver's handle on a sandbox that lives on a node."""

import contextlib
from collections import deque
from collections.abc import Mapping
from typing import Any

from enactor._errors import EnactorError, SandboxError
from enactor._waiting import result_of
from enactor.guest.wire.values import decode
from enactor.sandbox._contract import Action, CallRequest, Outcome, SandboxLost
from enactor.sandbox._limits import Limits
from enactor.sandbox._ray.link import Answer, Link
from enactor.sandbox._ray.messages import fields_of, unpack_error, unpack_outcome


class RaySandbox:
    """The node keeps the action's clock and every limit, as the native backend does anywhere."""

    def __init__(
        self, link: Link, key: int, limits: Limits, preload: tuple[str, ...], journal: str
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
        restored_to: int | None = self._ask("start", fields_of(action) | {"tools": tools})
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
            self._link.tell(self._key, "reply", number, ok, body)

    def suspend(self) -> bool:
        return not (self._events or self._listening) and bool(self._ask("suspend"))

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
