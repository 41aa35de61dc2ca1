"""`enactor mcp`: the server's process, from its flags to its signals."""

import asyncio
import contextlib
import os
import signal
from functools import partial
from typing import Annotated

from typer import Option

from enactor._errors import UsageError
from enactor.cli._config import load_config
from enactor.cli._exit import Exit, guarded
from enactor.cli._flags import CommonFlags, Flags, ToolFlags, command
from enactor.cli._options import open_toolbox, session_options
from enactor.cli._terminal import Terminal
from enactor.journal import open_journal
from enactor.serve import HttpTransport, StdioTransport, ToolServer
from enactor.session import Result

_Port = Annotated[
    int | None,
    Option(
        "--port",
        metavar="N",
        min=0,
        max=65535,
        help="Serve HTTP on loopback, with the key in $ENACTOR_API_KEY. Default: stdio.",
    ),
]


@command(ToolFlags, "helper_model", "base_url", "port", CommonFlags)
def main(flags: Flags, port: _Port = None) -> Exit:
    if port is None:
        wire = StdioTransport()  # before the terminal takes stdout
        return guarded(False, lambda terminal: _serve(terminal, flags, wire))
    return guarded(False, lambda terminal: _serve(terminal, flags, HttpTransport(port, _key())))


def _key() -> str:
    if key := os.environ.get("ENACTOR_API_KEY", "").strip():
        return key
    raise UsageError(
        "--port needs a key, since any program on this machine could connect. Set ENACTOR_API_KEY "
        "to a long random text, such as that of `openssl rand -hex 32`."
    )


def _serve(terminal: Terminal, flags: Flags, transport: StdioTransport | HttpTransport) -> Exit:
    with contextlib.ExitStack() as cleanup:
        # While starting, it interrupts, so that what has been started is ended too.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        cleanup.callback(signal.signal, signal.SIGTERM, previous)
        server = _open_server(terminal, flags, cleanup)
        asyncio.run(_run(terminal, server, transport))
        # Clients send it soon after closing stdin, and the upstream servers are still to be ended.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return Exit.DONE


def _open_server(terminal: Terminal, flags: Flags, cleanup: contextlib.ExitStack) -> ToolServer:
    config = load_config(flags.config)
    journal = open_journal(flags.journal)
    cleanup.callback(journal.release)
    options = session_options(flags, config)
    toolbox = open_toolbox(flags, config, options, journal)
    cleanup.callback(toolbox.close)
    toolbox.check_sandbox()  # if none can start, say so to the user, now
    for warning in toolbox.warnings:
        terminal.warn(warning)
    return ToolServer(toolbox, partial(_announce, terminal))


async def _run(
    terminal: Terminal, server: ToolServer, transport: StdioTransport | HttpTransport
) -> None:
    with contextlib.suppress(NotImplementedError):  # on Windows
        for ending in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(ending, transport.stop)
    terminal.say(
        f"Serving MCP on {transport.url if isinstance(transport, HttpTransport) else 'stdio'}"
    )
    async with server.running():
        await transport.serve(server)


def _announce(terminal: Terminal, run_id: str, pause: Result) -> None:
    """Clients keep stderr in log files, so arguments are left out."""
    calls = ", ".join(f"{call.id} ({call.tool})" for call in pause.pending)
    terminal.say(("paused: ", "bold yellow"), f"{run_id} needs approval for {calls}.")
