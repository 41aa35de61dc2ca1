"""`enactor login`: sign in to an MCP server that uses OAuth."""

import asyncio
import contextlib
import os
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator
from typing import Annotated

from typer import Argument, Option

from enactor._errors import UsageError
from enactor.cli._config import load_config
from enactor.cli._exit import Exit
from enactor.cli._flags import Flags, command
from enactor.cli._options import UserFiles
from enactor.cli._terminal import Terminal
from enactor.tools import Login, ServerList

_Server = Annotated[
    str, Argument(metavar="SERVER", help="The server's name in an MCP file or the config file.")
]
_Scopes = Annotated[
    list[str] | None,
    Option("--scope", metavar="SCOPE", help="Ask for this scope too. Repeat for more."),
]
_NoBrowser = Annotated[bool, Option("--no-browser", help="Only print the address to open.")]
_Logout = Annotated[bool, Option("--logout", help="Revoke the tokens, and remove them.")]


@command("mcp", "config", "as_json")
def main(
    terminal: Terminal,
    flags: Flags,
    server: _Server,
    scope: _Scopes = None,
    no_browser: _NoBrowser = False,
    logout: _Logout = False,
) -> Exit:
    """Where there is no browser, open the printed address on another machine, and paste the
    address that it ends at. Runs then use the tokens, and refresh them.
    """

    def show(url: str) -> None:
        terminal.say(f"To sign in to {server}, open this address:\n\n{url}\n")
        terminal.say(
            "If the browser is on another machine, it ends at a page that does not load. "
            "Paste that page's address here."
        )
        if not no_browser and _has_browser():  # some browsers do not return until they are closed
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    def on_wrong_paste() -> None:
        terminal.warn("That is not the address that this sign-in ended at. Paste the whole of it.")

    login = _find(server, UserFiles.of(flags, load_config(flags.config)).server_list())
    if logout:
        is_revoked = asyncio.run(login.sign_out())
        report = {"status": "signed_out", "revoked": bool(is_revoked)}
        text = {
            None: f"No sign-in to {server} is kept.",
            True: f"Signed out of {server}.",
            False: f"Signed out of {server}. The tokens are removed, but it did not revoke them.",
        }[is_revoked]
    elif login.is_service:
        asyncio.run(login.check_credentials())
        report = {"status": "signed_in"}
        text = f"The client credentials of {server} work. It needs no other sign-in."
    else:
        asyncio.run(login.sign_in(show, _typed_lines(), on_wrong_paste, scope or ()))
        report, text = {"status": "signed_in"}, f"Signed in to {server}."
    if terminal.as_json:
        terminal.output_json({"server": server, **report})
    else:
        terminal.output(text)
    return Exit.DONE


def _find(name: str, listed: ServerList) -> Login:
    if found := [server for server in listed.servers if server.name == name]:
        if len(found) > 1:
            raise UsageError(
                f"Several MCP servers are named {name!r}. Rename one, or pass only its file."
            )
        return Login(found[0])
    for fault in listed.faults:
        if fault.startswith(f"The MCP server {name!r} "):
            raise UsageError(fault)
    names = ", ".join(server.name for server in listed.servers)
    advice = f"Use one of: {names}." if names else "Pass its file as --mcp FILE.json."
    raise UsageError(f"There is no MCP server named {name!r}. {advice}")


def _has_browser() -> bool:
    """With no display, Python would start a text browser in the terminal that we read from."""
    is_set = any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    return is_set or sys.platform in ("darwin", "win32")


async def _typed_lines() -> AsyncIterator[str]:
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

    def read() -> None:
        # Unbuffered: a thread that still holds the lock of `sys.stdin` would abort the exit.
        with (
            contextlib.suppress(OSError, ValueError, AttributeError, RuntimeError),
            open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin,
        ):
            for line in stdin:
                loop.call_soon_threadsafe(lines.put_nowait, line)

    threading.Thread(target=read, daemon=True).start()
    while True:
        if line := (await lines.get()).decode(errors="replace").strip():
            yield line
