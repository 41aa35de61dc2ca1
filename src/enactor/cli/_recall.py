"""A stored run's settings, for a resume, a follow-up or a replay. Flags override them."""

from __future__ import annotations

import contextlib
import dataclasses
import tomllib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

from enactor._errors import UsageError
from enactor.cli._config import Config, find_config, load_config
from enactor.cli._files import read_config_text
from enactor.cli._flags import Flags
from enactor.cli._options import UserFiles, choose_model, given_model_settings, is_for, open_runner
from enactor.cli._terminal import Terminal
from enactor.gate import Approver, Budget, Policy
from enactor.journal import (
    UNFINISHED,
    DatabaseUrl,
    RunRecord,
    find_run,
    is_container,
    locate,
    reading,
)
from enactor.sandbox import Limits
from enactor.session import Launch, RunSpec, Settings, Toolbox, refuse_if_child, refuse_unfit_host
from enactor.tools import labels_of

if TYPE_CHECKING:
    from enactor.agent import Runner

# What a bare session has none of, so that its follow-up takes them from the config file.
_OF_AGENTS = ("model", "model_settings", "base_url", "mode", "context_tokens")


def recall(terminal: Terminal, run: RunRecord, given: Flags) -> tuple[Flags, Config]:
    """For a resume."""
    spec = RunSpec.of(run)
    how = "`Agent.resume`" if run.kind == "agent" else "the `Session` that paused it"
    _refuse_what_only_python_has(run, f"Resume it with {how}.", "rules", "typed_answer", "had_deps")
    is_shared = isinstance(locate(given.journal), DatabaseUrl)
    if is_shared and spec.launch and not spec.launch.folder.is_dir():
        raise UsageError(
            f"The run {run.id} began in the folder {spec.launch.folder}, which this host lacks. It "
            "is unchanged. Provide that, or resume it on a host that has it."
        )
    flags, config, _ = _recalled(terminal, run, given)
    if run.kind == "session":
        return flags, config
    for key, value in given_model_settings(given).items():
        if value is None and key in spec.model_settings:
            raise UsageError(f"A resume cannot take the setting {key} away. Give it a value.")
    is_text = spec.style == "text"
    if given.mode not in (None, spec.mode) or given.text_actions > is_text:
        terminal.warn("A run keeps its mode, so --mode and --text-actions have no effect here.")
    return dataclasses.replace(flags, mode=spec.mode, text_actions=is_text), config


@contextlib.contextmanager
def runner_after(
    terminal: Terminal, flags: Flags, after: str | None, approver: Approver | None
) -> Iterator[tuple[Runner, str | None]]:
    """A runner for new tasks, and the whole id of the run that they follow, if they follow one."""
    if after is None:
        with contextlib.closing(open_runner(flags, load_config(flags.config), approver)) as runner:
            yield runner, None
        return
    with reading(flags.journal) as journal:
        run = journal.run(find_run(journal, after))
        refuse_if_child(journal, run.id)
    if run.status in UNFINISHED:
        raise UsageError(
            f"The run {run.id} has not finished. Go on with it first, by `enactor resume`."
        )
    flags, config = _inherit(terminal, run, flags)
    with (
        in_own_folder(flags, config) as flags,
        contextlib.closing(open_runner(flags, config, approver)) as runner,
    ):
        check_tools(terminal, run, runner.toolbox)
        yield runner, run.id


def _inherit(terminal: Terminal, run: RunRecord, given: Flags) -> tuple[Flags, Config]:
    """A follow-up is a new run, so it may act in another way, and need not answer in the same."""
    spec = RunSpec.of(run)
    advice = "Continue it from Python, with `agent.run(task, after=...)`."
    _refuse_what_only_python_has(run, advice, "rules", "had_deps")
    flags, config, today = _recalled(terminal, run, given)
    if run.kind == "session":
        taken = {name: getattr(today, name) for name in _OF_AGENTS}
        taken["helper_model"] = spec.helper_model or today.helper_model
        if spec.helper_model and spec.base_url and not given.helper_model:  # it keeps its server
            flags = dataclasses.replace(flags, model=given.model or today.model)
            taken |= {"model": None, "base_url": config.base_url}
        return flags, config.model_copy(update=taken)
    settings = _inherited_settings(terminal, spec, flags, config) | config.model_settings
    config = config.model_copy(update={"model_settings": settings})
    if spec.typed_answer:
        terminal.warn(f"The run {run.id} had an output_type. This follow-up answers in text.")
    if given.mode or given.text_actions:  # the two are one choice
        return dataclasses.replace(flags, mode=given.mode or "auto"), config
    if spec.router:
        terminal.warn(f"The run {run.id} had its own router. This follow-up has the built-in one.")
    return dataclasses.replace(flags, mode=spec.mode, text_actions=spec.style == "text"), config


