"""Several streams over one pair of pipes, and the relay at each end that carries descriptors.

The tunnel is a pure state machine, with bounded buffers. Each side may have a window of packets
that the other has not yet released. So a stream that nobody reads stops its sender and not the
pipe, and an order to kill always gets through.
"""

import os
import select
import socket
import struct
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from .connections import Connections
from .values import Malformed

MAX_DATA = 64 * 1024
WINDOW = 512 * 1024
MAX_HELD = 16 * WINDOW  # the rest is for what cannot wait: orders, and the output ahead of them

_HEADER = struct.Struct("<IBI")  # length of the data, stream, number
_OVERHEAD = 128  # about what it takes to hold an empty packet
_CREDIT = 0  # in place of a stream; its number is the cost of the packets that were released

_READS_TO_EMPTY_A_PIPE = 16  # all that it can hold, but not for ever if a child still writes


class Stream(IntEnum):
    CONTROL = 1  # one whole message in each packet
    PACE = 2
    CHANNEL = 3  # no data means that it was closed
    STDOUT = 4
    STDERR = 5
    PROXY = 6  # a message about the connection whose number is in `epoch`


class Packet(NamedTuple):
    stream: Stream
    data: bytes
    epoch: int = 0  # which channel it belongs to: each rollback begins a new one

    @property
    def cost(self) -> int:
        """Its share of the window. A message's is fixed, so that a relay may rewrite it."""
        return MAX_DATA if self.stream is Stream.CONTROL else len(self.data) + _OVERHEAD


class Tunnel:
    """One end. Its owner writes `outbox` to the other end, and deletes what was written.

    Invariant: whatever the other end does, neither `outbox` nor the unreleased packets pass
    `MAX_HELD` without `Malformed` being raised, after which the tunnel is beyond repair.
    """

    def __init__(self) -> None:
        self.outbox = bytearray()
        self._inbox = bytearray()
        self._lent = 0  # sent, and not yet credited
        self._held = 0  # received, and not yet released
        self._owed = 0  # released, and not yet credited

    @property
    def has_room(self) -> bool:
        return max(self._lent, len(self.outbox)) < WINDOW

    def send(self, packet: Packet) -> None:
        self._lent += packet.cost
        self._put(packet.stream, packet.epoch, packet.data)

    def feed(self, data: bytes) -> list[Packet]:
        """The packets that `data` completes. Release each when it is delivered or dropped."""
        inbox = self._inbox
        inbox += data
        packets = []
        while len(inbox) >= _HEADER.size:
            length, stream, number = _HEADER.unpack_from(inbox)
            if stream > Stream.PROXY or length > MAX_DATA:
                raise Malformed("bytes that are no packet")
            if len(inbox) < (end := _HEADER.size + length):
                break
            if stream == _CREDIT:
                self._take_credit(number)
            else:
                packets.append(Packet(Stream(stream), bytes(inbox[_HEADER.size : end]), number))
                self._held += packets[-1].cost
            del inbox[:end]
        if self._held > MAX_HELD:
            raise Malformed("more data than the window allows")
        return packets

    def release(self, packet: Packet) -> None:
        self._held -= packet.cost
        self._owed += packet.cost
        if self._owed >= WINDOW // 4:
            self._put(_CREDIT, self._owed, b"")
            self._owed = 0

    def _take_credit(self, cost: int) -> None:
        if cost > self._lent:
            raise Malformed("credit for data that was never sent")
        self._lent -= cost

    def _put(self, stream: int, number: int, data: bytes) -> None:
        if len(self.outbox) > MAX_HELD:
            raise Malformed("a peer that does not read")
        self.outbox += _HEADER.pack(len(data), stream, number) + data


