"""Keeping one run on its route: asking the router, recording its choice, and applying it."""

import inspect
import reprlib
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from enactor._errors import JournalError, UsageError
from enactor.agent import _feedback as feedback
from enactor.agent._conversation import Conversation
from enactor.agent._prompts import RUN_PYTHON
from enactor.agent._reply import Batch, Turn, read_turn
from enactor.agent._router.profiles import Profile, load_profile
from enactor.agent._router.rules import Signs, choose, first_route, need_for_code
from enactor.agent._run import Route, Routes, Step, load_run
from enactor.gate import Refusal
from enactor.journal import RouteRecord
from enactor.models import Reply
from enactor.session import Driver, LiveSession, RunSpec, Style
from enactor.tools import Tool, Toolset


@dataclass(frozen=True, slots=True)
class RouterView:
    """What a `router` is shown before each turn of the model.

    Attributes:
        task: The run's task.
        steps: The turns so far.
        tools: The agent's tools.

    Example:
        ```python
        from enactor import Agent
        from enactor.models import ScriptedModel

        def careful(view):
            return "direct" if "refund" in view.task else view.suggestion

        agent = Agent(ScriptedModel(["None is due."]), router=careful)
        print(agent.run("Check every refund.").steps[0].mode)  # direct
        ```
    """

    task: str
    step: int
    """The number of the turn to come, from 1."""
    steps: tuple[Step, ...]
    tools: tuple[Tool, ...]
    mode: str | None
    """The current one; None until the first has been chosen."""
    suggestion: tuple[str, str]
    """The built-in router's mode and reason."""


_Choice: TypeAlias = str | tuple[str, str] | None
Router: TypeAlias = Callable[[RouterView], _Choice | Awaitable[_Choice]]


def as_route(choice: object, suggested: Route) -> Route:
    match (choice, "") if isinstance(choice, str) else choice:
        case ("direct" | "code" | "hybrid" as mode, str(reason)):
            refuses_code = suggested.refuses_code and mode == suggested.mode
            return Route(mode, reason.strip() or "chosen by your router", refuses_code)
    raise UsageError(
        f"The router returned {reprlib.repr(choice)}. It must return 'direct', 'code' or 'hybrid', "
        "a pair of one of them and a reason, or None to keep the mode."
    )


