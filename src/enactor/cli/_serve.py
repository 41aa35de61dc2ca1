"""`enactor serve`: from flags, keys and the config file to a running server."""

import contextlib
import os
import signal

from enactor._errors import UsageError
from enactor.cli._config import load_config
from enactor.cli._exit import Exit
from enactor.cli._settings import Flags, _Files, choose_model
from enactor.cli._terminal import Terminal
from enactor.journal._store import open_journal
from enactor.serve._api.settings import Settings
from enactor.serve._mcp.sharing import shared
from enactor.session._setup import Setup


def serve(terminal: Terminal, flags: Flags, host: str, port: int) -> Exit:
    keys = _keys()
    from enactor.serve._api.server import Listener  # here, so a missing extra is explained

    with contextlib.ExitStack() as cleanup:
        # While starting, it interrupts, so that what has been started is ended too.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        listener = cleanup.enter_context(contextlib.closing(Listener(host, port)))
        settings = _settings(flags, len(keys), cleanup)
        with contextlib.closing(Setup(settings.tools, **settings.session_options())) as setup:
            setup.open_sandbox(settings.journal).close()  # if none can start, say so now
        for warning in setup.warnings:
            terminal.warn(warning)
        if not listener.is_loopback:
            terminal.warn(
                "This address is not loopback: other machines can connect, and keys travel "
                "unencrypted. Put a proxy with TLS in front."
            )
        server = listener.server(settings, keys)
        terminal.say(f"Serving on {listener.url}")
        server.run_until_signalled()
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
    files, workspace = _Files.of(flags, config), config.workspace.choose(flags.workspace)
    model, base_url = None, flags.base_url or config.base_url
    if flags.model or config.model:
        model, base_url = choose_model(flags, config)
    journal = open_journal(flags.journal)
    cleanup.callback(journal.release)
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
