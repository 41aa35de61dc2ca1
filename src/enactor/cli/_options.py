"""Where flags, the config file and a stored run meet, to make `Options`. Flags win."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enactor._errors import UsageError
from enactor.cli._config import Config, find_config, load_config
from enactor.cli._flags import AgentFlags, Flags
from enactor.cli._terminal import Terminal
from enactor.gate import Approver, Policy
from enactor.journal import RunRecord
from enactor.session import Launch, Options, RunSpec, Settings, Toolbox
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


def recall(terminal: Terminal, run: RunRecord, given: Flags) -> tuple[Flags, Config]:
    spec = RunSpec.of(run)
    _refuse_what_only_python_has(run, spec)
    today = _todays_config(terminal, given, spec.launch)
    config = _with_credentials(run, spec, _merged(spec, *today), *today)
    flags = recall_files(spec, given)
    if run.kind == "session":
        return flags, config
    if not given.model and ":" not in (spec.model or ""):
        raise UsageError(
            f"The run {run.id} used a model object ({spec.model}), which the journal cannot "
            "keep. Pass --model PROVIDER:NAME, or resume it from Python."
        )
    is_text = spec.style == "text"
    if given.mode not in (None, spec.mode) or given.text_actions > is_text:
        terminal.warn("A run keeps its mode, so --mode and --text-actions have no effect here.")
    return dataclasses.replace(
        flags,
        mode=spec.mode,
        text_actions=is_text,
        instructions=spec.instructions if given.instructions is None else given.instructions,
        max_steps=given.max_steps or spec.max_steps,
    ), config


def recall_files(spec: RunSpec, given: Flags) -> Flags:
    if (launch := spec.launch) is None:
        return given
    return dataclasses.replace(
        given, tools=given.tools or launch.tools, mcp=given.mcp or launch.mcp, folder=launch.folder
    )


@contextlib.contextmanager
def in_own_folder(flags: Flags, config: Config) -> Iterator[Flags]:
    """Where the run began, so that a relative path in a call means what it meant then."""
    files = UserFiles.of(flags, config)
    with contextlib.chdir(files.folder):
        yield dataclasses.replace(flags, tools=files.tools, mcp=files.mcp)


def recall_config(terminal: Terminal, spec: RunSpec, given: Flags) -> Config:
    return _merged(spec, *_todays_config(terminal, given, spec.launch))


def url_to_show(url: str) -> str | None:
    from enactor.models import without_secrets

    try:
        return without_secrets(url)
    except ValueError:  # it is reported when the model is opened
        return None


def _refuse_what_only_python_has(run: RunRecord, spec: RunSpec) -> None:
    kinds = {"rules": "policy rules", "typed_answer": "an output_type", "had_deps": "deps"}
    if lost := " and ".join(text for key, text in kinds.items() if getattr(spec, key)):
        how = "`Agent.resume`" if run.kind == "agent" else "the `Session` that paused it"
        raise UsageError(
            f"The run {run.id} has {lost}, which the journal cannot keep. Resume it with {how}."
        )


def _todays_config(terminal: Terminal, given: Flags, launch: Launch | None) -> tuple[Config, bool]:
    """And whether it is meant for this run. One that merely lies here can only restrict it."""
    if given.config:
        return load_config(given.config), True
    if launch:
        own = launch.config or find_config(launch.folder)
        if own and own.exists():
            return load_config(own), True
        if launch.config:
            terminal.warn(f"The config file {own} is gone, so the run keeps the settings it had.")
    return load_config(None), False


def _with_credentials(
    run: RunRecord, spec: RunSpec, then: Config, today: Config, is_own: bool
) -> Config:
    hosts = spec.workspace.credentials
    known = today.workspace.credentials if is_own else {}
    if missing := ", ".join(host for host in hosts if host not in known):
        raise UsageError(
            f"The run {run.id} had credentials for {missing}, which the journal does not keep. "
            "Pass --config with a file that has them in [workspace], or resume it from Python."
        )
    workspace = then.workspace.model_copy(update={"credentials": {h: known[h] for h in hosts}})
    return then.model_copy(update={"workspace": workspace})


def _merged(spec: RunSpec, today: Config, is_own: bool) -> Config:
    then = {name: getattr(spec, name) for name in Settings.model_fields}
    then["workspace"] = spec.workspace.model_copy(update={"credentials": {}})
    then["policy"] = Policy(
        allow=today.policy.allow if is_own else spec.policy.allow,
        ask=list(dict.fromkeys([*spec.policy.ask, *today.policy.ask])),
        deny=list(dict.fromkeys([*spec.policy.deny, *today.policy.deny])),
    )
    # The runner adds those that the run remembers. Only the file has the headers.
    then["model_settings"] = today.model_settings if is_own else {}
    if spec.backend != "container":
        then["container"] = today.container
    if is_own:
        then |= {"path": today.path, "mcp": today.mcp, "servers": today.servers}
        renewed = ("context_tokens", "limits", "budget")
        then |= {n: getattr(today, n) for n in renewed if getattr(today, n) != getattr(Config(), n)}
        # The journal has the address without its credentials, which the file may hold.
        if today.base_url and url_to_show(today.base_url) == spec.base_url:
            then["base_url"] = today.base_url
    return Config().model_copy(update=then)
