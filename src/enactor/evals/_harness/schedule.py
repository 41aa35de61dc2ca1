"""Which trials run when, and when an eval stops early."""

import contextlib
import queue
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import cast

from enactor import _threads
from enactor._errors import ModelError
from enactor._waiting import next_in
from enactor.evals._harness.trial import Examiner, Outcome, Slot
from enactor.evals._results import Results, Trial
from enactor.evals._store import Store
from enactor.session import Mode

_OUTAGE_TASKS = 5  # when the provider fails on this many tasks in a row, it is not the tasks' fault
_WIND_DOWN_SECONDS = 5


def slots_left(results: Results) -> list[Slot]:
    """Task by task in all modes, so that an early stop leaves pairs to compare."""
    done = {(trial.task, trial.mode, trial.repeat) for trial in results.trials}
    slots = (
        Slot(task.id, cast(Mode, mode), repeat)
        for repeat in range(1, results.repeats + 1)
        for task in results.tasks
        for mode in results.modes
    )
    return [slot for slot in slots if slot not in done]


class Harness:
    """Runs the trials that `store` lacks. Only the thread that calls `run` writes to it."""

    def __init__(self, examiner: Examiner, store: Store, on_trial: Callable[[Trial], None]) -> None:
        self._examiner, self._store, self._on_trial = examiner, store, on_trial
        self._outcomes: queue.SimpleQueue[Outcome | BaseException | None] = queue.SimpleQueue()
        self._running = 0
        self._doubtful: list[Trial] = []  # provider errors, stored once they prove not an outage

    def run(self, concurrency: int, max_cost: float | None) -> str | None:
        """Returns why some trials were not run, or None if all were."""
        waiting = deque(slots_left(self._store.results))
        try:
            while True:
                has_money = max_cost is None or self._spent < max_cost
                if waiting and has_money and self._running < concurrency:
                    _threads.spawn(partial(self._work, waiting.popleft()))
                    self._running += 1
                elif self._running:
                    self._take(self._next_outcome())
                else:
                    break
        except BaseException:
            self._wind_down()
            raise
        self._store_doubtful()
        if waiting:
            return f"The cost cap of ${max_cost:g} is reached: ${self._spent:.4g} is spent."
        return None

    @property
    def _spent(self) -> float:
        return sum(trial.cost or 0 for trial in (*self._store.results.trials, *self._doubtful))

    def _work(self, slot: Slot) -> None:
        try:
            self._outcomes.put(self._examiner.run(slot))
        except BaseException as error:
            self._outcomes.put(error)

    def _next_outcome(self, timeout: float | None = None) -> Outcome | BaseException | None:
        outcome = self._outcomes.get(timeout=timeout) if timeout else next_in(self._outcomes)
        self._running -= 1
        return outcome

    def _take(self, outcome: Outcome | BaseException | None) -> None:
        if isinstance(outcome, BaseException):
            raise outcome
        assert outcome, "only winding down cancels trials"
        if outcome.provider_error:
            self._doubtful.append(outcome.trial)
        else:
            self._store_doubtful()
            self._store.add(outcome.trial)
        self._on_trial(outcome.trial)
        if len({trial.task for trial in self._doubtful}) >= _OUTAGE_TASKS:
            raise ModelError(
                f"{_OUTAGE_TASKS} tasks in a row failed. {outcome.provider_error} If the tasks "
                "themselves are the cause, choose the others with --only."
            )

    def _store_doubtful(self) -> None:
        while self._doubtful:
            self._store.add(self._doubtful.pop(0))

    def _wind_down(self) -> None:
        """Let the trials end their sandboxes and servers, and keep any that got to its end."""
        self._examiner.cancel()
        with contextlib.suppress(queue.Empty):
            while self._running:
                outcome = self._next_outcome(_WIND_DOWN_SECONDS)
                if isinstance(outcome, Outcome) and not outcome.provider_error:
                    self._store.add(outcome.trial)
