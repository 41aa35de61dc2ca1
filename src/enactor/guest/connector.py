"""Egress without a network namespace: what code takes for a TCP socket is half of a Unix pair.

The other half goes to the host's proxy. So code never holds a socket of the host's network, and
the proxy has no port or name at which another process could find it. A pair cannot be connected
anywhere else, and the kernel never sees the code's `connect`: the address decides only the answer.
"""

import errno
import os
import resource
import select
import socket
import struct
from collections import deque
from collections.abc import Sequence

from .broker import Answer
from .caller import Caller, as_int
from .confine.namespaces import PROXY
from .confine.syscalls import NUMBER
from .wire import control

_ADDRESS = struct.pack("H", socket.AF_INET) + PROXY[1].to_bytes(2) + socket.inet_aton(PROXY[0])
_ADDRESS_SIZE = 16  # with its padding
_LENGTH = struct.Struct("i")
_REMEMBERED = 8192
_OWN_DESCRIPTORS = 128  # kept free for the supervisor's other work


class Connector:
    def __init__(self) -> None:
        self._to_host, self.hosts_end = control.pair()
        self._to_host.setblocking(False)
        # The least there is: descriptors in flight count against all of a user's processes.
        self._to_host.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 0)
        self.news = select.epoll()  # readable when there is something to `forward`
        self.news.register(self._to_host, select.EPOLLOUT | select.EPOLLET)
        self._silent: set[int] = set()  # the proxy's halves, until code writes to its own
        self._backlog: deque[int] = deque()  # and from then until the proxy has room
        self._made: deque[tuple[int, int]] = deque(maxlen=_REMEMBERED)  # the code's halves
        self._most = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _OWN_DESCRIPTORS
        self.calls = {
            NUMBER["socket"]: self._make,
            NUMBER["connect"]: self._connect,
            NUMBER["getsockname"]: self._name,
            NUMBER["getpeername"]: self._name,
        }

    def perform(self, pid: int, call: int, arguments: Sequence[int]) -> Answer:
        with Caller(pid) as caller:
            try:
                return self.calls[call](caller, *arguments[:3])
            except OSError as error:
                return Answer(error=error.errno or errno.EIO)
            except (OverflowError, struct.error):
                return Answer(error=errno.EFAULT)

    def forward(self) -> None:
        """Give the proxy the connections on which a request has begun."""
        for fd, events in self.news.poll(0):
            if fd in self._silent:
                self._silent.remove(fd)
                self.news.unregister(fd)
                if events & select.EPOLLHUP:
                    os.close(fd)
                else:
                    self._backlog.append(fd)
        while self._backlog:
            try:
                control.send(self._to_host, "connection", [self._backlog[0]])
            except BlockingIOError:
                return
            except OSError:
                pass  # the client sees its connection close
            os.close(self._backlog.popleft())

    def hang_up(self) -> None:
        """The code was killed, so nothing that it had begun to ask may go ahead."""
        for fd in self._silent:
            self.news.unregister(fd)
        for fd in (*self._silent, *self._backlog):
            os.close(fd)
        self._silent.clear()
        self._backlog.clear()

    def _make(self, caller: Caller, family: int, kind: int, protocol: int) -> Answer:
        """The filter has refused all but IPv4's TCP."""
        self.forward()
        if len(self._silent) + len(self._backlog) >= self._most:
            return Answer(error=errno.EMFILE)
        ours, theirs = (end.detach() for end in socket.socketpair())
        self.news.register(ours, select.EPOLLIN)
        self._silent.add(ours)
        self._made.appendleft(_identity(theirs))
        os.set_blocking(theirs, not kind & socket.SOCK_NONBLOCK)
        return Answer(fd=theirs, closes_on_exec=bool(kind & socket.SOCK_CLOEXEC))

    def _connect(self, caller: Caller, fd: int, address: int, size: int) -> Answer:
        is_whole = self._is_ours(caller, fd) and as_int(size) >= _ADDRESS_SIZE
        is_for_proxy = is_whole and caller.read(address, len(_ADDRESS)) == _ADDRESS
        return Answer(error=0 if is_for_proxy else errno.EACCES)

    def _name(self, caller: Caller, fd: int, address: int, length: int) -> Answer:
        """Programs expect an IP address at both ends. The true answer would be harmless too."""
        if not self._is_ours(caller, fd):
            return Answer(lets_through=True)
        (room,) = _LENGTH.unpack(caller.read(length, _LENGTH.size))
        if room < 0:
            return Answer(error=errno.EINVAL)
        caller.write(address, _ADDRESS.ljust(_ADDRESS_SIZE, b"\0")[:room])
        caller.write(length, _LENGTH.pack(_ADDRESS_SIZE))
        return Answer()

    def _is_ours(self, caller: Caller, fd: int) -> bool:
        try:
            return _identity(caller.descriptor(as_int(fd))) in self._made
        except OSError:
            return False


def _identity(fd: int) -> tuple[int, int]:
    status = os.fstat(fd)
    return status.st_dev, status.st_ino
