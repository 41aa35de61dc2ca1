"""Holding back a system call on a stand-in until the host has filled that with the real file.

The supervisor goes on with its other work meanwhile.
"""

import os
import socket
from collections.abc import Iterator

from .file_guard import Guarded
from .wire.stand_ins import MAX_ANSWER_BYTES, QUESTION, address_beside, may_stand_in, question_about


class Unfilled(Exception):
    """Its argument is the question that the call waits on."""


def connect(copy: str) -> int:
    """Call before the supervisor is shut in."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as host, address_beside(copy) as to:
        host.connect(to)
        host.setblocking(False)
        return host.detach()


class Filling:
    def __init__(self, host: int | None) -> None:
        """`host` is None where code works in the user's own folder."""
        self.host = host
        self.waiting: dict[bytes, list[bytes]] = {}  # the kernel's requests, by question
        self._answer = b""  # only while its calls are made: an inode's number may be used again

    def require(self, status: os.stat_result) -> None:
        """Raises `Unfilled` if the call must wait, and `Guarded` if the file cannot be had."""
        if self.host is None or not may_stand_in(status):
            return
        if self._answer.startswith(question := question_about(status)):
            if reason := self._answer[QUESTION.size :]:
                raise Guarded(reason.decode(errors="replace"))
            return
        if question not in self.waiting:
            os.write(self.host, question)
        raise Unfilled(question)

    def released(self) -> Iterator[bytes]:
        """Read one answer, and give the requests that waited for it. Raises `EOFError`."""
        assert self.host is not None
        try:
            self._answer = os.read(self.host, MAX_ANSWER_BYTES)
        except ConnectionError:
            self._answer = b""
        if not self._answer:
            raise EOFError
        try:
            yield from self.waiting.pop(self._answer[: QUESTION.size], ())
        finally:
            self._answer = b""
