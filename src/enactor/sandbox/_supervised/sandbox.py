"""A sandbox whose worker lives under a supervisor: the host's side of running and rolling back."""

import contextlib
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from enactor._threads import spell
from enactor.guest.wire import control
from enactor.guest.wire.frames import MAX_REDOS
from enactor.guest.wire.tables import for_libraries
from enactor.guest.wire.values import Malformed, encode, readable_with
from enactor.sandbox._contract import (
    CANCELLED,
    OUT_OF_MEMORY,
    TIMED_OUT,
    Action,
    CallRequest,
    Capture,
    Limits,
    Outcome,
    Status,
)
from enactor.sandbox._processes import explaining_shortage
from enactor.sandbox._supervised.connection import Connection
from enactor.sandbox._supervised.pipes import Pipes

if TYPE_CHECKING:
    from enactor.sandbox._supervised.proxy import Proxy

_RESTLESS_SECONDS = 0.5  # how long a pause waits for code that keeps computing
_GLANCE = 0.0005
_LEAST_REDO_SECONDS = 2.0


class SupervisedSandbox:
    """`launch` gives ready pipes and their config, at first and whenever a supervisor is lost."""

    def __init__(
        self,
        launch: Callable[[], tuple[Pipes, dict[str, Any]]],
        limits: Limits,
        copying: Callable[[], float] = float,
    ) -> None:
        self._launch, self._limits = launch, limits
        self._copying, self._copying_before = copying, 0.0  # as `Access.copying`
        self._captures = [Capture(limits.output_chars), Capture(limits.output_chars)]
        self._cancelled = self._suspended = self._is_errand = False
        self._restless_since = 0.0
        self._tools_sent: Mapping[str, str] | None = None
        self._unheard: dict[str, Any] = {}  # a report that came in place of an answer
        self._running = (0, "")  # the latest action's number and code
        self._accepted = 0  # the latest action that was not killed, and that a checkpoint follows
        # Actions with no checkpoint of their own, and the one whose checkpoint can do them again.
        # They outlast the next action that is accepted, whose checkpoint may never come.
        self._backlog: list[tuple[int, str]] = []
        self._backlog_base = 0
        self._proxy: Proxy | None = None
        self._is_lost = False  # the supervisor is gone, and the next action needs a new one
        with explaining_shortage():
            self._wakeup, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._wake_lock = threading.Lock()
        try:
            self._attach()
        except BaseException:
            self._close_wakeup()
            raise

    def start(self, action: Action) -> int | None:
        self._cancelled, self._restless_since = False, 0.0
        restored_to = 0 if self._is_lost else None
        if self._has_died_idle():
            restored_to = self._recover_from_idle_death()
        if self._is_lost:
            self._attach()
        self._running, self._copying_before = (action.number, action.code), self._copying()
        tools = None if action.tools is self._tools_sent else action.tools
        self._is_errand = action.errand is not None
        readable = self.config["tables"]
        assign = action.assign and for_libraries(dict(action.assign), readable)
        shared = [library for library in action.tables if library in readable]
        request = {"code": action.code, "assign": assign, "tape": action.tape, "tables": shared}
        request = {"errand": action.errand} if self._is_errand else request
        body = encode({**request, "tools": tools, "windows": action.windows})
        self._tools_sent = action.tools
        self._tell(control.RUNNING)
        self._connection.begin(action.number, body)
        return restored_to

    def next_event(self, timeout: float | None = None) -> CallRequest | Outcome | None:
        give_up = None if timeout is None else time.monotonic() - self._copying() + timeout
        has_looked = False
        if self._suspended:
            self._suspended = False
            self._tell(control.RESUMED)
        try:
            while not self._cancelled:
                if self._unheard:
                    return self._kill("crashed", None)
                if self._proxy and (request := self._proxy.take()):
                    self._pump(0)  # for the tape, which the code sent first
                    return self._connection.admit_proxied(request)
                if event := self._connection.next_event():
                    return event if isinstance(event, CallRequest) else self._finish(event)
                wait = self._limits.seconds - self._connection.seconds_spent()
                wait += (copying := self._copying()) - self._copying_before
                if wait <= 0:
                    return self._kill(*self._exceeded("seconds"))
                if give_up is not None:
                    if (left := give_up + copying - time.monotonic()) <= 0 and has_looked:
                        return None
                    wait, has_looked = min(wait, max(left, 0)), True
                if not self._pump(wait):
                    return self._kill("crashed", None)
        except Malformed as error:
            return self._kill("crashed", f"The code broke the channel to the host: {error}.")
        return self._kill("cancelled", CANCELLED)

    def reply(self, request: CallRequest, *, ok: bool, body: bytes) -> None:
        self._restless_since = 0.0  # with an answer, the code has a reason to compute
        self._connection.reply(request, ok, readable_with(body, self.config["tables"]))
        if proxy := self._proxy:
            proxy.reply(request, body)
            self._connection.release_proxied(request)

    def descriptor(self) -> int | None:
        return None if self._cancelled else self._connection.descriptor()

    def discount(self, seconds: float) -> None:
        self._connection.discount(seconds)

    def suspend(self) -> bool:
        """Being quiet is not enough: on a busy machine, code may just be waiting for a core."""
        self._restless_since = self._restless_since or time.monotonic()
        is_overdue = time.monotonic() - self._restless_since > _RESTLESS_SECONDS
        if not is_overdue and (self._is_busy() or self._poller.poll(0)):
            return False
        if not self._suspended:
            self._connection.announce_pause()
        self._suspended, self._restless_since = True, 0.0
        self._tell(control.PAUSED)
        return True

    def take_tape(self) -> bytes:
        """The code sends it when it hears of the pause."""
        give_up = time.monotonic() + _RESTLESS_SECONDS
        while not self._unheard and (self._is_busy() or self._poller.poll(0)):
            if not self._pump(_GLANCE) or time.monotonic() > give_up:
                break
        return self._connection.take_tape()

    def extend_tape(self, tape: bytes) -> None:
        self._connection.extend_tape(tape)

    def output(self) -> tuple[str, str]:
        return self._captures[0].peek(), self._captures[1].peek()

    def cancel(self) -> None:
        self._cancelled = True
        self._wake()

    def close(self) -> None:
        self._close_proxy()
        self._connection.close()
        self._pipes.close()
        self._close_wakeup()

    def _is_busy(self) -> bool:
        with contextlib.suppress(OSError):
            control.send(self._pipes.control, "activity")
        answer = self._pipes.receive()
        if answer["kind"] == "activity":
            # Frozen code that has been told to go on is about to be busy.
            return bool(answer["busy"] or (answer["frozen"] and not self._suspended))
        self._unheard = answer  # the worker was stopped meanwhile
        return True

    def _has_died_idle(self) -> bool:
        """The worker's channel closes first: its supervisor may tidy up before it reports."""
        if not (ready := dict(self._poller.poll(0))):
            return False
        has_hung_up = ready.get(self._connection.socket.fileno(), 0) & select.POLLHUP
        return bool(has_hung_up) or self._pipes.control.fileno() in ready

    def _recover_from_idle_death(self) -> int:
        restored_to, report = self._restore()
        if limit := report.get("exceeded"):
            # The variables may be whole, but processes and files are gone.
            notice = f"After the previous action had ended: {self._exceeded(limit)[1]}\n"
            self._captures[1].add(notice.encode())
        return restored_to

    def _attach(self) -> None:
        self._pipes, self.config = self._launch()
        self._is_lost = False
        self._poller = select.poll()
        outputs = [output.fileno() for output in self._pipes.outputs]
        for end in (self._wakeup.fileno(), self._pipes.control.fileno(), *outputs):
            self._poller.register(end, select.POLLIN)
        self._connect(self._pipes.channel)
        if self._pipes.proxy:
            from enactor.sandbox._supervised.proxy import Proxy

            self._proxy = Proxy(*self._pipes.proxy, self._wake, lambda: self._suspended)

    def _close_proxy(self) -> None:
        if self._proxy:
            self._proxy.close()

    def _connect(self, channel: socket.socket) -> None:
        self._connection = Connection(channel, self._wake)
        self._tools_sent, self._suspended, self._unheard = None, False, {}

    def _pump(self, seconds: float) -> bool:
        """Wait for the sandbox and move its bytes. False once the worker is gone."""
        connection = self._connection
        channel = connection.socket.fileno()
        wanted = select.POLLIN * connection.wants_read | select.POLLOUT * connection.wants_write
        self._poller.register(channel, wanted)
        ready = dict(self._poller.poll(spell(seconds) * 1000))
        events = ready.pop(channel, 0)
        if ready:
            if self._wakeup.fileno() in ready:
                self._wakeup.recv(4096)
            self._drain_output(1)
        if events & select.POLLOUT:
            connection.write()
        if events & ~select.POLLOUT:
            return connection.read()
        return self._pipes.control.fileno() not in ready

    def _drain_output(self, rounds: int) -> None:
        for output, capture in zip(self._pipes.outputs, self._captures, strict=True):
            for _ in range(rounds):
                if not (data := output.read(1 << 16)):
                    break
                capture.add(data)

    def _finish(self, outcome: Outcome) -> Outcome:
        if outcome.status == "memory":
            cause = f"{self._exceeded('memory_mb')[1]}\n{outcome.error or ''}".strip()
            return self._kill("memory", cause)
        if outcome.must_be_redone and self._backlog_base != self._accepted:
            self._backlog, self._backlog_base = [], self._accepted
        if outcome.must_be_redone and len(self._backlog) < MAX_REDOS:
            self._backlog.append(self._running)
        else:
            self._accepted = self._running[0]
        self._tell(control.IDLE)
        return self._with_output(outcome)

    def _with_output(self, outcome: Outcome) -> Outcome:
        if self._is_errand:  # what was printed between actions is for the next one
            return outcome
        if self._poller.poll(0):
            self._drain_output(16)  # all that a pipe holds, but not for ever if a child writes on
        outcome.stdout, outcome.stderr = map(Capture.take, self._captures)
        return outcome

    def _kill(self, status: Status, cause: str | None) -> Outcome:
        restored_to, report = self._restore()
        if cause is None:
            status, cause = self._explain_death(report)
        return self._with_output(Outcome(status, error=cause, restored_to=restored_to))

    def _restore(self) -> tuple[int, dict[str, Any]]:
        """Returns the last action whose variables are kept, and how the worker ended."""
        kept, report = self._wake_checkpoint()
        if self._backlog and kept and kept == self._backlog_base:
            if self._redo():
                self._accepted = self._backlog[-1][0]
                self._tell(control.IDLE)
            else:
                self._wake_checkpoint()
        self._backlog = []
        return self._accepted, report

    def _redo(self) -> bool:
        """It takes milliseconds, and makes no call. Whatever does otherwise is stopped."""
        self._tell(control.RUNNING)
        self._connection.begin(self._backlog[-1][0], encode({"redo": self._backlog}))
        give_up = time.monotonic() + max(self._limits.seconds, _LEAST_REDO_SECONDS)
        with contextlib.suppress(Malformed):
            while not (event := self._connection.next_event()):
                if (left := give_up - time.monotonic()) <= 0 or not self._pump(left):
                    return False
            return isinstance(event, Outcome) and event.status == "ok"
        return False

    def _wake_checkpoint(self) -> tuple[int, dict[str, Any]]:
        """A new channel, since a killed worker can leave half a frame in the old one."""
        with contextlib.suppress(KeyError, ValueError):
            self._poller.unregister(self._connection.socket)
        report = self._unheard
        try:
            ours, theirs = socket.socketpair()
        except OSError:  # out of descriptors
            return self._give_up(), {"kind": "gone"}
        with theirs:  # until the answer: macOS can lose a socket that is closed on its way
            with contextlib.suppress(OSError):
                channel = [theirs.fileno()]
                control.send(self._pipes.control, "restore", channel, accepted=self._accepted)
            while report.get("kind") not in ("restored", "gone", "failed"):
                report |= self._pipes.receive()
        if report["kind"] != "restored":
            ours.close()
            return self._give_up(), report
        self._connection.close()
        if self._proxy:
            self._proxy.hang_up()
        self._connect(ours)
        self._accepted = report["after"]
        return self._accepted, report

    def _give_up(self) -> int:
        """Let go of a supervisor that is lost. No action's variables are kept."""
        self._close_proxy()
        self._connection.close()
        self._drain_output(16)
        self._pipes.close()
        self._poller = select.poll()
        self._is_lost, self._accepted = True, 0
        return self._accepted

    def _explain_death(self, report: dict[str, Any]) -> tuple[Status, str]:
        if report.get("exceeded"):
            return self._exceeded(report["exceeded"])
        if report["kind"] != "restored":
            return "crashed", "The sandbox was killed from outside, and its files are gone."
        code = report["exit_status"]
        if code is None or code == -signal.SIGKILL:
            return "crashed", "The interpreter was killed, or closed its channel to the host."
        if code < 0:
            return "crashed", f"The interpreter crashed: {signal.strsignal(-code)}."
        return "crashed", f"The interpreter exited with status {code}."

    def _exceeded(self, limit: str) -> tuple[Status, str]:
        status, text = _EXCESSES[limit]
        field = "disk_mb" if limit == "workspace" else limit
        return status, text.format(getattr(self._limits, field))

    def _tell(self, pace: bytes) -> None:
        try:
            self._pipes.pace.send(control.PACE.pack(pace, self._accepted), control.NO_SIGPIPE)
        except OSError:
            return  # a lost supervisor shows on the control socket

    def _wake(self) -> None:
        with self._wake_lock, contextlib.suppress(OSError):
            self._waker.send(b".")

    def _close_wakeup(self) -> None:
        with self._wake_lock:
            self._waker.close()
            self._wakeup.close()


_EXCESSES: dict[str, tuple[Status, str]] = {
    "seconds": ("timeout", TIMED_OUT),
    "memory_mb": ("memory", OUT_OF_MEMORY),
    "processes": ("crashed", "The action started more than {:,} processes and threads."),
    "disk_mb": ("crashed", "The action wrote more than {:,} MB; its newest files were removed."),
    "workspace": (
        "crashed",
        "The workspace is full: it may grow by {:,} MB (disk_mb). The newest files that this "
        "action created were removed, and no others. Delete files to make room.",
    ),
}
