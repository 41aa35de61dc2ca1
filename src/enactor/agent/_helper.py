"""The helper model, and `delegate`: a child run in which that model acts."""

import contextlib
import dataclasses
from typing import Any, Self

from enactor._errors import ToolError, UsageError
from enactor._text import nearest
from enactor.agent._ask_model import ask_model_tool
from enactor.agent._returns import as_returns
from enactor.agent._run import load_run
from enactor.agent._runner import Runner
from enactor.gate import DELEGATE, Asker, ChildPaused, Refusal, current_asker
from enactor.journal import UNFINISHED, Not, RunRecord
from enactor.models import Model, model_name, resolve_model
from enactor.session import Options, Toolbox
from enactor.tools import FunctionTool, Provenance, Tool
from enactor.workspace import GET, SEND

MAX_DEPTH = 2  # a child may delegate, and its own child may not
_CONCURRENCY = 4
_FOREVER = 10.0**9  # its steps and each of its calls have limits of their own


@dataclasses.dataclass
class HelperModel:
    model: Model
    name: str
    depth: int = 0  # of the run that it serves

    @classmethod
    def of(cls, options: Options) -> Self:
        """An agent's server and key go with its provider. With another, they would go astray."""
        given, main = options.helper_model, options.model
        assert given is not None
        is_served = main is None or (
            isinstance(main, str)
            and isinstance(given, str)
            and main.partition(":")[0].strip() == given.partition(":")[0].strip()
        )
        try:
            model = resolve_model(
                given, *((options.base_url, options.api_key) if is_served else ())
            )
        except UsageError as error:
            raise UsageError(f"The helper model: {error}") from None
        return cls(model, given if isinstance(given, str) else model_name(model))

    def tools_for(self, toolbox: Toolbox) -> list[Tool]:
        def delegate(task: str, tools: Any = None, returns: Any = None) -> Any:
            """Have another agent do a task, with some of the tools that this code has."""
            return self._delegate(toolbox, current_asker.get(), task, tools, returns)

        # Sealed tokens stay tokens in the task, since the child's model plans too.
        delegating = FunctionTool(
            delegate,
            DELEGATE,
            {
                "allowed_callers": ["code"],
                "destinations": [],
                "concurrency": _CONCURRENCY,
                "timeout": _FOREVER,
            },
            Provenance(delegates=True),
        )
        return [ask_model_tool(self.model), delegating]

    def _delegate(self, parent: Toolbox, asker: Asker, task: str, tools: Any, returns: Any) -> Any:
        if self.depth >= MAX_DEPTH:
            raise Refusal("denied", f"Runs nest only {MAX_DEPTH} deep. Do this yourself.", "limits")
        if not task.strip():
            raise Refusal("invalid", "The task is blank.")
        journal, child = asker.account.log.journal, asker.call.child or ""
        if journal.total(RunRecord, id=child, status=Not(UNFINISHED)):  # just before a crash
            run = load_run(journal, child)
        else:
            options = _options_for_child(parent.options, self.model, tools, returns)
            helper = dataclasses.replace(self, depth=self.depth + 1)
            toolbox = Toolbox(_chosen(parent, tools), options, journal, helper, parent)
            with (
                contextlib.closing(toolbox),
                contextlib.closing(Runner(toolbox, name=self.name, kept=0)) as runner,
            ):
                run = runner.serve(task, asker)
        if run.status in ("paused", "interrupted"):
            raise ChildPaused
        if run.status != "done":
            cause = "It was cancelled." if run.status == "cancelled" else run.error
            raise ToolError(f"The delegated task was not finished, and may be partly done. {cause}")
        return run.answer


def _chosen(parent: Toolbox, names: Any) -> list[Tool]:
    """Only those that code may call: a child must be no way round `allowed_callers`."""
    usable = {entry.python_name: entry for entry in parent.tools.for_caller("code")}
    if names is None:
        return [entry.tool for entry in usable.values()]
    if not isinstance(names, list | tuple | set) or not all(isinstance(n, str) for n in names):
        raise Refusal("invalid", 'Give `tools` as a list of names, such as ["search"].')
    found = [parent.tools.find(name) for name in names]
    for name, entry in zip(names, found, strict=True):
        if not (entry and (entry.is_builtin or entry.python_name in usable)):
            hint = "".join(f" Did you mean {near!r}?" for near in nearest(name, usable))
            raise Refusal("invalid", f"This code has no tool {name[:100]!r} to pass on.{hint}")
    return [entry.tool for entry in usable.values() if entry in found]


def _options_for_child(options: Options, model: Model, tools: Any, returns: Any) -> Options:
    workspace = options.workspace
    if workspace and isinstance(tools, list | tuple | set) and not (GET in tools or SEND in tools):
        workspace = dataclasses.replace(workspace, egress=(), credentials={})
    return dataclasses.replace(
        options,
        model=model,
        model_settings={},
        base_url=None,
        api_key=None,
        context_tokens=None,
        mode="code" if options.mode == "code" else "hybrid",
        router=None,
        output_type=as_returns(returns),
        workspace=workspace,
    )
