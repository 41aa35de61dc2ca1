"""The flags of `enactor serve`."""

from typing import Annotated

import typer

from enactor.cli import _flags as option
from enactor.cli._exit import Exit, guarded

commands = typer.Typer()

_Port = Annotated[
    int,
    typer.Option("--port", metavar="N", min=0, max=65535, help="0 takes any free one."),
]
_Host = Annotated[
    str,
    typer.Option("--host", metavar="ADDRESS", help="Any but loopback lets other machines connect."),
]


@commands.command("serve")
def _serve(
    port: _Port = 8400,
    host: _Host = "127.0.0.1",
    tools: option.Tools = None,
    mcp: option.Mcp = None,
    workspace: option.Workspace = None,
    model: option.Model = None,
    base_url: option.BaseUrl = None,
    mode: option.Mode = None,
    text_actions: option.TextActions = False,
    backend: option.Backend = None,
    journal: option.Journal = None,
    config: option.Config = None,
) -> Exit:
    """Serve programmatic tool calling, sessions and runs over HTTP.

    Its keys are in $ENACTOR_API_KEY, with commas between them.
    """
    from enactor.cli._options import Flags
    from enactor.cli._serve import serve

    flags = Flags(
        tools=tools or (),
        mcp=mcp or (),
        workspace=workspace,
        model=model,
        base_url=base_url,
        mode=mode,
        text_actions=text_actions,
        backend=backend,
        journal=journal,
        config=config,
    )
    return guarded(False, lambda terminal: serve(terminal, flags, host, port))