class Routing:
    """In any mode but `auto`, the route is the mode, and it never changes."""

    def __init__(self, session: LiveSession, driver: Driver) -> None:
        self._driver, self._log, self._toolbox = driver, session.log, session.toolbox
        self._router: Router | None = self._toolbox.options.router
        self._spec = RunSpec.of(self._log.run)
        self._routes = Routes(self._spec, self._log.journal.find(RouteRecord, run=session.id))
        self._signs, self._was_custom = Signs(self._log), self._spec.router
        self.is_routed, self.instructions = self._spec.is_routed, self._spec.run_instructions

    @property
    def route(self) -> Route:
        return self._routes.latest

    @property
    def offered(self) -> Style:
        """The built-in router keeps both routes in reach, until it withdraws code."""
        route, tools = self.route, self._toolbox.tools
        if not self.is_routed or self._is_custom or route.refuses_code:
            return route.mode
        return "hybrid" if tools.for_caller("direct") or not len(tools) else "code"

    @property
    def runs_code(self) -> bool:
        return self.offered != "direct"

    @property
    def parks_results(self) -> bool:
        """Only where the model's next turn is sure to have `run_python`, to read the variable."""
        return self.runs_code if self.is_routed else self.route.mode == "hybrid"

    @property
    def _is_custom(self) -> bool:
        return self._router is not None or self._was_custom

    def choose(self, conversation: Conversation) -> None:
        """The route of the next turn. The conversation must be in the journal."""
        if not self.is_routed:
            return
        step = conversation.step + 1
        current = self.route if self._routes.by_first_step else None
        chosen = self._suggestion(conversation, current)
        if self._router:
            choice = self._ask(self._router, self._view(step, current, chosen))
            chosen = (current or chosen) if choice is None else as_route(choice, chosen)
        elif self._was_custom:
            self._log.warn("The run began with a router that was not given now: its mode is kept.")
            chosen = current or chosen
        if chosen != current:
            self._routes.record(self._log, step, chosen)
            if line := self._line_for(current, chosen):
                conversation.steer(line)
            conversation.commit()
        if not self.runs_code:
            for warning in out_of_reach(self._toolbox.tools, "direct"):
                self._log.warn(warning)

    def _line_for(self, current: Route | None, chosen: Route) -> str | None:
        """What the model is told of a choice."""
        if current and _is_alike(current, chosen):
            return None
        if chosen.refuses_code or self._is_custom:  # at the start, the offer says it all
            if current is None:
                return None
            return (
                feedback.CODE_WITHDRAWN if chosen.refuses_code else feedback.SWITCHED[chosen.mode]
            )
        return feedback.ADVICE[chosen.mode] if current and self.offered == "hybrid" else None

    def read(self, reply: Reply) -> Turn:
        """No route is chosen while a turn is open, so it is read as it began."""
        route, tools, has_shell = (
            self.route,
            self._toolbox.tools,
            bool(self._toolbox.options.workspace),
        )
        if not route.refuses_code:
            return read_turn(reply, "hybrid" if self.is_routed else route.mode, tools, has_shell)
        turn = read_turn(reply, "direct", tools)
        batches = (action for action in turn.actions if isinstance(action, Batch))
        for request in (request for batch in batches for request in batch.requests):
            if request.name == RUN_PYTHON.name:
                request.refusal = Refusal("invalid", feedback.code_refused(route.reason))
        return turn

    def _suggestion(self, conversation: Conversation, current: Route | None) -> Route:
        need = need_for_code(self._toolbox, has_variables=bool(conversation.inputs))
        opening = current if current and not self._router else first_route(self._toolbox)
        signs = self._signs
        signs.catch_up(conversation)
        chosen = choose(opening, signs, self._profile, self._toolbox, need)
        if current is None or self._router:
            return chosen
        # Tools and profiles can change under a run, which must not bring code back or drop it.
        goes_back = current.mode == "code" and not signs.broken_code()
        return (
            current if current.refuses_code or goes_back or _is_alike(current, chosen) else chosen
        )

    @cached_property
    def _profile(self) -> Profile | None:
        try:
            return load_profile(self._spec.model or "", self._spec.base_url, self._log.journal.path)
        except JournalError as error:
            self._log.warn(str(error))
            return None

    def _view(self, step: int, current: Route | None, suggested: Route) -> RouterView:
        return RouterView(
            task=self._log.run.task or "",
            step=step,
            steps=tuple(load_run(self._log.journal, self._log.run.id).steps),
            tools=tuple(entry.tool for entry in self._toolbox.tools),
            mode=current.mode if current else None,
            suggestion=(suggested.mode, suggested.reason),
        )

    def _ask(self, router: Router, view: RouterView) -> object:
        driver = self._driver
        try:
            choice: object = driver.origin.call(lambda: router(view))
            return driver.wait_for(choice) if inspect.isawaitable(choice) else choice
        except Exception as error:
            if isinstance(error, CancelledError) and driver.stop:
                driver.leave_if_interrupted()  # a resume asks the router again
                return None
            raise UsageError(f"The router raised {error!r} before step {view.step}.") from error


def out_of_reach(tools: Toolset, style: Style) -> list[str]:
    route = {"direct": "direct", "code": "code", "text": "code"}.get(style)
    return [
        f"The tool {entry.name} is not offered: its allowed_callers lacks {route!r}."
        for entry in tools
        if route and route not in entry.tool.allowed_callers
    ]


def _is_alike(one: Route, other: Route) -> bool:
    """To the model."""
    return (one.mode, one.refuses_code) == (other.mode, other.refuses_code)
