"""Accepts on a listener inside the sandbox's network, and queues each request as a call."""

import contextlib
import select
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from enactor.guest.wire.values import decode
from enactor.sandbox._contract import CallRequest
from enactor.sandbox._proxy.client import Client
from enactor.workspace import Rules

_MAX_CLIENTS = 32  # each has a thread; further ones wait in the listener's backlog
_BEAT = 0.5  # seconds between signs of life
_BEATS_AT_REST = 6  # frozen code needs only one unread, and may stay frozen for days


@dataclass
class _Waiter:
    peer: socket.socket
    answered: threading.Event = field(default_factory=threading.Event)
    body: bytes | None = None


class Bridge:
    def __init__(
        self,
        listener: int,
        egress: Iterable[str],
        wake: Callable[[], None],
        is_frozen: Callable[[], bool],
    ) -> None:
        self._listener = socket.socket(fileno=listener)
        self._listener.set_inheritable(False)
        self._listener.setblocking(True)
        self._rules, self._wake, self._is_frozen = Rules(egress), wake, is_frozen
        self._changed = threading.Condition()  # guards all below
        self._peers: set[socket.socket] = set()
        self._waiters: dict[CallRequest, _Waiter] = {}
        self._queue: deque[CallRequest] = deque()
        self._is_closed = False
        _start(self._accept)

    def take(self) -> CallRequest | None:
        """The next request that somebody still waits for."""
        with self._changed:
            while self._queue:
                waiter = self._waiters.get(request := self._queue.popleft())
                if waiter and not _has_left(waiter.peer):
                    return request
                self.reply(request, None)
        return None

    def reply(self, request: CallRequest, body: bytes | None) -> None:
        with self._changed:
            if waiter := self._waiters.pop(request, None):
                waiter.body = body
                waiter.answered.set()

    def hang_up(self) -> None:
        """The code was killed, so nothing that it had begun to ask may go ahead."""
        with self._changed:
            for peer in self._peers:
                with contextlib.suppress(OSError):
                    peer.shutdown(socket.SHUT_RDWR)
            for request in list(self._waiters):
                self.reply(request, None)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self.hang_up()
            self._changed.notify()
            with contextlib.suppress(OSError):
                self._listener.shutdown(socket.SHUT_RDWR)  # ends a waiting `accept`

    def _accept(self) -> None:
        with self._listener:
            while not self._is_closed:
                try:
                    self._admit(self._listener.accept()[0])
                except OSError:  # closed, or out of descriptors for now
                    with self._changed:
                        self._changed.wait_for(lambda: self._is_closed, _BEAT)

    def _admit(self, peer: socket.socket) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or len(self._peers) < _MAX_CLIENTS)
            if self._is_closed:
                peer.close()
            else:
                self._peers.add(peer)
                _start(partial(self._serve, peer))

    def _serve(self, peer: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError):
                peer.setblocking(True)
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # A duplicate, since TLS takes over the socket that it is given.
                Client(peer.dup(), self._rules, partial(self._ask, peer)).serve()
        finally:
            with self._changed:
                self._peers.remove(peer)
                peer.close()
                self._changed.notify()

    def _ask(self, peer: socket.socket, request: CallRequest, beat: Callable[[], None]) -> Any:
        with self._changed:
            if self._is_closed:
                raise ConnectionAbortedError
            waiter = self._waiters[request] = _Waiter(peer)
            self._queue.append(request)
        self._wake()
        unheard = 0
        while not waiter.answered.wait(_BEAT):
            unheard = unheard + 1 if self._is_frozen() else 0
            if unheard <= _BEATS_AT_REST:
                # Even if it has left, it keeps its place, which bounds the calls in flight.
                with contextlib.suppress(OSError):
                    beat()
        if waiter.body is None:
            raise ConnectionAbortedError
        return decode(waiter.body)


def _has_left(peer: socket.socket) -> bool:
    poller = select.poll()
    poller.register(peer, select.POLLRDHUP)
    return bool(poller.poll(0))


def _start(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="enactor-egress", daemon=True).start()
