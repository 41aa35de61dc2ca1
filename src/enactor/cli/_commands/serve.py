"""`enactor serve`: from flags, keys and the config file to a running server."""

import contextlib
import os
import signal
from collections.abc import Iterator
from typing import Annotated

from typer import Option

from enactor._errors import UsageError
from enactor.cli._config import Config, load_config
from enactor.cli._exit import Exit
from enactor.cli._flags import CommonFlags, Flags, ModelFlags, command
from enactor.cli._heap import keep_heap_compact
from enactor.cli._options import choose_model, helpers_server, open_toolbox, options_for
from enactor.cli._terminal import Terminal
from enactor.journal import IN_MEMORY, open_journal
from enactor.models import check_settings
from enactor.session import Toolbox

_Port = Annotated[
    int,
    Option(
        "--port",
        metavar="N",
        min=0,
        max=65535,
        help="The port to serve on. With 0 it takes a free one, and prints it on stderr.",
    ),
]
_Host = Annotated[
    str,
    Option(
        "--host",
        metavar="ADDRESS",
        help="The address to listen on. Any but loopback lets other machines connect. The "
        "server has no TLS, so put a proxy in front of it then.",
    ),
]


@command(
    "tools", "mcp", "workspace", ModelFlags, "helper_model", "mode", "text_actions", CommonFlags
)
def main(terminal: Terminal, flags: Flags, port: _Port = 8400, host: _Host = "127.0.0.1") -> Exit:
    """Its keys are in $ENACTOR_API_KEY, with commas between them."""
    keys = _keys()
    keep_heap_compact()
    # Here, so that a missing extra is explained.
    from enactor.serve import ListeningSocket, RestServer

    with contextlib.ExitStack() as cleanup:
        # While starting, it interrupts, so that what has been started is ended too.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        listener = cleanup.enter_context(contextlib.closing(ListeningSocket(host, port)))
        config = load_config(flags.config)
        toolbox = _checked_toolbox(flags, config, len(keys), cleanup)
        for warning in (*toolbox.warnings, *_not_honoured(config, toolbox)):
            terminal.warn(warning)
        if not listener.is_loopback:
            terminal.warn(
                "This address is not loopback: other machines can connect, and keys travel "
                "unencrypted. Put a proxy with TLS in front."
            )
        server = RestServer(toolbox, config.serve, keys)
        terminal.say(f"Serving on {listener.url}")
        server.run([listener.socket])
    return Exit.DONE


def _not_honoured(config: Config, toolbox: Toolbox) -> Iterator[str]:
    if config.skills:
        yield "`skills` is not used: the server offers none."
    if config.budget.tokens or config.budget.cost:
        yield "`tokens` and `cost` in [budget] cap runs and sessions. They do not cap /v1/messages."
    if config.tools and not toolbox.tools:  # with any, a name that matches none is an error
        yield (
            "[tools] has no effect: the server has no tools of its own, and those that clients "
            "send to /v1/messages take no options."
        )


def _keys() -> set[str]:
    if keys := {key.strip() for key in os.environ.get("ENACTOR_API_KEY", "").split(",")} - {""}:
        return keys
    raise UsageError(
        "The server needs a key, since any program on this machine could connect. Set "
        "ENACTOR_API_KEY to a long random text, such as that of `openssl rand -hex 32`."
    )


def _checked_toolbox(
    flags: Flags, config: Config, keys: int, cleanup: contextlib.ExitStack
) -> Toolbox:
    """Whatever would fail every request is said now, to the user."""
    acting = {"mode": flags.mode or config.mode, "text_actions": flags.text_actions}
    model, base_url = None, flags.base_url or config.base_url
    if flags.model or config.model:
        model, base_url = choose_model(flags, config)
    elif flags.helper_model or config.helper_model:
        base_url = helpers_server(flags, config)
    options = options_for(flags, config, model=model, base_url=base_url, skills=None, **acting)
    if model is None:
        check_settings(options.model_settings)
    if options.workspace and keys > 1 and not options.workspace.read_only:
        raise UsageError(
            "With several keys, each could read and change the others' files in the workspace. "
            "Start a server for each key, or set `read_only = true` in [workspace]."
        )
    journal = open_journal(flags.journal)
    cleanup.callback(journal.release)
    if journal.path == IN_MEMORY:
        raise UsageError(
            "The server keeps owners and paused runs in its journal. Name a file or a database."
        )
    toolbox = open_toolbox(flags, config, options, journal)
    cleanup.callback(toolbox.close)
    toolbox.check_sandbox()
    return toolbox
