"""`enactor run`: one task for an agent."""

from dataclasses import replace
from functools import partial
from typing import Annotated

from typer import Argument

from enactor._threads import CallerContext
from enactor.cli._approval import approver_for
from enactor.cli._exit import Exit
from enactor.cli._flags import (
    After,
    AgentFlags,
    CommonFlags,
    Flags,
    Images,
    ModelFlags,
    ToolFlags,
    command,
)
from enactor.cli._follow import ResumeHint, follow_agent
from enactor.cli._progress import Progress
from enactor.cli._recall import runner_after
from enactor.cli._terminal import Terminal

_Task = Annotated[str, Argument(metavar="TASK", help="What the agent is to do.")]


@command(ToolFlags, ModelFlags, "helper_model", AgentFlags, "after", CommonFlags, "as_json")
def main(
    terminal: Terminal, flags: Flags, task: _Task, images: Images = None, after: After = None
) -> Exit:
    progress, hint = Progress(terminal), ResumeHint.of(terminal, flags.journal)
    paths = [path.expanduser().absolute() for path in images or ()]  # the folder may change
    flags, approver = replace(flags, journal=hint.journal), approver_for(terminal, progress)
    with runner_after(terminal, flags, after, approver) as (runner, after):
        work = partial(runner.start, task, CallerContext(), progress, images=paths, after=after)
        return follow_agent(runner, work, progress, hint)
