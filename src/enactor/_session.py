"""`Session`: the runtime alone, for any framework."""

from __future__ import annotations

import contextlib
import warnings
import weakref
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from enactor import _threads
from enactor._errors import UsageError
from enactor._loading import loading
from enactor.sandbox import module_names, warm_up
from enactor.session import Driver

if TYPE_CHECKING:
    from pydantic_ai.models import Model as LibraryModel

    from enactor.gate import Approver, Budget, Policy
    from enactor.journal import Location
    from enactor.models import Model, Usage
    from enactor.sandbox import Container, Limits
    from enactor.session import Approvals, Decisions, Denials, Result, SkillsFolder
    from enactor.tools import ToolSearch
    from enactor.workspace import WorkspaceLike


class Session:
    """A sandboxed Python interpreter whose variables persist, with `tools` as its functions.

    Each piece of code that it runs is an action. Actions run one at a time, from any thread. Close
    the session, or use it in a `with` or `async with` block.

    Args:
        tools: Functions, `Tool`s, `mcp_tools(...)`, `openapi_tools(...)` and other frameworks'
            tools.
        limits: The time, memory and output that code may use.
        policy: Which calls run, ask or are denied. By default a write asks, and the rest run.
        budget: Caps on the calls of the whole session.
        approver: A function, sync or async, that takes a `Call` that asks and returns `True` or
            `False`. Without an approver, such a call pauses the action.
        backend: The kind of sandbox: `auto`, `native`, `container`, `monty`, `ray` or a
            `Container`.
        journal: The SQLite file or `postgresql://` URL where every action and call is recorded.
            `":memory:"` keeps nothing. By default it is `$ENACTOR_JOURNAL`, or else
            `enactor/journal.db` in your state folder.
        preload: Modules to import once, before any sandbox starts, such as `["pandas"]`. Code then
            does not wait for them.
        search: How `search_tools` ranks tools.
        skills: A folder of Agent Skills (`NAME/SKILL.md`), where code also saves functions.
        workspace: A folder of yours as the code's working directory, or a `Workspace`.
        deps: Any object, which tools get as `ToolContext.deps`. It is never stored.
        metadata: JSON that is stored with the session, for tools, rules and approvers.
        helper_model: Any model that an `Agent` takes. It gives code `ask_model` and `delegate`.
        base_url: Another server for the helper model.
        api_key: The key for `base_url`. By default it is `$ENACTOR_MODEL_API_KEY`.

    Example:
        ```python
        from enactor import Session

        def stock(item: str) -> int:
            "How many are on the shelf."
            return 12

        with Session([stock]) as session:
            session.run("bolts = stock('bolt')")
            print(session.run("bolts * 2").value)  # 24
        ```
    """

    def __init__(
        self,
        tools: Iterable[object] = (),
        *,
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
        deps: Any = None,
        metadata: Mapping[str, Any] | None = None,
        helper_model: str | Model | LibraryModel | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        preload = module_names(preload)
        warm_up(backend, preload)
        with loading():  # only now, so that the fork server starts meanwhile
            from enactor.agent import toolbox_for
            from enactor.session import LiveSession, Options

        options = Options.of(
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
            deps=deps,
            metadata=metadata,
            helper_model=helper_model,
            base_url=base_url,
            api_key=api_key,
        )
        if helper_model is None and (base_url or api_key):
            raise UsageError("`base_url` and `api_key` serve a `helper_model`, and none is given.")
        with contextlib.closing(toolbox_for(tools, options)) as toolbox:
            for warning in toolbox.warnings:
                warnings.warn(warning, stacklevel=2)
            self._live = live = LiveSession.open(toolbox)
        self._backend = str((live.sandbox or {})["backend"])
        # A collection can happen inside any lock, so closing is left to another thread.
        self._finalizer = weakref.finalize(self, _threads.spawn, live.close)
        self._finalizer.atexit = False

    @property
    def id(self) -> str:
        """The id of this session's run in the journal."""
        return self._live.id

    @property
    def backend(self) -> str:
        """The backend in use, such as `native`."""
        return self._backend

    @property
    def description(self) -> str:
        """What to tell a model of the tool that runs its code here, in a loop of your own.

        It gives the sandbox's limits and the stubs of the tools or, if those are too many, how to
        search for them. Read it for each request if an MCP server may change its tools.
        """
        from enactor.agent import description_of

        return description_of(self._live.toolbox)

    @property
    def usage(self) -> Usage:
        """What its code has spent through `ask_model` and `delegate`."""
        from enactor.agent import helper_usage

        self._live.log.flush()
        return helper_usage(self._live.log.journal, self.id)

    def run(self, code: str, *, variables: Mapping[str, Any] | None = None) -> Result:
        """Run Python. A failing action is a `Result`, not an exception.

        Args:
            code: Statements. The value of a last expression becomes the result's `value`.
            variables: Plain data to set first, by name. They stay set.
        """
        return self._live.answered(self._live.run(code, Driver(), variables))

    def call(self, name: str, arguments: Mapping[str, Any] | None = None) -> Result:
        """Make one typed call through the gate.

        Args:
            name: The tool's name.
            arguments: Its arguments, as plain data.
        """
        return self._live.call(name, arguments, Driver())

    def resume(
        self,
        approve: Approvals = (),
        deny: Denials = (),
        *,
        by: str | None = None,
        allow: Mapping[str, int] | None = None,
    ) -> Result:
        """Go on with a paused action.

        Args:
            approve: The pending calls that may run, or their ids. A plan's id approves all of it.
            deny: The pending calls that may not run, or their ids. A dict from each id to a reason
                also tells the code why, in its `ToolError`.
            by: Who decided, for the trace and for `ToolContext.approved_by`.
            allow: For each tool, how many calls may run unasked from here on, pending ones first.
        """
        decisions = _decisions(approve, deny, by, allow)
        return self._live.answered(self._live.resume(decisions, Driver()))

    async def arun(self, code: str, *, variables: Mapping[str, Any] | None = None) -> Result:
        """Do what `run` does, with async tools awaited in the caller's event loop.

        Cancelling the task that awaits it cancels the action.
        """
        run = partial(self._live.run, code, variables=variables)
        return self._live.answered(await self._live.in_thread(run))

    async def acall(self, name: str, arguments: Mapping[str, Any] | None = None) -> Result:
        """Do what `call` does, with an async tool awaited in the caller's event loop."""
        return await self._live.in_thread(partial(self._live.call, name, arguments))

    async def aresume(
        self,
        approve: Approvals = (),
        deny: Denials = (),
        *,
        by: str | None = None,
        allow: Mapping[str, int] | None = None,
    ) -> Result:
        """Do what `resume` does, with async tools awaited in the caller's event loop."""
        resume = partial(self._live.resume, _decisions(approve, deny, by, allow))
        return self._live.answered(await self._live.in_thread(resume))

    def cancel(self) -> None:
        """End the running or paused action as `cancelled`. The session goes on."""
        self._live.cancel()

    def close(self) -> None:
        """End the sandbox. A running action is left `interrupted` once its calls have ended."""
        self._finalizer.detach()
        self._live.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await _threads.to_thread(self.close)


def _decisions(
    approve: Approvals, deny: Denials, by: str | None, allow: Mapping[str, int] | None
) -> Decisions:
    from enactor.session import Decisions  # not above: see `Session.__init__`

    return Decisions(approve, deny, by, allow)
