"""The connections of code to the proxy, carried through a tunnel.

Each sends one piece and waits until the far end has passed it on. So one that nobody reads holds
up no other, and what is held is bounded by their number.
"""

import select
import socket
from collections.abc import Callable
from dataclasses import dataclass

from .values import Malformed

MAX_CONNECTIONS = 32  # further ones wait in the listener's backlog
_OPEN, _DATA, _TAKEN, _CLOSE = b"o", b"d", b"t", b"c"  # the first byte of each message


@dataclass
class _Connection:
    end: socket.socket
    unwritten: bytes = b""
    may_send: bool = True


class Connections:
    """Never blocks. They begin at a `listener` on one side, and go to `arrive` on the other."""

    def __init__(self, send: Callable[[int, bytes], None], max_message: int) -> None:
        self.listener: socket.socket | None = None
        self.arrive: Callable[[socket.socket], None] | None = None
        self._send, self._piece = send, max_message - len(_DATA)
        self._open: dict[int, _Connection] = {}
        self._count = 0

    def wanted(self) -> dict[int, int]:
        """The events to wait for, by descriptor."""
        wanted = {
            each.end.fileno(): select.POLLIN * each.may_send | select.POLLOUT * bool(each.unwritten)
            for each in self._open.values()
            if each.may_send or each.unwritten
        }
        if self.listener and len(self._open) < MAX_CONNECTIONS:
            wanted[self.listener.fileno()] = select.POLLIN
        return wanted

    def move(self, readable: set[int]) -> None:
        for number, connection in list(self._open.items()):
            if connection.unwritten:
                self._write(number, connection)
            if connection.may_send and connection.end.fileno() in readable:
                self._read(number, connection)
        if self.listener and self.listener.fileno() in readable and (end := self._accept()):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._count = (self._count + 1) % 2**32
            self._add(self._count, end)
            self._send(self._count, _OPEN)

    def receive(self, number: int, message: bytes) -> None:
        kind, connection = message[:1], self._open.get(number)
        if kind == _OPEN and self.arrive and not connection and len(self._open) < MAX_CONNECTIONS:
            ours, theirs = socket.socketpair()
            self._add(number, ours)
            self.arrive(theirs)
        elif kind not in (_DATA, _TAKEN, _CLOSE):
            raise Malformed("a connection out of turn")
        elif connection is None:  # both ends closed it at once
            return
        elif kind == _TAKEN:
            connection.may_send = True
        elif kind == _CLOSE:
            self._open.pop(number).end.close()
        elif connection.unwritten:
            raise Malformed("more data than a connection allows")
        else:
            connection.unwritten = message[1:]
            self._write(number, connection)

    def drop_all(self) -> None:
        """Without a word to the far end, which does the same."""
        while self._open:
            self._open.popitem()[1].end.close()
        while end := self._accept():
            end.close()

    def _accept(self) -> socket.socket | None:
        try:
            return self.listener.accept()[0] if self.listener else None
        except OSError:
            return None

    def _add(self, number: int, end: socket.socket) -> None:
        end.setblocking(False)
        self._open[number] = _Connection(end)

    def _read(self, number: int, connection: _Connection) -> None:
        try:
            data = connection.end.recv(self._piece)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        connection.may_send = False
        if not data:
            self._open.pop(number).end.close()
        self._send(number, _DATA + data if data else _CLOSE)

    def _write(self, number: int, connection: _Connection) -> None:
        try:
            connection.unwritten = connection.unwritten[connection.end.send(connection.unwritten) :]
        except BlockingIOError:
            return
        except OSError:  # its reader has left, which reading will report
            connection.unwritten = b""
        if not connection.unwritten:
            self._send(number, _TAKEN)
