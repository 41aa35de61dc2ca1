"""`Toolbox`: what sessions with the same options share. Its tools, and its open connections."""

import contextlib
import dataclasses
import operator
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from enactor._errors import UsageError
from enactor.gate import (
    ASK_MODEL,
    DELEGATE,
    Authority,
    Rulebook,
    caution,
    idle_globs,
    refuse_near_misses,
)
from enactor.guest.wire.skills import READ, RUN
from enactor.guest.wire.tables import for_libraries, holds_table, installed
from enactor.journal import IN_MEMORY, DatabaseUrl, Journal, open_journal, password_file
from enactor.sandbox import (
    NOTHING,
    Access,
    Sandbox,
    container_image,
    open_sandbox,
    preloaded_modules,
    refuse_if_readable,
)
from enactor.session._builtins.search import Finder
from enactor.session._builtins.unseal import unseal_tool
from enactor.session._options import Options
from enactor.tools import (
    UNSEAL,
    Entry,
    Overrides,
    Tool,
    ToolOptions,
    Toolset,
    Validated,
    check_is_list,
    merge,
    split,
)

if TYPE_CHECKING:
    from enactor.gate import Handoff
    from enactor.session._builtins.agent_skills import AgentSkills
    from enactor.session._builtins.packages import Environment, Packages
    from enactor.session._builtins.skills import SkillLibrary
    from enactor.session._files.staging import PrivateCopy


_OWNER = object()
_NEED_PYTHON = (
    "Saved functions need full Python, which the monty backend lacks. Use the native or the "
    "container backend."
)


class Helper(Protocol):
    """A model that code can call. It comes from above, since its child runs are an agent's."""

    name: str

    def tools_for(self, toolbox: "Toolbox") -> list[Tool]: ...


