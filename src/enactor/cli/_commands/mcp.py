"""The flags of `enactor mcp`."""

from typing import Annotated

import typer

from enactor.cli import _flags as option
from enactor.cli._exit import Exit

commands = typer.Typer()

_Port = Annotated[
    int | None,
    typer.Option(
        "--port",
        metavar="N",
        min=0,
        max=65535,
        help="Serve HTTP on loopback, with the key in $ENACTOR_API_KEY. Default: stdio.",
    ),
]


@commands.command("mcp")
def _mcp(
    tools: option.Tools = None,
    mcp: option.Mcp = None,
    skills: option.Skills = None,
    workspace: option.Workspace = None,
    port: _Port = None,
    backend: option.Backend = None,
    journal: option.Journal = None,
    config: option.Config = None,
) -> Exit:
    """Offer tools to any MCP client, behind search_tools and run_python."""
    from enactor.cli._mcp import serve_mcp
    from enactor.cli._options import Flags

    flags = Flags(
        tools=tools or (),
        mcp=mcp or (),
        skills=skills,
        workspace=workspace,
        backend=backend,
        journal=journal,
        config=config,
    )
    return serve_mcp(flags, port)
