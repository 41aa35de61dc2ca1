"""`Agent`: a model, its tools, and the loop between them."""

import contextlib
import functools
import sys
from collections.abc import Iterable
from typing import Any, Literal, Self, get_args

from enactor import _threads
from enactor._errors import UsageError
from enactor._threads import Origin
from enactor.agent._answers import AnswerType
from enactor.agent._events import Stream
from enactor.agent._images import ImageLike
from enactor.agent._loop import Brief
from enactor.agent._prompts.actions import Style
from enactor.agent._prompts.instructions import offer
from enactor.agent._router.custom import Router
from enactor.agent._router.routing import out_of_reach
from enactor.agent._run import Run
from enactor.agent._runner import Runner
from enactor.gate import Approver, Budget, Policy
from enactor.journal import Location, open_journal
from enactor.models import Model, model_name, resolve_model, without_secrets
from enactor.sandbox import Container, Limits
from enactor.session import Approvals, Denials, Setup, SkillsFolder
from enactor.tools import ToolSearch
from enactor.workspace import WorkspaceLike

Mode = Literal["direct", "code", "hybrid", "auto"]


class Agent:
    """Runs tasks with `model`, which acts by typed calls, by sandboxed Python, or by both.

    One agent can run many tasks at once, from any threads. Each has variables of its own.
    """

    def __init__(
        self,
        model: str | Model,
        tools: Iterable[object] = (),
        *,
        mode: Mode = "auto",
        instructions: str | None = None,
        output_type: Any = None,
        max_steps: int = 20,
        context_tokens: int | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        text_actions: bool = False,
        limits: Limits | None = None,
        policy: Policy | None = None,
        budget: Budget | None = None,
        approver: Approver | None = None,
        backend: str | Container = "auto",
        journal: Location = None,
        preload: Iterable[str] = (),
        search: ToolSearch | None = None,
        skills: SkillsFolder | None = None,
        workspace: WorkspaceLike | None = None,
        router: Router | None = None,
    ) -> None:
        style, is_routed = style_of(mode, text_actions), mode == "auto" and not text_actions
        _check_router(router, is_routed)
        if isinstance(max_steps, bool) or not isinstance(max_steps, int) or max_steps < 1:
            raise UsageError(f"max_steps must be a positive whole number, not {max_steps!r}.")
        if context_tokens is not None and (type(context_tokens) is not int or context_tokens < 1):
            raise UsageError(
                f"context_tokens must be a positive whole number, not {context_tokens!r}."
            )
        if not isinstance(instructions, str | None):
            raise UsageError(f"instructions must be text, not {type(instructions).__name__}.")
        setup = Setup(
            tools,
            limits=limits,
            policy=policy,
            budget=budget,
            approver=approver,
            backend=backend,
            preload=preload,
            search=search,
            skills=skills,
            workspace=workspace,
        )
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(setup.close)
            resolved = resolve_model(model, base_url, api_key)
            answer_type = AnswerType(output_type)

            @functools.lru_cache(len(get_args(Style)))
            def brief_with(style: Style, is_routed: bool, _tools: object) -> Brief:
                offered = offer(setup, style, instructions, answer_type.schema, is_routed)
                return Brief(resolved, offered, answer_type, max_steps, context_tokens)

            def brief_for(style: Style, is_routed: bool) -> Brief:
                setup.refresh()
                return brief_with(style, is_routed, setup.tools)

            brief_for(style, is_routed)  # so that a tool with no schema is reported now
            options = setup.options() | {
                "model": model if isinstance(model, str) else model_name(resolved),
                "base_url": base_url and without_secrets(base_url),
                "mode": mode,
                "style": style,
                "instructions": instructions,
                "max_steps": max_steps,
                "context_tokens": context_tokens,
                "typed_answer": output_type is not None,
            }
            if is_routed:
                options |= {"routes": [], "router": router is not None}
            warnings = setup.warnings + out_of_reach(setup.tools, style)
            if setup.skills and style == "direct":
                warnings.append("Skills are not offered: mode 'direct' runs no code.")
            store = open_journal(journal)
            on_failure.callback(store.release)
            if style != "direct":  # now, and not after the model has been paid for a turn
                setup.check_workspace(store.path)
            self._runner = Runner(setup, store, brief_for, options, warnings, router)
            on_failure.pop_all()

    def run(
        self, task: str, images: Iterable[ImageLike] = (), *, after: Run | str | None = None
    ) -> Run:
        """Work on `task`. `after` continues an earlier run's conversation, with its variables.

        The model sees `images` (paths, bytes or PIL images), and its code has them by that name.
        """
        return self._runner.start(task, _id_if_any(after), None, Origin(), images)

    async def arun(
        self, task: str, images: Iterable[ImageLike] = (), *, after: Run | str | None = None
    ) -> Run:
        """`run`, with async tools and the model awaited in the caller's event loop."""
        work = functools.partial(self._runner.start, task, _id_if_any(after), None, images=images)
        return await _threads.in_thread(work, self._runner.cancel_for)

    def stream(
        self, task: str, images: Iterable[ImageLike] = (), *, after: Run | str | None = None
    ) -> Stream:
        """`run` as a series of `Event`s, for `for` or `async for`. The last one holds the run."""
        # The lambda keeps this agent alive for as long as its stream is.
        return Stream(
            lambda listener, origin: self._runner.start(
                task, _id_if_any(after), listener, origin, images
            ),
            self._runner.cancel_for,
        )

    def resume(self, run_id: Run | str, approve: Approvals = (), deny: Denials = ()) -> Run:
        """Go on with a paused or interrupted run. `deny` may map each call's id to a reason."""
        return self._runner.resume(_id_of(run_id), approve, deny, None, Origin())

    async def aresume(self, run_id: Run | str, approve: Approvals = (), deny: Denials = ()) -> Run:
        """`resume`, with async tools and the model awaited in the caller's event loop."""
        work = functools.partial(self._runner.resume, _id_of(run_id), approve, deny, None)
        return await _threads.in_thread(work, self._runner.cancel_for)

    def cancel(self, run_id: Run | str | None = None) -> None:
        """End one running or paused run as `cancelled`; or, with no id, all that are running."""
        self._runner.cancel(_id_if_any(run_id))

    def close(self) -> None:
        """Let the calls in flight end, leave running runs `interrupted`, and end all sandboxes.

        Any agent on the same journal can resume them. To end them for good, `cancel` first.
        """
        self._runner.close()

    def __del__(self) -> None:
        # Not `weakref.finalize`: it would keep alive the tools, whose owner may own this agent.
        # A collection can happen inside any lock, so closing is left to another thread.
        if hasattr(self, "_runner") and not sys.is_finalizing():
            with contextlib.suppress(RuntimeError):  # no thread can start while Python exits
                _threads.spawn(self._runner.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await _threads.in_thread(lambda _: self.close(), interrupt=lambda _: None)


def runner_of(agent: Agent) -> Runner:
    """For the rest of Enactor, which needs more of an agent than is public."""
    return agent._runner


def style_of(mode: Mode, text_actions: bool) -> Style:
    if mode not in get_args(Mode):
        raise UsageError(f"There is no mode {mode!r}. Use one of: {', '.join(get_args(Mode))}.")
    if text_actions and mode == "direct":
        raise UsageError("Text actions are Python code, which mode 'direct' never runs. Drop one.")
    return "text" if text_actions else "hybrid" if mode == "auto" else mode


def _check_router(router: object, is_routed: bool) -> None:
    if router is not None and not callable(router):
        raise UsageError(f"`router` must be a function of a RouterView, not {router!r}.")
    if router is not None and not is_routed:
        raise UsageError("A router needs mode 'auto', without text actions. Drop one of them.")


def _id_of(run: Run | str) -> str:
    if not isinstance(run, Run | str):
        raise UsageError(f"A run is named by its id or by the Run itself, not by {run!r}.")
    return run.id if isinstance(run, Run) else run


def _id_if_any(run: Run | str | None) -> str | None:
    return None if run is None else _id_of(run)