def _inherited_settings(
    terminal: Terminal, spec: RunSpec, flags: Flags, config: Config
) -> dict[str, Any]:
    """As on a resume, another model gets those that it has."""
    if not spec.model_settings or flags.model in (None, spec.model):
        return spec.model_settings
    from enactor.models import ProviderModel, resolve_endpoint, resumed_model

    model = ProviderModel(resolve_endpoint(*choose_model(flags, config)))
    kept = cast(ProviderModel, resumed_model(model, spec.model_settings)).endpoint.settings
    if lost := ", ".join(key for key in spec.model_settings if key not in kept):
        terminal.warn(f"{flags.model} goes without these settings, which it does not take: {lost}.")
    return dict(kept)


def _recalled(terminal: Terminal, run: RunRecord, given: Flags) -> tuple[Flags, Config, Config]:
    """All but the mode; and last, the config file as it is today."""
    spec = RunSpec.of(run)
    today, is_own = _todays_config(terminal, given, spec.launch)
    config = _with_credentials(run, spec, _merged(spec, today, is_own), today, is_own)
    if _is_only_source(today, run, given):  # so what its table lacks, the user has taken out
        config = config.model_copy(update=_changed(today, "limits", "budget"))
    flags = recall_files(spec, given)
    if spec.helper_model and ":" not in spec.helper_model and not given.helper_model:
        raise UsageError(
            f"The run {run.id} had an object as its helper model ({spec.helper_model}), which the "
            "journal cannot keep. Pass --helper-model PROVIDER:NAME, or go on from Python."
        )
    if run.kind == "session":
        return flags, config, today
    if not given.model and ":" not in (spec.model or ""):
        raise UsageError(
            f"The run {run.id} used a model object ({spec.model}), which the journal cannot "
            "keep. Pass --model PROVIDER:NAME, or go on from Python."
        )
    flags = dataclasses.replace(
        flags,
        instructions=spec.instructions if given.instructions is None else given.instructions,
        max_steps=given.max_steps or spec.max_steps,
    )
    return flags, config, today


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
            "Pass --tools FILE.py or --mcp FILE.json, or go on from Python."
        )
    refuse_unfit_host(toolbox.journal, run, tools)
    if missing:
        terminal.warn(f"The run goes on without these tools, which it had: {missing}.")


def _refuse_what_only_python_has(run: RunRecord, advice: str, *needed: str) -> None:
    kinds = {"rules": "policy rules", "typed_answer": "an output_type", "had_deps": "deps"}
    spec = RunSpec.of(run)
    if lost := " and ".join(kinds[key] for key in needed if getattr(spec, key)):
        raise UsageError(f"The run {run.id} has {lost}, which the journal cannot keep. {advice}")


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


def _is_only_source(today: Config, run: RunRecord, given: Flags) -> bool:
    """Whether the run began with this file, and so did each run whose settings it inherited."""
    if today.path is None:
        return False
    runs = [run]
    if run.parent:
        with reading(given.journal) as journal:
            runs = journal.lineage(run.id)
    files = {launch and launch.config for launch in (RunSpec.of(each).launch for each in runs)}
    return all(file and file.resolve() == today.path.resolve() for file in files)


