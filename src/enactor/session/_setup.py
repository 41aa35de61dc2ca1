"""The options that `Session` and `Agent` share, checked once."""

import contextlib
import dataclasses
import operator
import threading
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from enactor._errors import UsageError
from enactor.gate import (
    Approver,
    Authority,
    Budget,
    Policy,
    Rulebook,
    idle_globs,
    refuse_near_misses,
)
from enactor.sandbox import (
    NOTHING,
    Access,
    Backend,
    Limits,
    Sandbox,
    module_names,
    open_sandbox,
    preloaded_modules,
    refuse_if_readable,
    resolve_backend,
)
from enactor.session._search import Finder
from enactor.tools import Entry, Tool, ToolSearch, Toolset, Validated, check_is_list, merge, split
from enactor.workspace import WorkspaceLike, as_workspace, remembered

if TYPE_CHECKING:
    from enactor.gate import Handoff
    from enactor.session._packages import Environment, Packages
    from enactor.session._skills import SkillLibrary, SkillsFolder

T = TypeVar("T")
_DEFAULT_LIMITS, _DEFAULT_POLICY, _DEFAULT_BUDGET = Limits(), Policy(), Budget()


class Setup:
    def __init__(
        self,
        tools: Iterable[object],
        *,
        limits: Limits | None,
        policy: Policy | None,
        budget: Budget | None = None,
        approver: Approver | None,
        backend: Backend,
        preload: Iterable[str],
        search: ToolSearch | None = None,
        skills: "SkillsFolder | None" = None,
        workspace: WorkspaceLike | None = None,
    ) -> None:
        self.limits = _checked("limits", limits, _DEFAULT_LIMITS)
        self.policy = _checked("policy", policy, _DEFAULT_POLICY)
        self.budget = _checked("budget", budget, _DEFAULT_BUDGET)
        if approver is not None and not callable(approver):
            raise UsageError(f"`approver` must be a function of a Call, not {approver!r}.")
        self.preload = module_names(preload)
        if workspace is not None and backend == "ray":
            raise UsageError(
                "A workspace needs the native backend: a Ray node does not see the driver's "
                "folders. Use backend='native', or give the code a tool that returns the data."
            )
        self.backend = resolve_backend(backend)
        self.workspace = None if workspace is None else as_workspace(workspace)
        self.access = NOTHING
        if self.workspace:
            self.access = Access(
                folder=str(self.workspace.path),
                read_only=self.workspace.read_only,
                expose=tuple(self.workspace.expose),
            )
        self._approver = approver
        self.builtins: list[Tool] = []  # Enactor's own tools, which pass the gate like any other
        self.finder = Finder(_checked("search", search, ToolSearch()), self.policy)
        self.builtins.append(self.finder.tool)
        self.skills: SkillLibrary | None = None
        if skills is not None:
            from enactor.session import _skills

            self.skills = _skills.SkillLibrary(skills, self.backend)
            self.builtins += self.skills.builtins
            self.finder.extras.append(self.skills.documents)
            if self.workspace:
                self.access = dataclasses.replace(self.access, skills=str(self.skills.folder))
        self.packages = self._packages()
        self.predefined: list[str] = []  # the builtins that only some setups give to code
        if self.workspace:
            self.predefined.append("run_shell")
        if self.packages:
            self.builtins.append(self.packages.tool)
            self.predefined.append(self.packages.tool.name)
        if self.workspace and self.workspace.egress:
            from enactor.session._egress import egress_tools

            self.builtins += egress_tools(self.workspace, self.backend)
            self.access = dataclasses.replace(self.access, egress=tuple(self.workspace.egress))
        self._refreshing = threading.Lock()
        check_is_list(tools)
        self._own, sources = split(tools)
        with contextlib.ExitStack() as connections:
            self._connected = [
                connections.enter_context(contextlib.closing(source._connect(self._confine)))
                for source in sources
            ]
            self._build()
            if self.skills:
                self.skills.refuse_clashes()
            if clash := next((e for e in self.tools if e.python_name in self.predefined), None):
                raise UsageError(f"A workspace needs the name {clash.name}. Rename that tool.")
            self._connections = connections.pop_all()
        self.warnings = [warning for each in self._connected for warning in each.warnings]
        self.warnings += idle_globs(self.policy, self.budget.calls, self.tools)
        self.warnings += self.skills.warnings() if self.skills else []

    def refresh(self) -> None:
        """Take up changes to the sources' lists. `tools` is then another object."""
        if self._connected:
            with self._refreshing:
                if any(map(operator.is_not, self._lists, (c.tools for c in self._connected))):
                    self._build()

    def later_warnings(self) -> list[str]:
        """What the sources have had to say since they connected."""
        return [w for each in self._connected for w in each.warnings if w not in self.warnings]

    def close(self) -> None:
        self._connections.close()

    def _packages(self) -> "Packages | None":
        if self.workspace and str(self.backend).startswith("native"):
            from enactor.session._packages import Packages

            return Packages(self.workspace, partial(preloaded_modules, self.preload))
        if self.workspace and self.workspace.packages:
            raise UsageError("`packages` needs the native backend. A container has its image's.")
        return None

    def _confine(self, command: Sequence[str], readable: Sequence[str]) -> list[str]:
        from enactor.sandbox import confine

        return confine(command, readable, self.limits)

    def _handoff(self, entry: Entry, validated: Validated) -> "Handoff":
        from enactor.gate import Handoff

        return Handoff(entry, validated, self.workspace, self.limits.memory_mb, self.limits.disk_mb)

    def _build(self) -> None:
        lists = [each.tools for each in self._connected]
        tools = Toolset(merge(self._own, lists), self.builtins)
        refuse_near_misses(self.policy, self.budget.calls, tools)
        self._lists = lists
        if self.access.egress:
            from enactor.session._egress import refuse_clashes

            refuse_clashes(tools)
        self.authority = Authority(tools, Rulebook(self.policy), self._approver, self._handoff)
        self.tools = self.finder.tools = tools
        if self.skills:
            self.skills.tools = tools
        vars(self).pop("docstrings", None)

    def check_workspace(self, journal: str) -> None:
        if self.workspace:
            from enactor.sandbox import refuse_if_private

            refuse_if_private(str(self.workspace.path), journal)

    def open_sandbox(
        self, journal: str, packages: "Environment | None" = None, copy: str | None = None
    ) -> Sandbox:
        self.check_workspace(journal)
        refuse_if_readable(self.backend, self.preload, "journal", journal)
        access = self.access
        if packages:  # preloaded modules are what make a fork slow
            access = packages.open(access, wants_spare=bool(self.preload))
        access = dataclasses.replace(access, copy=copy) if copy else access
        return open_sandbox(self.backend, self.limits, self.preload, access, journal)

    @cached_property
    def docstrings(self) -> dict[str, str]:
        """Every tool has a name in code, so that the gate can say why one is refused there."""
        return {
            entry.python_name: entry.tool.description
            for entry in (*self.tools, *self.tools.builtins)
        }

    def options(self) -> dict[str, Any]:
        """What the journal remembers. Functions cannot be stored, so only their presence is."""
        policy = self.policy
        return {
            "tools": [entry.name for entry in self.tools],
            "limits": {f.name: getattr(self.limits, f.name) for f in dataclasses.fields(Limits)},
            "policy": {"allow": policy.allow, "ask": policy.ask, "deny": policy.deny},
            "budget": vars(self.budget),
            "rules": len(policy.rules),
            "backend": self.backend if isinstance(self.backend, str) else "container",
            "container": None if isinstance(self.backend, str) else vars(self.backend),
            "preload": self.preload,
            "workspace": self.workspace and remembered(self.workspace),
            "pins": self.packages and self.packages.pins,
            "skills": self.skills and str(self.skills.folder),
        }


def _checked(name: str, given: T | None, default: T) -> T:
    if given is not None and not isinstance(given, type(default)):
        raise UsageError(f"`{name}` must be a {type(default).__name__}, not {given!r}.")
    return default if given is None else given
