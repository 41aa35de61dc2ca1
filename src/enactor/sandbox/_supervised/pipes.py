"""The descriptors that connect the host to one supervisor."""

import contextlib
import io
import os
import resource
import socket
from typing import Any

from enactor.guest.wire import control

_ANSWER_SECONDS = 30.0  # seconds that a supervisor gets to answer, on however loaded a machine


class Pipes:
    """The host's ends of everything that leads to one supervisor and its first worker."""

    proxy: tuple[int, tuple[str, ...]] | None = None  # a listener to take over, and its hosts

    def __init__(self) -> None:
        with contextlib.ExitStack() as on_failure:
            self.control, their_control = map(on_failure.enter_context, control.pair())
            self.control.settimeout(_ANSWER_SECONDS)
            _make_room_after(their_control.fileno())
            self.pace, their_pace = map(on_failure.enter_context, socket.socketpair())
            self.channel, their_channel = map(on_failure.enter_context, socket.socketpair())
            self.outputs: list[io.FileIO] = []
            self.theirs: list[int] = []
            on_failure.callback(self.release_theirs)
            for _ in range(2):  # pipes, since programs reopen their output as /dev/stdout
                read, write = os.pipe()
                self.theirs.append(write)
                self.outputs.append(on_failure.enter_context(open(read, "rb", buffering=0)))
                os.set_blocking(read, False)
            self.theirs[:0] = [end.detach() for end in (their_control, their_pace, their_channel)]
            on_failure.pop_all()

    def release_theirs(self) -> None:
        while self.theirs:
            os.close(self.theirs.pop())

    def receive(self, max_fds: int = 0) -> dict[str, Any]:
        try:
            return control.receive(self.control, max_fds)
        except TimeoutError:
            return {"kind": "gone"}

    def close(self) -> None:
        """Returns once the supervisor has ended every process and removed the scratch folder."""
        self.release_theirs()
        with contextlib.suppress(OSError):
            control.send(self.control, "close")
            while self.receive()["kind"] != "gone":
                pass
        for end in (self.control, self.pace, self.channel):
            end.close()
        for output in self.outputs:
            output.close()


def _make_room_after(fd: int) -> None:
    """A session holds seven descriptors, so the usual soft limit of 1,024 would end at 140."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < fd + 128:
        with contextlib.suppress(ValueError, OSError):
            wanted = 2 * soft if hard == resource.RLIM_INFINITY else min(2 * soft, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