def _with_credentials(
    run: RunRecord, spec: RunSpec, then: Config, today: Config, is_own: bool
) -> Config:
    if spec.workspace.path is None:  # any that it has are today's
        return then
    hosts = spec.workspace.credentials
    known = today.workspace.credentials if is_own else {}
    if missing := ", ".join(host for host in hosts if host not in known):
        raise UsageError(
            f"The run {run.id} had credentials for {missing}, which the journal does not keep. "
            "Pass --config with a file that has them in [workspace], or go on from Python."
        )
    workspace = then.workspace.model_copy(update={"credentials": {h: known[h] for h in hosts}})
    return then.model_copy(update={"workspace": workspace})


def _merged(spec: RunSpec, today: Config, is_own: bool) -> Config:
    then = {name: getattr(spec, name) for name in Settings.model_fields}
    then["workspace"] = spec.workspace.model_copy(update={"credentials": {}})
    if spec.workspace.path is None:  # the file's table is for a folder that --workspace brings
        table = today.workspace
        then["workspace"] = (
            table.model_copy(update={"path": None})
            if is_own
            else spec.workspace.model_copy(update={"read_only": table.read_only})
        )
    then["policy"] = Policy(
        allow=today.policy.allow if is_own else spec.policy.allow,
        ask=list(dict.fromkeys([*spec.policy.ask, *today.policy.ask])),
        deny=list(dict.fromkeys([*spec.policy.deny, *today.policy.deny])),
    )
    # Those that the run remembers are added later, if the model that goes on has them.
    then["model_settings"] = _secret_settings(spec, today) if is_own else {}
    if spec.backend != "container":
        then["container"] = today.container
    if is_own:
        then |= {"path": today.path, "mcp": today.mcp, "servers": today.servers}
        then |= _changed(today, "context_tokens", "search")
        then |= {
            "limits": _limits(spec.limits, today),
            "budget": _budget(spec.budget, today.budget),
        }
        # The journal has the address without its credentials, which the file may hold.
        if today.base_url and url_to_show(today.base_url) == spec.base_url:
            then["base_url"] = today.base_url
    return Config().model_copy(update=then | _tool_options(spec, today, is_own))


def _changed(today: Config, *names: str) -> dict[str, Any]:
    return {n: getattr(today, n) for n in names if getattr(today, n) != getattr(Config(), n)}


def _limits(then: Limits, today: Config) -> Limits:
    written = {}
    if today.path and today.path.is_file():  # only the text tells a stated default from silence
        written = tomllib.loads(read_config_text(today.path)).get("limits", {})
    stated = {
        name: value
        for name, value in dataclasses.asdict(today.limits).items()
        if name in written or value != getattr(Limits(), name)
    }
    return dataclasses.replace(then, **stated)


def _budget(then: Budget, now: Budget) -> Budget:
    return Budget(
        tokens=now.tokens or then.tokens,
        cost=now.cost or then.cost,
        calls={**then.calls, **now.calls},
    )


def _tool_options(spec: RunSpec, today: Config, is_own: bool) -> dict[str, Any]:
    """As with the policy: restrictions stay, and what lets a tool do more is the file's."""
    tables, now = spec.tool_options, dict(today.tools)
    if not is_own:
        added = {  # `destinations` and an empty label may loosen
            glob: {key: value for key, value in labels.items() if value and key != "destinations"}
            for glob, labels in labels_of(now).items()
        }
        return {"recalled": [*tables, added]}
    kept = [_restrictions(table) for table in tables if table != now]
    if now in tables:  # a tool that has gone since is no slip
        return {"recalled": [*kept, now]}
    return {"recalled": kept, "tools": now}


def _restrictions(table: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return {
        glob: labels | {key: value for key, value in table[glob].items() if _holds_back(key, value)}
        for glob, labels in labels_of(table).items()
    }


def _holds_back(option: str, value: Any) -> bool:
    if option == "allowed_callers":
        return len(set(value)) == 1
    if option == "reveals":
        return not value
    return option in ("timeout", "concurrency") and value is not None


def _secret_settings(spec: RunSpec, today: Config) -> dict[str, Any]:
    """The file's model settings that the journal could not keep whole, such as headers."""
    if not (today.model_settings and spec.model and is_for(today, spec.model)):
        return {}
    from enactor.models import storable_settings

    public = storable_settings(today.model_settings)
    return {
        key: value
        for key, value in today.model_settings.items()
        if value != public.get(key) == spec.model_settings.get(key)
    }
