"""Bringing an interpreter back to where the journal says that it was. No tool runs here."""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping

from enactor.journal import ActionRecord, CallRecord, Journal
from enactor.sandbox import Sandbox
from enactor.session._action import Asked
from enactor.session._interpreter import KILLED, Interpreter
from enactor.session._replay import DIVERGED, Diverged, replay_killed, replay_so_far, replay_whole
from enactor.session._saves import Save, latest_save

Waiting = list[tuple[Asked, CallRecord | None]]  # requests, each with its unanswered record


class _Unequal(Diverged):
    """A replay showed all that the journal has, and yet its variables are not the saved ones."""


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
    """Invariant: only divergence loses variables. A restore that is cut short can start again.

    A whole save is loaded, and only the actions after it are replayed. One that is not whole is
    the fallback for a replay of everything, and a check on it. After `Diverged`, call `retreat`,
    `give_up` or `rewind`.
    """

    def __init__(
        self, interpreter: Interpreter, is_cancelled: Callable[[], bool] = lambda: False
    ) -> None:
        self._interpreter, self._is_cancelled = interpreter, is_cancelled
        self._chain: list[ActionRecord] = []
        self._save: Save | None = None
        self._loads = False  # the save, in place of replaying the actions up to it
        self._to_do: deque[ActionRecord | Save] = deque()
        self._loss: str | None = None
        self.functions: Mapping[str, str] | None = None  # for code, if not the toolbox's

    @property
    def is_behind(self) -> bool:
        return bool(self._to_do)

    def aim_at(self, chain: list[ActionRecord], *, uses_save: bool = True) -> None:
        """Take up the state that these actions left. It is rebuilt only if code needs it."""
        save = latest_save(self._interpreter.journal, chain) if uses_save else None
        self._chain, self._save = chain, Save(save) if save else None
        self._lay_out(loads=bool(self._save and self._save.is_whole))
        self._interpreter.expect(chain)

    def aim_at_state(self, run_id: str, state: int) -> None:
        self.aim_at(ActionChain(self._interpreter.journal, run_id).leading_to(state))

    def rewind(self) -> None:
        """End the sandbox, so that the state is rebuilt from the start."""
        self._interpreter.discard_sandbox()
        self._interpreter.variables = {}
        self._lay_out(loads=self._loads)

    def give_up(self) -> None:
        self._chain, self._save, self._to_do, self._loss = [], None, deque(), None
        self._interpreter.reset()

    def retreat(self) -> str:
        """Aim at the saved state, or else at none. Returns what to tell the model."""
        if (save := self._save) is None:
            self.give_up()
            return "All earlier variables are lost."
        told = "Variables are as they were before this action."
        if save.state != self._interpreter.state:
            told = f"Variables are as action {save.state} left them: what later ones set is lost."
        self._chain = [action for action in self._chain if action.number <= save.state]
        self._loads, self._loss = True, None
        self._interpreter.go_back_to(self._chain)
        self.rewind()
        return f"{told} {save.losses}".strip()

    def take_loss(self) -> str | None:
        """What the model and the user must be told, if only the saved variables came back."""
        loss, self._loss = self._loss, None
        return loss

    def catch_up(self, then: ActionRecord | None = None) -> None:
        """`then` is an open action that will be replayed next."""
        while self._to_do:
            if self._is_cancelled():
                raise Diverged("The replay was cancelled.")
            try:
                self._do(self._to_do.popleft(), then)
            except Diverged as difference:
                save = self._save
                if not save or self._is_cancelled():
                    raise
                if self._loads or not (save in self._to_do or isinstance(difference, _Unequal)):
                    raise
                self._loss = f"{DIVERGED} {difference} {save.losses}".strip()
                self._loads = True
                self.rewind()

    def _lay_out(self, *, loads: bool) -> None:
        state = self._save.state if self._save else 0
        before = [action for action in self._chain if action.number <= state]
        after = [action for action in self._chain if action.number > state]
        if self._save and loads:  # what a killed action showed of these variables is no news
            before, after = [], [a for a in after if a.status not in KILLED or a.base > state]
        self._loads = loads
        self._to_do = deque([*before, *filter(None, [self._save]), *after])

    def _do(self, task: ActionRecord | Save, then: ActionRecord | None) -> None:
        if isinstance(task, Save):
            return self._load(task, then) if self._loads else self._check_against(task)
        calls = self._interpreter.journal.calls_of(task)
        if task.status not in KILLED:
            return self.replay(task, calls)
        sandbox = self._interpreter.restart(task, calls, self.functions)
        if replay_killed(sandbox, task, calls, self.before_answer).restored_to != task.base:
            self._chain.remove(task)  # it is checked, but this time it was not undone
            self.rewind()
        return None

    def _load(self, save: Save, then: ActionRecord | None) -> None:
        following = self._to_do[0] if self._to_do else then
        if isinstance(following, ActionRecord) and following.source:
            self._interpreter.stage(following)  # the sandbox must open in the private copy
        if not save.load(self._interpreter):
            if self._is_cancelled():
                raise Diverged("The replay was cancelled.")
            self._save, self._loads, self._loss = None, False, None
            self.rewind()

    def _check_against(self, save: Save) -> None:
        if not save.is_whole and (names := save.unequal_in(self._interpreter)):
            raise _Unequal(f"It gave other values to {', '.join(names[:10])}.", "value")

    def replay(self, action: ActionRecord, calls: list[CallRecord]) -> None:
        """Run an action that ended once more, and check all that it did."""
        sandbox = self._interpreter.restart(action, calls, self.functions)
        with self._checking_files(action):
            outcome = replay_whole(sandbox, action, calls, self.before_answer)
        if outcome.variables is not None:
            self._interpreter.variables = outcome.variables

    def reopen(self, action: ActionRecord, calls: list[CallRecord]) -> tuple[Sandbox, Waiting]:
        """Bring an unfinished action back to where it was, with the requests that it waits on."""
        try:
            self.catch_up(action)
            return self._reopen(action, calls)
        except Diverged:
            if not (self._save and self._save.is_whole and self._loads) or self._is_cancelled():
                raise
        # It may rest on something that no save holds, such as the order of a set.
        self._loads = False
        self.rewind()
        self.catch_up(action)
        self._loss = None  # the save is whole
        return self._reopen(action, calls)

    def _reopen(self, action: ActionRecord, calls: list[CallRecord]) -> tuple[Sandbox, Waiting]:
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
