"""`Agent`: a model, its tools, and the loop between them."""

import contextlib
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from enactor import _threads
from enactor._errors import UsageError
from enactor._threads import CallerContext
from enactor.agent._events import Stream, Work
from enactor.agent._images import ImageLike
from enactor.agent._router.routing import Router
from enactor.agent._run import Run, Status
from enactor.agent._setup import runner_for
from enactor.gate import Approver, Budget, Policy
from enactor.journal import Location
from enactor.models import Model
from enactor.sandbox import Container, Limits
from enactor.session import (
    Approvals,
    Decisions,
    Denials,
    Mode,
    Options,
    RunInputs,
    SkillsFolder,
    Toolbox,
)
from enactor.tools import ToolSearch
from enactor.workspace import WorkspaceLike

if TYPE_CHECKING:
    from pydantic_ai.models import Model as LibraryModel


class Agent:
    """Runs tasks with `model`, which acts by typed calls, by sandboxed Python, or by both.

    One agent can run many tasks at once, from any threads. Each has variables of its own.

    Args:
        model: `provider:name`, a Pydantic AI model, or any object that is a `Model`.
        tools: Functions, `Tool`s, `mcp_tools(...)`, `openapi_tools(...)` and other frameworks'
            tools.
        mode: How the model acts: `direct` by typed calls, `code` by Python, `hybrid` by either,
            or `auto`, in which a router chooses at each step.
        instructions: Standing orders for the model.
        output_type: The type of the answer: any type that pydantic can validate and give a JSON
            Schema for. An answer that does not fit goes back to the model. By default the answer is
            text.
        max_steps: The most turns that the model gets in one run. Past that, the run fails.
        context_tokens: The size of the model's context window, for a model whose window Enactor
            cannot look up. A history that outgrows the window is shortened.
        model_settings: Pydantic AI's settings, a provider's own included, such as `max_tokens`,
            `temperature` and `thinking`. One that the model does not have is an error.
        base_url: Another server for the model.
        api_key: The key for `base_url`. By default it is `$ENACTOR_MODEL_API_KEY`.
        text_actions: Run a reply's Python blocks, for a model without tool calling.
        limits: The time, memory and output that code may use.
        policy: Which calls run, ask or are denied. By default a write asks, and the rest run.
        budget: Caps on the tokens, cost and calls of each run.
        approver: A function, sync or async, that takes a `Call` that asks and returns `True` or
            `False`. Without an approver, such a call pauses the run.
        backend: The kind of sandbox: `auto`, `native`, `container`, `monty`, `ray` or a
            `Container`.
        journal: The SQLite file or `postgresql://` URL where every action and call is recorded.
            `":memory:"` keeps nothing. By default it is `$ENACTOR_JOURNAL`, or else
            `enactor/journal.db` in your state folder.
        preload: Modules to import once, before any sandbox starts, such as `["pandas"]`. Code then
            does not wait for them.
        search: When tools are too many to send, and how `search_tools` ranks them.
        skills: A folder of Agent Skills (`NAME/SKILL.md`), where code also saves functions.
        workspace: A folder of yours as the code's working directory, or a `Workspace`.
        router: A function of a `RouterView` that chooses the mode of each step, in `auto`.
        helper_model: Any model. It gives code `ask_model` and `delegate`. If its provider is
            that of `model`, it shares `base_url` and `api_key`.

    Example:
        ```python
        from enactor import Agent
        from enactor.models import ScriptedModel

        with Agent(ScriptedModel(["There are 12."])) as agent:  # or "anthropic:MODEL"
            print(agent.run("How many bolts are in stock?").answer)  # There are 12.
        ```
    """

    def __init__(
        self,
        model: "str | Model | LibraryModel",
        tools: Iterable[object] = (),
        *,
        mode: Mode = "auto",
        instructions: str | None = None,
        output_type: Any = None,
        max_steps: int = 20,
        context_tokens: int | None = None,
        model_settings: Mapping[str, Any] | None = None,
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
        helper_model: "str | Model | LibraryModel | None" = None,
    ) -> None:
        options = Options.of(
            model=model,
            mode=mode,
            instructions=instructions,
            output_type=output_type,
            max_steps=max_steps,
            context_tokens=context_tokens,
            model_settings=model_settings,
            base_url=base_url,
            api_key=api_key,
            text_actions=text_actions,
            limits=limits,
            policy=policy,
            budget=budget,
            approver=approver,
            backend=backend,
            journal=journal,
            preload=preload,
            search=search,
            skills=skills,
            workspace=workspace,
            router=router,
            helper_model=helper_model,
        )
        self._runner = runner_for(tools, options)

    def run(
        self,
        task: str,
        images: Iterable[ImageLike] = (),
        *,
        after: Run | str | None = None,
        deps: Any = None,
        metadata: Mapping[str, Any] | None = None,
        variables: Mapping[str, Any] | None = None,
        instructions: str | None = None,
    ) -> Run:
        """Work on a task, until the model answers or a call must wait for a decision.

        A provider's failure, a sandbox that cannot start and the step limit each give a run whose
        status is `failed`. A wrong argument or a missing key raises `UsageError`.

        Args:
            task: What to do, in words.
            images: Paths, bytes or PIL images. The model sees them, and code has them as `images`.
            after: A finished run, or its id. The new run continues its conversation, with its
                variables.
            deps: Any object, which tools get as `ToolContext.deps`. It is never stored.
            metadata: JSON that is stored with the run, for tools, rules, approvers and `runs`. The
                model never sees it.
            variables: Plain data for code, by name. The model is told their names and shapes.
            instructions: Orders that are added to the agent's own, for this run alone.
        """
        return self._starting(task, images, after, deps, metadata, variables, instructions)(
            CallerContext(), None
        )

    async def arun(
        self,
        task: str,
        images: Iterable[ImageLike] = (),
        *,
        after: Run | str | None = None,
        deps: Any = None,
        metadata: Mapping[str, Any] | None = None,
        variables: Mapping[str, Any] | None = None,
        instructions: str | None = None,
    ) -> Run:
        """Do what `run` does, with async tools awaited in the caller's event loop.

        Cancelling the task that awaits it cancels the run.
        """
        return await self._awaited(
            self._starting(task, images, after, deps, metadata, variables, instructions)
        )

    def stream(
        self,
        task: str,
        images: Iterable[ImageLike] = (),
        *,
        after: Run | str | None = None,
        deps: Any = None,
        metadata: Mapping[str, Any] | None = None,
        variables: Mapping[str, Any] | None = None,
        instructions: str | None = None,
    ) -> Stream:
        """Do what `run` does, as a series of `Event`s. The last one holds the run.

        Read the stream once, with `for` or `async for`. Leaving the loop early cancels the run. The
        run does not wait for its reader, so use an approver, not an event, to stop a call.
        """
        return Stream(
            self._starting(task, images, after, deps, metadata, variables, instructions),
            self._runner.cancel_for,
        )

    def resume(
        self,
        run_id: Run | str,
        approve: Approvals = (),
        deny: Denials = (),
        *,
        by: str | None = None,
        allow: Mapping[str, int] | None = None,
        deps: Any = None,
    ) -> Run:
        """Go on with a paused or interrupted run, in this process or any other.

        Args:
            run_id: The run, or its id.
            approve: The pending calls that may run, or their ids. A plan's id approves all of it.
            deny: The pending calls that may not run, or their ids. A dict from each id to a reason
                also tells the model why.
            by: Who decided, for the trace and for `ToolContext.approved_by`.
            allow: For each tool, how many calls may run unasked in this run, pending ones first.
            deps: What tools get as `ToolContext.deps`. A run that was given any needs them again,
                because they are never stored.
        """
        return self._resuming(run_id, Decisions(approve, deny, by, allow), deps)(
            CallerContext(), None
        )

    async def aresume(
        self,
        run_id: Run | str,
        approve: Approvals = (),
        deny: Denials = (),
        *,
        by: str | None = None,
        allow: Mapping[str, int] | None = None,
        deps: Any = None,
    ) -> Run:
        """Do what `resume` does, with async tools awaited in the caller's event loop."""
        return await self._awaited(
            self._resuming(run_id, Decisions(approve, deny, by, allow), deps)
        )

    def stream_resume(
        self,
        run_id: Run | str,
        approve: Approvals = (),
        deny: Denials = (),
        *,
        by: str | None = None,
        allow: Mapping[str, int] | None = None,
        deps: Any = None,
    ) -> Stream:
        """Do what `resume` does, as a series of `Event`s like that of `stream`."""
        return Stream(
            self._resuming(run_id, Decisions(approve, deny, by, allow), deps),
            self._runner.cancel_for,
        )

    def get(self, run_id: Run | str) -> Run:
        """Read a run from the journal as it stands. This runs nothing."""
        return self._runner.get(_id_of(run_id))

    def runs(
        self,
        *,
        status: Status | None = None,
        metadata: Mapping[str, Any] | None = None,
        limit: int | None = None,
    ) -> list[Run]:
        """List the journal's runs, the newest first, whichever agent or process made them.

        Args:
            status: List only the runs with this status, such as `paused`.
            metadata: List only the runs whose metadata has these keys, with these values.
            limit: The most runs to list.
        """
        return self._runner.runs(status, metadata, limit)

    def cancel(self, run_id: Run | str | None = None) -> None:
        """End one running or paused run as `cancelled`; or, with no id, all that are running."""
        self._runner.cancel(_id_if_any(run_id))

    def close(self) -> None:
        """Let the calls in flight end, leave running runs `interrupted`, and end all sandboxes.

        Any agent on the same journal can resume them. To end them for good, `cancel` first.
        """
        self._runner.close()

    # The work that these return keeps the agent alive, for as long as a stream holds it.

    def _starting(
        self,
        task: str,
        images: Iterable[ImageLike],
        after: Run | str | None,
        deps: Any,
        metadata: Mapping[str, Any] | None,
        variables: Mapping[str, Any] | None,
        instructions: str | None,
    ) -> Work:
        inputs = RunInputs(deps=deps, metadata=metadata, instructions=instructions)
        return lambda origin, listener: self._runner.start(
            task,
            origin,
            listener,
            images=images,
            after=_id_if_any(after),
            variables=variables,
            inputs=inputs,
        )

    def _resuming(self, run: Run | str, decisions: Decisions, deps: Any) -> Work:
        return lambda origin, listener: self._runner.resume(
            _id_of(run), decisions, origin, listener, deps
        )

    async def _awaited(self, work: Work) -> Run:
        return await _threads.in_thread(lambda origin: work(origin, None), self._runner.cancel_for)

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
        await _threads.to_thread(self.close)


def toolbox_of(agent: Agent) -> Toolbox:
    """For the harness, which reads a user's agent's options and journal, and changes nothing."""
    return agent._runner.toolbox


def model_of(agent: Agent) -> str:
    return agent._runner.model_name


def _id_of(run: Run | str) -> str:
    if not isinstance(run, Run | str):
        raise UsageError(f"A run is named by its id or by the Run itself, not by {run!r}.")
    return run.id if isinstance(run, Run) else run


def _id_if_any(run: Run | str | None) -> str | None:
    return None if run is None else _id_of(run)
