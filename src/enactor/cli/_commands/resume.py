"""The flags of `enactor resume`."""

from typing import Annotated

import typer

from enactor.cli import _flags as option
from enactor.cli._exit import Exit, guarded

commands = typer.Typer()

_Approve = Annotated[
    list[str] | None,
    typer.Option("--approve", metavar="ID|all", help="Let a pending call run. Repeat for more."),
]
_Deny = Annotated[
    list[str] | None,
    typer.Option("--deny", metavar="ID|all", help="Refuse a pending call. Repeat for more."),
]
_Reason = Annotated[
    str | None, typer.Option("--reason", metavar="TEXT", help="Why the calls are denied.")
]


@commands.command("resume")
def _resume(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The id of the run.")],
    approve: _Approve = None,
    deny: _Deny = None,
    reason: _Reason = None,
    tools: option.Tools = None,
    mcp: option.Mcp = None,
    skills: option.Skills = None,
    workspace: option.Workspace = None,
    model: option.Model = None,
    base_url: option.BaseUrl = None,
    mode: option.Mode = None,
    text_actions: option.TextActions = False,
    instructions: option.Instructions = None,
    max_steps: option.MaxSteps = None,
    backend: option.Backend = None,
    journal: option.Journal = None,
    config: option.Config = None,
    as_json: option.Json = False,
) -> Exit:
    """Go on with a paused or interrupted run.

    It remembers how the run was started; a flag overrides that. On a terminal, it asks about each
    pending call that is given no decision.
    """
    from enactor.cli._options import Flags
    from enactor.cli._resume import Choices, resume_run

    flags = Flags(
        tools=tools or (),
        mcp=mcp or (),
        skills=skills,
        workspace=workspace,
        model=model,
        base_url=base_url,
        mode=mode,
        text_actions=text_actions,
        instructions=instructions,
        max_steps=max_steps,
        backend=backend,
        journal=journal,
        config=config,
    )
    choices = Choices(approve or (), deny or (), reason)
    return guarded(as_json, lambda terminal: resume_run(terminal, flags, run, choices))