class Toolbox:
    """Safe from any thread. Its connections end once it is closed and nobody holds it."""

    tools: Toolset
    server_instructions: str

    def __init__(
        self,
        tools: Iterable[object],
        options: Options,
        journal: Journal | None = None,
        helper: Helper | None = None,
        parent: "Toolbox | None" = None,
    ) -> None:
        """A `journal` that is given is used in place of the options' own, and left open.

        `parent` is the toolbox of which a child run's has a part.
        """
        self.options, self.helper, self._parent = options, helper, parent
        self._journal, self._process = journal, os.getpid()
        self._lock, self._refreshing = threading.Lock(), threading.Lock()
        self._holders: set[object] = {_OWNER}
        self.finder = Finder(options.search, options.policy)
        self.skills: SkillLibrary | None = None  # saved functions
        self.agent_skills: AgentSkills | None = None  # None unless there are any
        self._skills_folder: str | None = None
        self._skill_warnings: list[str] = []
        self.packages: Packages | None = None
        self.access = NOTHING
        self.shares_kernel = True  # with its sandboxes: they are in no virtual machine
        self._readable: Sequence[str] | None = None  # the libraries of tables in its sandboxes
        self.predefined: list[str] = []  # names in code that only some options bring
        self._builtins = [self.finder.tool, *self._skill_tools(), *self._workspace_tools()]
        self._builtins += helper.tools_for(self) if helper else []
        check_is_list(tools)
        given, sources = split(tools)
        self._own = [each for each in given if not isinstance(each, ToolOptions)]
        tables = [each for each in given if isinstance(each, ToolOptions)]
        self._overrides = Overrides(tables, [source._options for source in sources])
        with contextlib.ExitStack() as connections:
            self._connected = [
                connections.enter_context(contextlib.closing(source._connect(self._confine)))
                for source in sources
            ]
            self._build()
            if self.skills:
                self.skills.refuse_clashes()
            if self.agent_skills:
                self.agent_skills.refuse_clashes(self.tools)
            if clash := next((e for e in self.tools if e.python_name in self.predefined), None):
                raise UsageError(f"A workspace needs the name {clash.name}. Rename that tool.")
            self._connections = connections.pop_all()
        said = [each.instructions for each in self._connected]
        said += [parent.server_instructions] if parent else []
        self.server_instructions = "\n".join(filter(None, said))
        self.warnings = self._source_warnings()
        if not parent:
            self.warnings += idle_globs(options.policy, options.budget.calls, self.tools)
        self.warnings += self.skills.warnings() if self.skills else []
        self.warnings += self._skill_warnings

    @cached_property
    def skill_listing(self) -> str:
        """The Agent Skills as a model is told of them, if it may read any."""
        reader = self.tools.find(READ)
        if not (self.agent_skills and reader and self.finder.may_use(reader, "code")):
            return ""
        return self.agent_skills.listing(self.options.search.budget_tokens)

    @property
    def journal(self) -> Journal:
        """Opened on first use, and again in a forked child, which needs leases of its own."""
        with self._lock:
            known = self._journal
            if known is None or (self._process != os.getpid() and known.path != IN_MEMORY):
                known = self._journal = open_journal(known.path if known else self.options.journal)
                self._process = os.getpid()
                self._connections.callback(known.release)
            return known

    def own_journal(self) -> Journal:
        """For one session to release: `:memory:` ends with it, and a removed file is made anew."""
        return open_journal(self._journal.path if self._journal else self.options.journal)

    def hold(self) -> Callable[[], None]:
        """Keep the connections open, even if the owner closes it, until the result is called."""
        with self._lock:
            if not self._holders:
                raise UsageError("This session is closed. Open a new one.")
            self._holders.add(holder := object())
        return partial(self._let_go, holder)

    def close(self) -> None:
        self._let_go(_OWNER)

    def refresh(self) -> None:
        """Take up changes to the sources' lists. `tools` is then another object."""
        if self._connected:
            with self._refreshing:
                if any(map(operator.is_not, self._lists, (c.tools for c in self._connected))):
                    self._build()

    def later_warnings(self) -> list[str]:
        """What the sources have had to say since they connected."""
        return [warning for warning in self._source_warnings() if warning not in self.warnings]

    @cached_property
    def docstrings(self) -> dict[str, str]:
        """Every tool has a name in code, so that the gate can say why one is refused there."""
        return {
            entry.python_name: entry.tool.description
            for entry in (*self.tools, *self.tools.builtins)
        }

    @cached_property
    def windows(self) -> dict[str, int] | None:
        entries = (*self.tools, *self.tools.builtins)
        return {entry.python_name: entry.window for entry in entries if entry.window} or None

    def caution(self, entry: Entry) -> str:
        """For a model: whether the tool writes, and whether its calls ask."""
        return caution(self.options.policy, entry)

    def spec(self, *, of_agent: bool = False) -> dict[str, Any]:
        """What the journal remembers with a run, and `RunSpec` reads."""
        return self.options.stored(of_agent=of_agent) | {
            "tools": [entry.name for entry in self.tools],
            "tool_options": self._overrides.stored,
            "helper_model": self.helper and self.helper.name,
            "skills": self._skills_folder,
            **({"skill_listing": self.skill_listing} if of_agent and self.skill_listing else {}),
            "server_instructions": self.server_instructions if of_agent else None,
        }

    def check_workspace(self, journal: Journal) -> None:
        if workspace := self.options.workspace:
            from enactor.sandbox import refuse_if_private

            refuse_if_private(str(workspace.path), journal.path, password_file(journal.path))

    def table_libraries(self) -> list[str]:
        """Those whose tables cross as themselves. Of another machine, only a sandbox can tell."""
        backend = self.options.backend
        if backend == "monty" or str(backend).startswith("native") or not installed():
            return [] if backend == "monty" else [*installed()]
        if self._readable is None:
            self.check_sandbox()
        return [library for library in installed() if library in (self._readable or ())]

    def as_in_code(self, value: Any) -> Any:
        """Plain data with rows for each table that code will get as rows."""
        return for_libraries(value, self.table_libraries()) if holds_table(value) else value

    def check_sandbox(self) -> None:
        """Start one and end it, so that a fault is raised before anything depends on it."""
        self.open_sandbox(self.journal).close()

    def open_sandbox(
        self,
        journal: Journal,
        packages: "Environment | None" = None,
        copy: "PrivateCopy | None" = None,
    ) -> Sandbox:
        options, access = self.options, self.access
        self.check_workspace(journal)
        refuse_if_readable(options.backend, options.preload, "journal", journal.path)
        if packages:  # preloaded modules are what make a fork slow
            access = packages.open(access, wants_spare=bool(options.preload))
        elif self.packages and self.packages.pins:  # they may bring libraries of tables
            access = dataclasses.replace(access, packages=(self.packages.listed_folder(),))
        if copy:
            access = dataclasses.replace(access, copy=copy.path, copying=copy.stand_ins.seconds)
        backend, limits = options.backend, options.limits
        file = "" if isinstance(journal.path, DatabaseUrl) else journal.path
        sandbox = open_sandbox(backend, limits, options.preload, access, file)
        self._readable = sandbox.config.get("tables", ())
        return sandbox

    # Enactor's own tools, which pass the gate like any other. A new one is added here.

    def _skill_tools(self) -> list[Tool]:
        if self.options.skills is None:
            return []
        from enactor.session._builtins.agent_skills import AgentSkills
        from enactor.session._builtins.skills import SkillLibrary, checked_folder

        folder, workspace = checked_folder(self.options.skills), self.options.workspace
        writable = Path(workspace.path) if workspace and not workspace.read_only else None
        found = AgentSkills(folder, writable, runs_scripts=self.options.backend != "monty")
        self._skills_folder, self._skill_warnings = str(folder), [*found.warnings]
        library, tools = SkillLibrary(folder), []
        if found.runs_scripts:
            self.skills = library
            self.finder.extras.append(library.documents)
            tools += library.builtins
        elif not found:
            raise UsageError(
                " ".join([*found.warnings, _NEED_PYTHON, "Or leave `skills` out."]),
            )
        elif names := library.names():
            self._skill_warnings.append(f"{_NEED_PYTHON} Left out: {', '.join(names)}.")
        if found:
            self.agent_skills = found
            self.finder.extras.append(found.documents)
            self.predefined += [READ, RUN] if found.runs_scripts else [READ]
            tools += found.builtins()
        return tools

    def _workspace_tools(self) -> list[Tool]:
        options = self.options
        tools: list[Tool] = []
        if (workspace := options.workspace) is None:
            return []
        self.access = Access(
            folder=str(workspace.path),
            read_only=workspace.read_only,
            expose=tuple(workspace.expose),
            skills=self._skills_folder,
            egress=tuple(workspace.egress),
        )
        self.predefined.append("run_shell")
        if options.backend != "monty":
            from enactor.session._builtins.packages import Packages

            image = container_image(options.backend, options.preload)
            self.shares_kernel = image is None or image.shares_kernel
            self.packages = Packages(workspace, partial(preloaded_modules, options.preload), image)
            tools.append(self.packages.tool)
            self.predefined.append(self.packages.tool.name)
        elif workspace.packages:
            raise UsageError("`packages` needs the native backend or a container, not monty.")
        if workspace.egress:
            from enactor.session._builtins.egress import egress_tools

            tools += egress_tools(workspace, options.backend)
        return tools

    def _source_warnings(self) -> list[str]:
        return [*(w for each in self._connected for w in each.warnings), *self._overrides.warnings]

    def _build(self) -> None:
        options, lists = self.options, [each.tools for each in self._connected]
        merged, is_whole = merge(self._own, lists), not self._source_warnings()
        merged = self._overrides.apply(merged, [*map(len, lists)], is_whole=is_whole)
        inherits = self._parent and self._parent.tools.has_untrusted
        unseal = [unseal_tool()] if inherits or any(tool.untrusted for tool in merged) else []
        tools = Toolset(merged, [*self._builtins, *unseal], self.table_libraries)
        _refuse_clashes(tools)
        if not self._parent:
            refuse_near_misses(options.policy, options.budget.calls, tools)
        self._lists = lists
        if self.access.egress:
            from enactor.session._builtins.egress import refuse_clashes

            refuse_clashes(tools)
        self.authority = Authority(tools, Rulebook(options.policy), options.approver, self._handoff)
        self.tools = self.finder.tools = tools
        if self.skills:
            self.skills.tools = tools
        vars(self).pop("docstrings", None)
        vars(self).pop("windows", None)

    def _let_go(self, holder: object) -> None:
        with self._lock:
            is_last = self._holders == {holder}
            self._holders.discard(holder)
        if is_last:
            self._connections.close()

    def _confine(self, command: Sequence[str], readable: Sequence[str]) -> list[str]:
        from enactor.sandbox import confine

        return confine(command, readable, self.options.limits)

    def _handoff(self, entry: Entry, validated: Validated) -> "Handoff":
        from enactor.gate import Handoff

        limits = self.options.limits
        return Handoff(entry, validated, self.options.workspace, limits.memory_mb, limits.disk_mb)


def _refuse_clashes(tools: Toolset) -> None:
    needs = {ASK_MODEL: "a helper model", DELEGATE: "a helper model", UNSEAL: "an untrusted tool"}
    taken = needs.keys() & {entry.name for entry in tools.builtins}
    for entry in tools if taken else ():
        for name in taken.intersection(entry.spellings[:3]):
            raise UsageError(
                f"With {needs[name]}, {name} is Enactor's own. Rename the tool {entry.name}, "
                'with tool(function, name="another_name").'
            )
