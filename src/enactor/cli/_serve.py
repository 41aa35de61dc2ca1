"""`enactor serve`: from flags, keys and the config file to a running server."""

import contextlib
import os
import signal
from typing import cast

from enactor._errors import UsageError
from enactor.agent import Mode, style_of
from enactor.cli._config import load_config
from enactor.cli._exit import Exit
from enactor.cli._settings import Flags, UserFiles, choose_model
from enactor.cli._terminal import Terminal
from enactor.journal import IN_MEMORY, open_journal
from enactor.models import resolve_model
from enactor.serve import Settings
from enactor.session import Setup
from enactor.tools import shared


def serve(terminal: Terminal, flags: Flags, host: str, port: int) -> Exit:
    keys = _keys()
    # Here, so that a missing extra is explained.
    from enactor.serve import Listener, Server

    with contextlib.ExitStack() as cleanup:
        # While starting, it interrupts, so that what has been started is ended too.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        listener = cleanup.enter_context(contextlib.closing(Listener(host, port)))
        settings = _settings(flags, len(keys), cleanup)
        for warning in _try_out(settings):
            terminal.warn(warning)
        if not listener.is_loopback:
            terminal.warn(
                "This address is not loopback: other machines can connect, and keys travel "
                "unencrypted. Put a proxy with TLS in front."
            )
        server = Server(settings, keys)
        terminal.say(f"Serving on {listener.url}")
        server.run([listener.socket])
    return Exit.DONE


def _keys() -> set[str]:
    if keys := {key.strip() for key in os.environ.get("ENACTOR_API_KEY", "").split(",")} - {""}:
        return keys
    raise UsageError(
        "The server needs a key, since any program on this machine could connect. Set "
        "ENACTOR_API_KEY to a long random text, such as that of `openssl rand -hex 32`."
    )


def _settings(flags: Flags, key_count: int, cleanup: contextlib.ExitStack) -> Settings:
    config = load_config(flags.config)
    files, workspace = UserFiles.of(flags, config), config.workspace.choose(flags.workspace)
    if workspace and key_count > 1 and not workspace.read_only:
        raise UsageError(
            "With several keys, each could read and change the others' files in the workspace. "
            "Start a server for each key, or set `read_only = true` in [workspace]."
        )
    model, base_url = None, flags.base_url or config.base_url
    if flags.model or config.model:
        model, base_url = choose_model(flags, config)
    journal = open_journal(flags.journal)
    cleanup.callback(journal.release)
    if journal.path == IN_MEMORY:
        raise UsageError("The server keeps owners and paused runs in its journal. Name a file.")
    return Settings(
        journal=journal.path,
        model=model,
        base_url=base_url,
        mode=flags.mode or config.mode,
        text_actions=flags.text_actions,
        context_tokens=config.context_tokens,
        tools=cleanup.enter_context(shared(files.load_tools())),
        limits=config.limits,
        policy=config.policy,
        budget=config.budget,
        search=config.search,
        backend=config.choose_backend(flags.backend),
        preload=config.preload,
        workspace=workspace,
        remembered=files.remembered(),
        server=config.serve,
    )


def _try_out(settings: Settings) -> list[str]:
    """Whatever would fail every request is said now, to the user. Returns the warnings."""
    style_of(cast(Mode, settings.mode), settings.text_actions)
    if settings.model:
        resolve_model(settings.model, settings.base_url)
    with contextlib.closing(Setup(settings.tools, **settings.session_options())) as setup:
        setup.open_sandbox(settings.journal).close()
    return setup.warnings
