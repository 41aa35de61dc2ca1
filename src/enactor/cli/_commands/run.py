"""`enactor run`: one task for an agent."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from enactor._threads import CallerContext
from enactor.cli._approval import approver_for
from enactor.cli._config import load_config
from enactor.cli._exit import Exit
from enactor.cli._flags import AgentFlags, CommonFlags, Flags, ModelFlags, ToolFlags, command
from enactor.cli._follow import ResumeHint, follow_agent
from enactor.cli._options import open_runner
from enactor.cli._progress import Progress
from enactor.cli._terminal import Terminal
from enactor.journal import find_run, reading

_Task = Annotated[str, Argument(metavar="TASK", help="What the agent is to do.")]
_Images = Annotated[
    list[Path] | None,
    Option("--image", metavar="FILE", help="An image for the model and its code. Repeat for more."),
]
_After = Annotated[
    str | None, Option("--after", metavar="RUN", help="Continue that run's conversation.")
]


@command(ToolFlags, ModelFlags, AgentFlags, "after", CommonFlags, "as_json")
def main(
    terminal: Terminal, flags: Flags, task: _Task, images: _Images = None, after: _After = None
) -> Exit:
    progress, hint = Progress(terminal), ResumeHint.of(terminal, flags.journal)
    if after is not None:
        with reading(hint.journal) as journal:
            after = find_run(journal, after)
    runner = open_runner(flags, load_config(flags.config), approver_for(terminal, progress))
    work = partial(runner.start, task, CallerContext(), progress, images=images or (), after=after)
    return follow_agent(runner, work, progress, hint)
