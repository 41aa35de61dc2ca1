"""Where flags and the config file meet, to make `Options`. Flags win."""

from __future__ import annotations

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enactor._errors import UsageError
from enactor.cli._config import Config
from enactor.cli._flags import AgentFlags, Flags
from enactor.gate import Approver
from enactor.session import Options, Toolbox
from enactor.tools import ToolOptions, load_tools

if TYPE_CHECKING:
    from enactor.agent import Runner
    from enactor.journal import Journal
    from enactor.tools import ServerList


def options_for(flags: Flags, config: Config, **others: Any) -> Options:
    chosen = {
        "skills": flags.skills,
        "helper_model": flags.helper_model,
        "backend": flags.backend,
        "journal": flags.journal,
        "launch": UserFiles.of(flags, config).remembered(),
    }
    if flags.workspace:  # another folder, with the table's other settings
        table = config.workspace.model_copy(update={"path": flags.workspace})
        config = config.model_copy(update={"workspace": table})
    return config.options(**{name: value for name, value in chosen.items() if value} | others)


def session_options(flags: Flags, config: Config, **others: Any) -> Options:
    """For a bare session, whose only model is the helper."""
    return options_for(flags, config, model=None, base_url=helpers_server(flags, config), **others)


def helpers_server(flags: Flags, config: Config) -> str | None:
    """Where there is no other model."""
    if helper := flags.helper_model or config.helper_model:
        return flags.base_url or (config.base_url if is_for(config, helper) else None)
    if flags.base_url:
        raise UsageError("Here --base-url serves the helper model. Pass --helper-model too.")
    return None


def agent_options(flags: Flags, config: Config, **others: Any) -> Options:
    model, base_url = choose_model(flags, config)
    given = {flag.name: getattr(flags, flag.name) for flag in dataclasses.fields(AgentFlags)}
    chosen: dict[str, Any] = {
        "model": model,
        "base_url": base_url,
        "mode": flags.mode or config.mode,
    }
    chosen |= {"model_settings": choose_model_settings(flags, config)}
    return options_for(flags, config, **given | chosen | others)


def open_toolbox(
    flags: Flags, config: Config, options: Options, journal: Journal | None = None
) -> Toolbox:
    """`options` come first, since a tools file may change the working folder."""
    from enactor.agent import toolbox_for

    return toolbox_for(UserFiles.of(flags, config).load_tools(), options, journal)


def open_runner(flags: Flags, config: Config, approver: Approver | None) -> Runner:
    from enactor.agent import runner_for

    options = agent_options(flags, config, approver=approver)
    return runner_for(UserFiles.of(flags, config).load_tools(), options)


def choose_model(flags: Flags, config: Config) -> tuple[str, str | None]:
    """The model, and its server."""
    model = flags.model or config.model
    if not model:
        raise UsageError(
            "No model is chosen. Pass --model PROVIDER:NAME, or set `model` in enactor.toml. "
            "To try Enactor without one, run `enactor demo`."
        )
    helper = None if flags.helper_model else config.helper_model
    if helper and config.base_url and is_for(config, helper) and not is_for(config, model):
        raise UsageError(
            f"The helper model {helper} has a `base_url`, which it can share only with a model of "
            f"its provider. Beside {model}, it would go to the provider's own server. Choose the "
            "helper with --helper-model."
        )
    return model, flags.base_url or (config.base_url if is_for(config, model) else None)


def choose_model_settings(flags: Flags, config: Config) -> dict[str, Any]:
    """A flag's null takes a setting away. The model checks the rest."""
    from enactor.models import storable_settings

    settings = config.model_settings
    if flags.model and not is_for(config, flags.model):
        settings = storable_settings(settings)
    settings = settings | given_model_settings(flags)
    return {key: value for key, value in settings.items() if value is not None}


def given_model_settings(flags: Flags) -> dict[str, Any]:
    return dict(map(_model_setting, flags.model_settings))


def is_for(config: Config, model: str) -> bool:
    """A file's server and headers go with its provider. With another, keys would go astray."""
    owner = config.model or config.helper_model or model
    return owner.partition(":")[0] == model.partition(":")[0]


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
        return [*own, *servers, *self._tool_options(is_strict=True)]

    def beside_suite(self) -> list[object]:
        """A suite's tools may differ from task to task, so a glob need not match in each."""
        return [*self.servers(), *self._tool_options(is_strict=False)]

    def _tool_options(self, *, is_strict: bool) -> list[ToolOptions]:
        config = self.config
        tables = [ToolOptions(table, "expected") for table in config.recalled]
        if config.tools:
            tables.append(ToolOptions(config.tools, "error" if is_strict else "warning"))
        return tables

    def servers(self) -> list[object]:
        """As one source, so that a file whose servers all fail is only a warning beside others."""
        config = self.config
        if not (self.mcp or config.mcp or config.servers):
            return []
        from enactor.tools import McpTools

        return [McpTools(self.server_list())]

    def server_list(self) -> ServerList:
        from enactor.tools import ServerList

        config = self.config
        servers, base = ServerList(self.folder), config.path.parent if config.path else self.folder
        servers.read({"servers": config.servers}, base, config.path)
        files = [*(base / os.path.expanduser(name) for name in config.mcp), *self.mcp]
        for path in {os.path.realpath(path): path for path in files}.values():
            servers.read(path)
        return servers

    def remembered(self) -> dict[str, Any]:
        return {
            "tools": list(map(str, self.tools)),
            "mcp": list(map(str, self.mcp)),
            "config": self.config.path and str(self.config.path),
            "folder": str(self.folder),
        }


def _model_setting(written: str) -> tuple[str, Any]:
    """No error quotes a value, since it may be a header."""
    key, equals, value = (part.strip() for part in written.partition("="))
    if not (equals and key.isidentifier() and value):
        raise UsageError("--model-setting takes KEY=VALUE, such as temperature=0.")
    try:
        return key, json.loads(value)
    except (ValueError, RecursionError):
        if not value.startswith(("[", "{", '"')):
            return key, value
    raise UsageError(
        f"The value of --model-setting {key} is not valid JSON. Keep the shell from taking its "
        """quotes, as in --model-setting 'stop_sequences=["END"]'."""
    )
