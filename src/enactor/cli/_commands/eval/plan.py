"""From the flags of `enactor eval` to all that it will do, checked before the model is paid."""

import contextlib
import dataclasses
import hashlib
import json
import math
import os
import re
import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option

from enactor._errors import UsageError
from enactor._state_folder import state_folder
from enactor._text import clip
from enactor.cli._config import Config, load_config
from enactor.cli._flags import Flags
from enactor.cli._options import UserFiles, agent_options, choose_model, choose_model_settings
from enactor.evals import (
    BUILTIN,
    Conditions,
    Results,
    Task,
    TrialRunner,
    fresh_subjects,
    note_of,
    open_suite,
    wants_workspace,
)
from enactor.journal import IN_MEMORY, DatabaseUrl, open_journal, password_file
from enactor.models import resolve_endpoint, storable_settings
from enactor.sandbox import refuse_if_private
from enactor.session import Mode, Options


@dataclass(frozen=True, kw_only=True)
class ExtentFlags:
    only: Annotated[
        str | None, Option("--only", metavar="ID,ID", help="Run only these tasks. Globs work.")
    ] = None
    seed: Annotated[
        int | None,
        Option("--seed", metavar="N", help="The seed of the built-in suite's data. Default: 0."),
    ] = None
    repeats: Annotated[
        int,
        Option(
            "--repeats", metavar="N", min=1, help="The number of trials of each task in each mode."
        ),
    ] = 1
    concurrency: Annotated[
        int,
        Option("--concurrency", metavar="N", min=1, help="The number of trials that run at once."),
    ] = 1
    max_cost: Annotated[
        float | None,
        Option(
            "--max-cost",
            metavar="DOLLARS",
            help="Start no trial once the whole eval, resumptions included, has cost this much. "
            "Running trials finish. A model with no known price is refused.",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class TrialFlags:
    temperature: Annotated[
        float | None,
        Option(
            "--temperature",
            metavar="T",
            help="The model's temperature in every mode. It wins over --model-setting. Default: "
            "the provider's.",
        ),
    ] = None
    max_tokens: Annotated[
        int | None,
        Option(
            "--max-tokens",
            metavar="N",
            min=1,
            help="The most tokens in one reply. It wins over --model-setting.",
        ),
    ] = None
    approve_writes: Annotated[
        bool,
        Option(
            "--approve-writes",
            help="Approve every call that asks, so that the tools run for real. Without this, "
            "such calls are denied. A deny in the policy always holds.",
        ),
    ] = False


@dataclass(frozen=True, kw_only=True)
class ReportFlags:
    out: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="PATH",
            help="The folder for the stored result or, if it has a suffix, the file. Default: the"
            " folder evals beside the journal.",
        ),
    ] = None
    html: Annotated[
        Path | None,
        Option("--html", metavar="FILE", help="Write a copy of the HTML report to this file."),
    ] = None
    csv: Annotated[
        Path | None,
        Option("--csv", metavar="FILE", help="Write the trials to this file, as a table."),
    ] = None
    compare: Annotated[
        Path | None,
        Option(
            "--compare",
            metavar="EARLIER",
            help="Compare with a stored result, or with saved --json output.",
        ),
    ] = None
    allowed_drop: Annotated[
        float,
        Option(
            "--allowed-drop",
            metavar="SHARE",
            help="The fall in a mode's success that --compare accepts. 0.05 is five percentage "
            "points.",
        ),
    ] = 0.0


