"""The settings for resuming a run: what it was started with, under today's flags and config."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from enactor._errors import UsageError
from enactor.cli._config import Config, find_config, load_config
from enactor.cli._settings import Flags, UserFiles
from enactor.cli._terminal import Terminal
from enactor.cli._workspace_table import WorkspaceTable
from enactor.gate import Budget, Policy
from enactor.journal import RunRecord
from enactor.models import without_secrets
from enactor.sandbox import Container, Limits
from enactor.tools import Toolset


def recall(terminal: Terminal, run: RunRecord, given: Flags) -> tuple[Flags, Config]:
    options = json.loads(run.options)
    _refuse_what_only_python_has(run, options)
    today = _todays_config(terminal, given, options.get("cli", {}))
    config = _merged(options, *today)
    config = _with_credentials(run, options, config, *today)
    flags = recall_files(run, given)
    if run.kind == "session":
        return flags, config
    if not given.model and ":" not in options["model"]:
        raise UsageError(
            f"The run {run.id} used a model object ({options['model']}), which the journal cannot "
            "keep. Pass --model PROVIDER:NAME, or resume it from Python."
        )
    is_text = options["style"] == "text"
    if given.mode not in (None, options["mode"]) or given.text_actions > is_text:
        terminal.warn("A run keeps its mode, so --mode and --text-actions have no effect here.")
    return dataclasses.replace(
        flags,
        mode=options["mode"],
        text_actions=is_text,
        instructions=options["instructions"] if given.instructions is None else given.instructions,
        max_steps=given.max_steps or options["max_steps"],
    ), config


def recall_files(run: RunRecord, given: Flags) -> Flags:
    files = json.loads(run.options).get("cli", {})
    return dataclasses.replace(
        given,
        tools=given.tools or [*map(Path, files.get("tools", ()))],
        mcp=given.mcp or [*map(Path, files.get("mcp", ()))],
        folder=Path(files["folder"]) if files else None,
    )


@contextlib.contextmanager
def in_own_folder(flags: Flags, config: Config) -> Iterator[Flags]:
    """Where the run began, so that a relative path in a call means what it meant then."""
    files = UserFiles.of(flags, config)
    with contextlib.chdir(files.folder):
        yield dataclasses.replace(flags, tools=files.tools, mcp=files.mcp)


def recall_config(terminal: Terminal, run: RunRecord, given: Flags) -> Config:
    options = json.loads(run.options)
    return _merged(options, *_todays_config(terminal, given, options.get("cli", {})))


def check_tools(terminal: Terminal, run: RunRecord, tools: Toolset) -> None:
    options = json.loads(run.options)
    if "gateway" in options:
        raise UsageError(
            f"The run {run.id} is a container of the gateway, and its tools are its client's. "
            "The client resumes it, by sending their results to `enactor serve`."
        )
    missing = ", ".join(name for name in options["tools"] if tools.find(name) is None)
    if missing and "cli" not in options:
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


def _refuse_what_only_python_has(run: RunRecord, options: Mapping[str, Any]) -> None:
    kinds = {"rules": "policy rules", "typed_answer": "an output_type"}
    if lost := " and ".join(text for key, text in kinds.items() if options.get(key)):
        how = "`Agent.resume`" if run.kind == "agent" else "the `Session` that paused it"
        raise UsageError(
            f"The run {run.id} has {lost}, which the journal cannot keep. Resume it with {how}."
        )


def _todays_config(
    terminal: Terminal, given: Flags, files: Mapping[str, Any]
) -> tuple[Config, bool]:
    """And whether it is meant for this run. One that merely lies here can only restrict it."""
    if given.config:
        return load_config(given.config), True
    if files:
        own = Path(files["config"]) if files["config"] else find_config(Path(files["folder"]))
        if own and own.exists():
            return load_config(own), True
        if files["config"]:
            terminal.warn(f"The config file {own} is gone, so the run keeps the settings it had.")
    return load_config(None), False


def _workspace_then(options: Mapping[str, Any]) -> WorkspaceTable:
    if not (kept := options.get("workspace")):
        return WorkspaceTable()
    lists = kept["packages"], kept["egress"], kept.get("expose", ())
    return WorkspaceTable(Path(kept["path"]), kept["read_only"], *lists)


def _with_credentials(
    run: RunRecord, options: Mapping[str, Any], then: Config, today: Config, is_own: bool
) -> Config:
    """The journal knows only which hosts had any."""
    hosts = (options.get("workspace") or {}).get("credentials", ())
    known = today.workspace.credentials if is_own else {}
    if missing := ", ".join(host for host in hosts if host not in known):
        raise UsageError(
            f"The run {run.id} had credentials for {missing}, which the journal does not keep. "
            "Pass --config with a file that has them in [workspace], or resume it from Python."
        )
    workspace = dataclasses.replace(then.workspace, credentials={h: known[h] for h in hosts})
    return dataclasses.replace(then, workspace=workspace)


def _merged(options: Mapping[str, Any], today: Config, is_own: bool) -> Config:
    policy, url = options["policy"], options.get("base_url")
    # The journal has the address without its credentials, which the file may hold.
    if today.base_url and is_own and _fit_to_show(today.base_url) == url:
        url = today.base_url
    then = Config(
        model=options.get("model"),
        base_url=url,
        context_tokens=(is_own and today.context_tokens) or options.get("context_tokens"),
        backend=options["backend"],
        preload=options["preload"],
        skills=Path(options["skills"]) if options.get("skills") else None,
        workspace=_workspace_then(options),
        limits=Limits(**options["limits"]),
        budget=Budget(**options["budget"]),
        container=Container(**options["container"]) if options["container"] else today.container,
        policy=Policy(
            allow=today.policy.allow if is_own else policy["allow"],
            ask=list(dict.fromkeys([*policy["ask"], *today.policy.ask])),
            deny=list(dict.fromkeys([*policy["deny"], *today.policy.deny])),
        ),
    )
    if is_own:
        then = dataclasses.replace(then, path=today.path, mcp=today.mcp, servers=today.servers)
    if is_own and today.limits != Limits():
        then = dataclasses.replace(then, limits=today.limits)
    if is_own and today.budget != Budget():
        then = dataclasses.replace(then, budget=today.budget)
    return then
