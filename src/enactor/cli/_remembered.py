"""The settings for resuming a run: what it was started with, under today's flags and config."""

import contextlib
import dataclasses
from collections.abc import Iterator

from enactor._errors import UsageError
from enactor.cli._config import Config, find_config, load_config
from enactor.cli._settings import Flags, UserFiles
from enactor.cli._terminal import Terminal
from enactor.gate import Policy
from enactor.journal import RunRecord, is_container
from enactor.models import without_secrets
from enactor.session import Launch, RunSpec, Settings, Toolbox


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


def check_tools(terminal: Terminal, run: RunRecord, toolbox: Toolbox) -> None:
    spec, tools = RunSpec.of(run), toolbox.tools
    if is_container(toolbox.journal, run.id):
        raise UsageError(
            f"The run {run.id} is a container of the gateway, and its tools are its client's. "
            "The client resumes it, by sending their results to `enactor serve`."
        )
    missing = ", ".join(name for name in spec.tools if tools.find(name) is None)
    if missing and not spec.launch:
        raise UsageError(
            f"The run {run.id} was started from Python, with tools that were not given: {missing}. "
            "Pass --tools FILE.py or --mcp FILE.json, or resume it from Python."
        )
    if missing:
        terminal.warn(f"The run goes on without these tools, which it had: {missing}.")


def as_arguments(given: Flags) -> list[str]:
    """The overrides, for the next `enactor resume` to be given too."""
    pairs = [
        *(("--tools", path.expanduser().absolute()) for path in given.tools),
        *(("--mcp", path.expanduser().absolute()) for path in given.mcp),
        ("--skills", given.skills),
        ("--workspace", given.workspace),
        ("--config", given.config and given.config.absolute()),
        ("--model", given.model),
        ("--base-url", given.base_url and _fit_to_show(given.base_url)),
        ("--instructions", given.instructions),
        ("--max-steps", given.max_steps),
        ("--backend", given.backend),
    ]
    return [str(word) for pair in pairs if pair[1] is not None for word in pair]


def _fit_to_show(url: str) -> str | None:
    try:
        return without_secrets(url)
    except ValueError:  # it is reported when the model is opened
        return None


def _refuse_what_only_python_has(run: RunRecord, spec: RunSpec) -> None:
    kinds = {"rules": "policy rules", "typed_answer": "an output_type"}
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
    if spec.backend != "container":
        then["container"] = today.container
    if is_own:
        then |= {"path": today.path, "mcp": today.mcp, "servers": today.servers}
        renewed = ("context_tokens", "limits", "budget")
        then |= {n: getattr(today, n) for n in renewed if getattr(today, n) != getattr(Config(), n)}
        # The journal has the address without its credentials, which the file may hold.
        if today.base_url and _fit_to_show(today.base_url) == spec.base_url:
            then["base_url"] = today.base_url
    return Config.model_construct(**then)
