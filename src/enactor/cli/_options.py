"""Where flags and the config file meet, to make `Options`. Flags win."""

from __future__ import annotations

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enactor._errors import UsageError
from enactor.cli._config import Config
from enactor.cli._flags import AgentFlags, Flags
from enactor.gate import Approver
from enactor.session import Options, Toolbox
from enactor.tools import load_tools

if TYPE_CHECKING:
    from enactor.agent import Runner


def options_for(flags: Flags, config: Config, **others: Any) -> Options:
    chosen = {
        "skills": flags.skills,
        "backend": flags.backend,
        "journal": flags.journal,
        "launch": UserFiles.of(flags, config).remembered(),
    }
    if flags.workspace:  # another folder, with the table's other settings
        table = config.workspace.model_copy(update={"path": flags.workspace})
        config = config.model_copy(update={"workspace": table})
    return config.options(**{name: value for name, value in chosen.items() if value} | others)


def agent_options(flags: Flags, config: Config, **others: Any) -> Options:
    model, base_url = choose_model(flags, config)
    given = {flag.name: getattr(flags, flag.name) for flag in dataclasses.fields(AgentFlags)}
    chosen = {"model": model, "base_url": base_url, "mode": flags.mode or config.mode}
    return options_for(flags, config, **given | chosen | others)


def open_toolbox(flags: Flags, config: Config, options: Options) -> Toolbox:
    """`options` come first, since a tools file may change the working folder."""
    return Toolbox(UserFiles.of(flags, config).load_tools(), options)


def open_runner(flags: Flags, config: Config, approver: Approver | None) -> Runner:
    from enactor.agent import Runner

    options = agent_options(flags, config, approver=approver)
    return Runner.open(UserFiles.of(flags, config).load_tools(), options)


def choose_model(flags: Flags, config: Config) -> tuple[str, str | None]:
    """The model, and its server."""
    model = flags.model or config.model
    if not model:
        raise UsageError(
            "No model is chosen. Pass --model PROVIDER:NAME, or set `model` in enactor.toml. "
            "To try Enactor without one, run `enactor demo`."
        )
    return model, flags.base_url or _configured_url(config, model)


@dataclass(frozen=True)
class UserFiles:
    """Made absolute before any tools file runs, since it may change the working folder."""

    tools: list[Path]
    mcp: list[Path]
    config: Config
    folder: Path

    @classmethod
    def of(cls, flags: Flags, config: Config) -> UserFiles:
        tools = dict.fromkeys(path.expanduser().resolve() for path in flags.tools)
        mcp = [Path(os.path.abspath(path.expanduser())) for path in flags.mcp]
        folder = flags.folder if flags.folder and flags.folder.is_dir() else Path.cwd()
        return cls(list(tools), mcp, config, folder)

    def load_tools(self) -> list[object]:
        servers = self.servers()
        # One file may import another's tool, which is then the same tool and no clash of names.
        own = dict.fromkeys(tool for path in self.tools for tool in load_tools(path))
        return [*own, *servers]

    def servers(self) -> list[object]:
        """As one source, so that a file whose servers all fail is only a warning beside others."""
        config = self.config
        if not (self.mcp or config.mcp or config.servers):
            return []
        from enactor.tools import McpTools, ServerList

        servers, base = ServerList(self.folder), config.path.parent if config.path else self.folder
        servers.read({"servers": config.servers}, base)
        files = [*(base / os.path.expanduser(name) for name in config.mcp), *self.mcp]
        for path in {os.path.realpath(path): path for path in files}.values():
            servers.read(path)
        return [McpTools(servers)]

    def remembered(self) -> dict[str, Any]:
        return {
            "tools": list(map(str, self.tools)),
            "mcp": list(map(str, self.mcp)),
            "config": self.config.path and str(self.config.path),
            "folder": str(self.folder),
        }


def _configured_url(config: Config, model: str) -> str | None:
    """The file's server goes with the file's provider, and must not get another provider's key."""
    provider = model.partition(":")[0]
    return config.base_url if (config.model or model).partition(":")[0] == provider else None
