"""Bringing an interpreter back to where the journal says that it was. No tool runs here."""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping

from enactor.journal import ActionRecord, CallRecord, Journal
from enactor.sandbox import Sandbox
from enactor.session._action import Asked
from enactor.session._interpreter import KILLED, Interpreter
from enactor.session._replay import Diverged, replay_killed, replay_so_far, replay_whole

Waiting = list[tuple[Asked, CallRecord | None]]  # requests, each with its unanswered record


class ActionChain:
    """The actions of a whole conversation, up to those of one run."""

    def __init__(self, journal: Journal, run_id: str) -> None:
        self._journal = journal
        self.actions = {
            action.number: action
            for run in journal.lineage(run_id)
            for action in journal.find(ActionRecord, run=run.id)
        }
        self.last = self.actions[max(self.actions)] if self.actions else None

    def leading_to(self, state: int, before: float = math.inf) -> list[ActionRecord]:
        """The actions that rebuild a state, and the killed ones that showed something of it."""
        chain = []
        while state:
            chain.append(self.actions[state])
            state = chain[-1].base
        states = {action.number for action in chain}
        chain += [
            action
            for action in self.actions.values()
            if action.status in KILLED and action.source and action.base in states
            if action.number < before and (action.has_output or self._journal.calls_of(action))
        ]
        return sorted(chain, key=lambda action: action.number)


class Restorer:
    """Invariant: only divergence loses variables. A replay that is cut short can start again.

    After `Diverged`, call `give_up` or `rewind`.
    """

    def __init__(
        self, interpreter: Interpreter, is_cancelled: Callable[[], bool] = lambda: False
    ) -> None:
        self._interpreter, self._is_cancelled = interpreter, is_cancelled
        self._chain: list[ActionRecord] = []
        self._to_replay: deque[ActionRecord] = deque()
        self.functions: Mapping[str, str] | None = None  # for code, if not the toolbox's

    @property
    def is_behind(self) -> bool:
        return bool(self._to_replay)

    def aim_at(self, chain: list[ActionRecord]) -> None:
        """Take up the state that these actions left. It is rebuilt only if code needs it."""
        self._chain, self._to_replay = chain, deque(chain)
        self._interpreter.expect(chain)

    def rewind(self) -> None:
        """End the sandbox, so that the state is rebuilt from the start."""
        self._interpreter.discard_sandbox()
        self._interpreter.variables, self._to_replay = {}, deque(self._chain)

    def give_up(self) -> None:
        self._chain, self._to_replay = [], deque()
        self._interpreter.reset()

    def catch_up(self) -> None:
        while self._to_replay:
            if self._is_cancelled():
                raise Diverged("The replay was cancelled.")
            action = self._to_replay.popleft()
            calls = self._interpreter.journal.calls_of(action)
            if action.status not in KILLED:
                self.replay(action, calls)
                continue
            sandbox = self._interpreter.restart(action, calls, self.functions)
            if replay_killed(sandbox, action, calls, self.before_answer).restored_to != action.base:
                self._chain.remove(action)  # it is checked, but this time it was not undone
                self.rewind()

    def replay(self, action: ActionRecord, calls: list[CallRecord]) -> None:
        """Run an action that ended once more, and check all that it did."""
        sandbox = self._interpreter.restart(action, calls, self.functions)
        with self._checking_files(action):
            outcome = replay_whole(sandbox, action, calls, self.before_answer)
        if outcome.variables is not None:
            self._interpreter.variables = outcome.variables

    def reopen(self, action: ActionRecord, calls: list[CallRecord]) -> tuple[Sandbox, Waiting]:
        """Bring an unfinished action back to where it was, with the requests that it waits on."""
        sandbox = self._interpreter.restart(action, calls, self.functions)
        if self._is_cancelled():  # starting an action forgets an earlier cancellation
            sandbox.cancel()
        with self._checking_files(action):
            return sandbox, replay_so_far(sandbox, action, calls, self.before_answer)

    def before_answer(self, call: CallRecord, rest: Callable[[], None]) -> None:
        """A replay is about to give the code this recorded answer."""
        if packages := self._interpreter.packages:
            packages.replay(call)
        if copy := self._interpreter.copy:
            copy.before_answer(call, rest)

    @contextlib.contextmanager
    def _checking_files(self, action: ActionRecord) -> Iterator[None]:
        files = self._interpreter.staged
        try:
            yield
        except Diverged:
            if files:
                files.check_inputs(action)  # that is the better explanation
            raise
        if files:
            files.check(action)
