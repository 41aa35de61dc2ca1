"""Letting readers of the journal follow an action that takes a while."""

import contextlib
import dataclasses
import threading
import time

from enactor import _threads
from enactor._errors import EnactorError
from enactor.session._action import ActionRun

_BEAT = 1.0  # seconds


class Heartbeat:
    """Times an action, and commits its calls, time and output so far once a second.

    A quick action pays only for an alarm that never rings.
    """

    def __init__(self, action: ActionRun) -> None:
        self._action = action
        self._lock = threading.Lock()  # no beat may overwrite the action's final row
        self._has_stopped = False
        self._output = action.record.stdout, action.record.stderr

    def __enter__(self) -> None:
        self._started = time.monotonic()
        self._alarm = _threads.call_later(_BEAT, self._beat)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._has_stopped = True
            _threads.cancel_call(self._alarm)
        self._action.record.seconds += time.monotonic() - self._started

    def _beat(self) -> None:
        record, log = self._action.record, self._action.gate.ledger.log
        with contextlib.suppress(EnactorError):  # the driver meets the same fault, and reports it
            if any(output := self._action.source.output()):  # there is none once the code has ended
                self._output = output
        with self._lock:
            if self._has_stopped:
                return
            stdout, stderr = self._output
            seconds = record.seconds + time.monotonic() - self._started
            log.save(dataclasses.replace(record, seconds=seconds, stdout=stdout, stderr=stderr))
        with contextlib.suppress(EnactorError):
            log.flush()
        with self._lock:
            if not self._has_stopped:
                self._alarm = _threads.call_later(_BEAT, self._beat)