@dataclass(frozen=True, kw_only=True)
class EvalFlags(Flags, ExtentFlags, TrialFlags, ReportFlags):
    suite: Annotated[
        str,
        Argument(metavar="SUITE", help="A JSONL, CSV, YAML or Python file of tasks, or builtin."),
    ]
    modes: Annotated[str, Option("--modes", metavar="MODE,MODE", help="The modes to compare.")] = (
        "direct,code,hybrid,auto"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._make_absolute("out", "html", "csv", "compare")


@dataclass(frozen=True)
class Plan:
    trial_runner: TrialRunner
    blank: Results  # with no trials yet
    fingerprint: str  # of all that bears on a trial; only trials that share it are stored together
    path: Path  # wanted for the stored result
    base_url: str | None
    warnings: Sequence[str]


def plan_eval(flags: EvalFlags) -> Plan:
    _check_values(flags)
    modes, config = _modes(flags.modes), load_config(flags.config)
    model, base_url = choose_model(flags, config)
    given = {"temperature": flags.temperature, "max_tokens": flags.max_tokens}
    settings = choose_model_settings(flags, config)
    settings |= {key: value for key, value in given.items() if value is not None}
    endpoint = resolve_endpoint(model, base_url, settings=settings)
    files, journal = UserFiles.of(flags, config), _journal_path(flags.journal)
    options = agent_options(
        flags, config, journal=journal, launch=None, mode="auto", text_actions=False
    )
    options = dataclasses.replace(options, model_settings=settings)
    if workspace := options.workspace:  # its copies would hold the same secrets
        refuse_if_private(str(workspace.path), journal, password_file(journal))
    suite = open_suite(flags.suite, files.tools, flags.seed or 0)
    inputs = [*suite.files, *files.mcp, *_config_files(config)]
    _check_exports(flags, [*inputs, Path(journal)])
    tasks = _chosen(suite.tasks, flags.only)
    if not workspace and (needy := next(filter(wants_workspace, tasks), None)):
        raise UsageError(f"The check of the task {needy.id!r} takes `workspace`. Pass --workspace.")
    conditions = Conditions(
        endpoint=endpoint,
        options=options,
        servers=files.beside_suite,
        text_actions=flags.text_actions,
        approve_writes=flags.approve_writes,
        needs_price=bool(flags.max_cost or config.budget.cost),
    )
    blank = Results(
        id=f"eval-{secrets.token_hex(4)}",
        suite=suite.name,
        model=endpoint.spec,
        started=time.time(),
        modes=modes,
        repeats=flags.repeats,
        tasks=tuple(map(note_of, tasks)),
        journal=None if journal == IN_MEMORY else journal,
        settings=_settings(flags, config, conditions),
    )
    fingerprint = _fingerprint(blank, [*inputs, *_given_files(flags, options, tasks)])
    path = _result_path(flags, blank, fingerprint)
    subjects, needs_price = fresh_subjects(suite, conditions), conditions.needs_price
    runner = TrialRunner(subjects, approve_writes=flags.approve_writes, needs_price=needs_price)
    return Plan(runner, blank, fingerprint, path, base_url, suite.warnings)


def _check_values(flags: EvalFlags) -> None:
    if flags.max_cost is not None and not 0 < flags.max_cost < math.inf:
        raise UsageError(f"--max-cost must be a positive number of dollars, not {flags.max_cost}.")
    if flags.temperature is not None and not 0 <= flags.temperature <= 2:
        raise UsageError(f"--temperature must be from 0 to 2, not {flags.temperature}.")
    if flags.seed is not None and flags.suite != BUILTIN:
        raise UsageError(f"--seed only changes the data of the suite `{BUILTIN}`. Leave it out.")


def _check_exports(flags: EvalFlags, inputs: Sequence[Path]) -> None:
    taken = {path.resolve() for path in (*inputs, flags.out, flags.compare) if path}
    for flag, path in (("--html", flags.html), ("--csv", flags.csv)):
        if path is None:
            continue
        if path.resolve() in taken:
            raise UsageError(f"{flag} would overwrite {path}, which the eval uses. Name another.")
        if path.is_dir() or not path.parent.is_dir():
            raise UsageError(f"{flag} needs a file in a folder that exists, not {path}.")
        taken.add(path.resolve())


def _listed(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def _modes(text: str) -> tuple[str, ...]:
    modes = _listed(text)
    for mode in modes or [text]:
        if mode not in get_args(Mode):
            known = ",".join(get_args(Mode))
            raise UsageError(f"There is no mode {mode!r}. Give --modes some of: {known}.")
    return modes


def _chosen(tasks: Sequence[Task], only: str | None) -> Sequence[Task]:
    if only is None:
        return tasks
    ids, chosen = [task.id for task in tasks], set()
    for pattern in _listed(only) or [only]:
        matching = {each for each in ids if each == pattern or fnmatchcase(each, pattern)}
        if not matching:
            known = clip(", ".join(ids), 300)
            raise UsageError(f"--only {pattern!r} matches no task. The suite has: {known}")
        chosen |= matching
    return [task for task in tasks if task.id in chosen]


def _journal_path(flag: str | None) -> str:
    journal = open_journal(flag)
    journal.release()
    return journal.path


def _config_files(config: Config) -> list[Path]:
    if config.path is None:
        return []
    return [config.path, *(config.path.parent / os.path.expanduser(name) for name in config.mcp)]


def _settings(flags: EvalFlags, config: Config, conditions: Conditions) -> dict[str, Any]:
    workspace, others = (
        conditions.options.workspace,
        storable_settings(conditions.endpoint.settings),
    )
    return {
        "base_url": conditions.endpoint.address,
        "temperature": others.pop("temperature", None),
        "max_tokens": others.pop("max_tokens", None),
        **({"model_settings": dict(sorted(others.items()))} if others else {}),
        "max_steps": conditions.options.max_steps,
        "text_actions": flags.text_actions,
        "approve_writes": flags.approve_writes,
        "backend": flags.backend or config.backend,
        "workspace": workspace and workspace.path,
        "seed": (flags.seed or 0) if flags.suite == BUILTIN else None,
        **({"helper_model": helper} if (helper := conditions.options.helper_model) else {}),
        **({"instructions": flags.instructions} if flags.instructions else {}),
    }


def _given_files(flags: EvalFlags, options: Options, tasks: Sequence[Task]) -> list[Path]:
    """The images, and the files that each trial gets a copy of, without those that evals write."""
    files = [Path(each) for task in tasks for each in task.images if isinstance(each, str | Path)]
    written = [path.resolve() for path in (flags.out, flags.html, flags.csv, flags.compare) if path]
    for folder in filter(
        None, (options.workspace.path if options.workspace else None, options.skills)
    ):
        files += [
            path
            for path in sorted(Path(folder).resolve().rglob("*"))
            if {".git", "__pycache__"}.isdisjoint(path.parts)
            and not path.is_symlink()
            and not any(path.is_relative_to(each) or _is_numbered(path, each) for each in written)
        ]
    return files


def _is_numbered(path: Path, wanted: Path) -> bool:
    """A result whose name was taken, or the report beside a result."""
    name = rf"{re.escape(wanted.stem)}(-\d+)?(\.html|{re.escape(wanted.suffix)})"
    return path.parent == wanted.parent and bool(re.fullmatch(name, path.name))


def _fingerprint(blank: Results, inputs: Iterable[Path]) -> str:
    described = dataclasses.asdict(dataclasses.replace(blank, id="", started=0))
    digest = hashlib.sha256(json.dumps(described).encode())
    for path in filter(Path.is_file, inputs):
        with contextlib.suppress(PermissionError), path.open("rb") as file:  # a trial reports it
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _result_path(flags: EvalFlags, blank: Results, fingerprint: str) -> Path:
    out = flags.out
    if out and not out.is_dir() and (out.suffix or out.exists()):
        return out
    file = None if isinstance(blank.journal, DatabaseUrl) else blank.journal
    home = Path(file).parent if file else Path(state_folder()).expanduser()
    return (out or home / "evals") / f"{Path(flags.suite).stem}-{fingerprint[:8]}.jsonl"
