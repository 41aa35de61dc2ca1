"""`Session`: the runtime alone, for any framework."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from enactor import _threads
from enactor._threads import Origin
from enactor.sandbox import module_names, warm_up

if TYPE_CHECKING:
    from enactor.gate import Approver, Budget, Policy
    from enactor.journal import Location
    from enactor.sandbox import Container, Limits
    from enactor.session._decisions import Approvals, Denials
    from enactor.session._result import Result
    from enactor.session._skills import SkillsFolder
    from enactor.tools import ToolSearch
    from enactor.workspace import WorkspaceLike


class Session:
    """A sandboxed Python interpreter whose variables persist, with `tools` as its functions.

    Actions run one at a time, from any thread. Close it, or use it in a `with` block.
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
    ) -> None:
        preload = module_names(preload)
        warm_up(backend, preload)
        # Imported while the fork server starts, which shortens a cold start by a fifth.
        from enactor.session._core import SessionCore
        from enactor.session._setup import Setup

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
        for warning in setup.warnings:
            warnings.warn(warning, stacklevel=2)
        self._core = core = SessionCore.begin(setup, journal)
        self._backend = str((core.runtime.interpreter.config or {})["backend"])
        # A collection can happen inside any lock, so closing is left to another thread.
        self._finalizer = weakref.finalize(self, _threads.spawn, core.close)
        self._finalizer.atexit = False

    @property
    def id(self) -> str:
        """The id of this session's run in the journal."""
        return self._core.runtime.log.run.id

    @property
    def backend(self) -> str:
        """The backend in use, such as `native`."""
        return self._backend

    def run(self, code: str) -> Result:
        """Run Python. A failing action is a `Result`, not an exception."""
        return self._core.run(code, Origin())

    def call(self, name: str, arguments: Mapping[str, Any] | None = None) -> Result:
        """Make one typed call through the gate."""
        return self._core.call(name, arguments, Origin())

    def resume(self, approve: Approvals = (), deny: Denials = ()) -> Result:
        """Go on with a paused action. `deny` may map each call's id to a reason."""
        return self._core.resume(approve, deny, Origin())

    async def arun(self, code: str) -> Result:
        """`run`, with async tools awaited in the caller's event loop."""
        return await self._core.in_thread(partial(self._core.run, code))

    async def acall(self, name: str, arguments: Mapping[str, Any] | None = None) -> Result:
        """`call`, with an async tool awaited in the caller's event loop."""
        return await self._core.in_thread(partial(self._core.call, name, arguments))

    async def aresume(self, approve: Approvals = (), deny: Denials = ()) -> Result:
        """`resume`, with async tools awaited in the caller's event loop."""
        return await self._core.in_thread(partial(self._core.resume, approve, deny))

    def cancel(self) -> None:
        """End the running or paused action as `cancelled`. The session goes on."""
        self._core.cancel()

    def close(self) -> None:
        """End the sandbox. A running action is left `interrupted` once its calls have ended."""
        self._finalizer.detach()
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await _threads.in_thread(lambda _: self.close(), interrupt=lambda _: None)