class TunnelRelay(ABC):
    """Never blocks but in `poll`. It owns the channel; the other descriptors are its caller's.

    Invariants: what was written to a source before some bytes of the channel, or before a control
    message, is sent before them; and packets in the backlog are delivered in order. So an action's
    output arrives before its end does.
    """

    def __init__(
        self,
        *,
        inlet: int,
        outlet: int,
        control: socket.socket,
        channel: int,
        sources: Mapping[Stream, int],
        sinks: Mapping[Stream, int],
    ) -> None:
        self._tunnel = Tunnel()
        self._inlet, self._outlet, self._control = inlet, outlet, control
        self._sources = dict(sources)
        self._sinks = {**sinks, Stream.CONTROL: control.fileno(), Stream.CHANNEL: channel}
        self._connections = Connections(self._send_about, MAX_DATA)
        self._backlog: deque[Packet] = deque()
        self._delivered = 0  # bytes of the first packet in the backlog
        self._epoch = 0
        self._channel_has_ended = False
        self._retired_channel: int | None = None
        for fd in (inlet, outlet, *self._sources.values(), *self._sinks.values()):
            os.set_blocking(fd, False)

    def run(self) -> None:
        """Until either side hangs up. Raises `Malformed` if the far one breaks the protocol."""
        try:
            while True:
                self._step(self._wait())
        except (EOFError, ConnectionError):
            self._deliver(or_drop=True)
        finally:
            self._connections.drop_all()
            self._retire_channel()
            assert self._retired_channel is not None
            os.close(self._retired_channel)

    @abstractmethod
    def _forward_message(self) -> None:
        """Read the near control socket and send what it says. Raise EOFError to hang up."""

    @abstractmethod
    def _accept(self, packet: Packet) -> None:
        """Pass a packet from the far side to `_queue` or `_expedite`, or release it."""

    def _send_about(self, connection: int, message: bytes) -> None:
        self._tunnel.send(Packet(Stream.PROXY, message, connection))

    def _queue(self, packet: Packet) -> None:
        if packet.stream not in self._sinks and packet.stream is not Stream.PROXY:
            raise Malformed(f"a packet for {packet.stream.name}, which flows the other way")
        self._backlog.append(packet)

    def _expedite(self, packet: Packet) -> None:
        """Deliver a small packet now, ahead of any that are stuck."""
        self._deliver()
        os.write(self._sinks[packet.stream], packet.data)
        self._tunnel.release(packet)

    def _replace_channel(self, channel: int) -> None:
        """Whatever is still on its way to the old one, from either side, will be dropped."""
        os.set_blocking(channel, False)
        self._retire_channel()
        self._sinks[Stream.CHANNEL] = channel
        self._epoch += 1
        self._channel_has_ended = False

    def _retire_channel(self) -> None:
        """It stays open a while: a worker that saw it close would exit before it is killed."""
        if self._retired_channel is not None:
            os.close(self._retired_channel)
        self._retired_channel = self._sinks.pop(Stream.CHANNEL)

    def _wait(self) -> set[int]:
        """The descriptors that may be read."""
        has_room = self._tunnel.has_room
        wanted = {self._inlet: select.POLLIN, self._control.fileno(): select.POLLIN}
        wanted |= self._connections.wanted()
        for stream, fd in self._sources.items():
            if has_room or stream is Stream.PACE:
                wanted[fd] = select.POLLIN
        if has_room and not self._channel_has_ended:
            wanted[self._sinks[Stream.CHANNEL]] = select.POLLIN
        if self._tunnel.outbox:
            wanted[self._outlet] = select.POLLOUT
        if self._backlog:
            stuck = self._sinks[self._backlog[0].stream]
            wanted[stuck] = wanted.get(stuck, 0) | select.POLLOUT
        poller = select.poll()
        for fd, events in wanted.items():
            poller.register(fd, events)
        return {fd for fd, events in poller.poll() if events & ~select.POLLOUT}

    def _step(self, readable: set[int]) -> None:
        has_message = self._control.fileno() in readable
        has_request = not readable.isdisjoint(self._connections.wanted())
        if has_message or has_request or self._sinks[Stream.CHANNEL] in readable:
            self._forward_channel()
        elif not readable.isdisjoint(self._sources.values()):
            self._forward_sources(reads=1)
        self._connections.move(readable)
        if has_message:
            self._forward_message()
        if self._inlet in readable:
            if (data := _read(self._inlet)) == b"":
                raise EOFError
            for packet in self._tunnel.feed(data or b""):
                self._accept(packet)
        self._deliver()
        if outbox := self._tunnel.outbox:
            del outbox[: _write(self._outlet, outbox)]

    def _forward_channel(self) -> None:
        may_read = self._tunnel.has_room and not self._channel_has_ended
        data = _read(self._sinks[Stream.CHANNEL]) if may_read else None
        self._forward_sources(reads=_READS_TO_EMPTY_A_PIPE)
        if data is not None:
            self._channel_has_ended = not data
            self._tunnel.send(Packet(Stream.CHANNEL, data, self._epoch))

    def _forward_sources(self, reads: int) -> None:
        for stream, fd in list(self._sources.items()):
            for _ in range(reads):
                if (data := _read(fd)) == b"":
                    del self._sources[stream]
                if not data:
                    break
                self._tunnel.send(Packet(stream, data))

    def _deliver(self, *, or_drop: bool = False) -> None:
        while self._backlog and (self._try_to_deliver(self._backlog[0]) or or_drop):
            self._tunnel.release(self._backlog.popleft())
            self._delivered = 0

    def _try_to_deliver(self, packet: Packet) -> bool:
        """False if some of it has to wait."""
        if packet.stream is Stream.PROXY:
            self._connections.receive(packet.epoch, packet.data)
            return True
        sink = self._sinks[packet.stream]
        if packet.stream is Stream.CHANNEL and packet.epoch != self._epoch:
            return True
        try:
            if packet.data:
                self._delivered += _write(sink, packet.data[self._delivered :])
            elif packet.stream is Stream.CHANNEL:
                with socket.socket(fileno=os.dup(sink)) as channel:
                    channel.shutdown(socket.SHUT_WR)
        except OSError:  # its reader is gone, which the control socket will report
            return True
        return self._delivered == len(packet.data)


def _read(fd: int) -> bytes | None:
    """None if there is nothing yet, and no bytes at the end."""
    try:
        return os.read(fd, MAX_DATA)
    except BlockingIOError:
        return None
    except ConnectionError:
        return b""


def _write(fd: int, data: bytes | bytearray) -> int:
    try:
        return os.write(fd, data)
    except BlockingIOError:
        return 0
