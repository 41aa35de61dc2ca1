"""`evaluate`: the harness on the user's own agent, from a program or from pytest."""

import contextlib
import dataclasses
import io
import os
import secrets
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast, get_args

from rich.console import Console

from enactor._errors import UsageError
from enactor.agent import Agent, model_of, toolbox_of
from enactor.evals._harness import Harness, Slot, Subject, TrialRunner
from enactor.evals._html import write_html
from enactor.evals._loading import checked_tasks
from enactor.evals._report import print_report, summary
from enactor.evals._results import Results, Trial, open_store
from enactor.evals._scoring import note_of, wants_workspace
from enactor.evals._suite_files import read_tasks
from enactor.evals._task import Task
from enactor.journal import IN_MEMORY
from enactor.session import Mode, RunInputs


class Evaluation:
    """What `evaluate` measured. `str()` of it is the report that `enactor eval` prints.

    Example:
        ```python
        from enactor import Agent
        from enactor.evals import Task, evaluate
        from enactor.models import ScriptedModel

        def make_agent(mode):
            return Agent(ScriptedModel(["5"]), mode=mode)

        result = evaluate(make_agent, [Task("sum", "What is 2 + 2?", 4)], modes=["direct"])
        print(result.passed, result.failures[0].failure)  # False silent_wrong_answer
        ```
    """

    def __init__(self, _results: Results, _stored: Path | None = None) -> None:
        self._results, self._stored = _results, _stored

    @property
    def trials(self) -> list[Trial]:
        """Every trial. Each has the attributes that a trial has in `to_dict()`."""
        return list(self._results.trials)

    @property
    def failures(self) -> list[Trial]:
        """The trials that did not pass, each with the class of its `failure` and a `reason`."""
        return [trial for trial in self.trials if not trial.passed]

    @property
    def passed(self) -> bool:
        """Whether every trial passed."""
        return not self.failures

    def to_dict(self) -> dict[str, Any]:
        """Return what `enactor eval --json` prints. Without `out`, its two paths are None."""
        stored = self._stored
        files = {"result": stored and str(stored), "report": stored and str(page_of(stored))}
        return summary(self._results) | files

    def __bool__(self) -> bool:
        return self.passed  # so that a bare `assert evaluate(...)` can fail

    def __repr__(self) -> str:
        console = Console(file=(text := io.StringIO()), width=100)
        print_report(self._results, console)
        return text.getvalue()


def evaluate(
    make_agent: Callable[[Mode], Agent],
    tasks: Iterable[Task | Mapping[str, Any]] | str | os.PathLike[str],
    modes: Iterable[Mode] = get_args(Mode),
    *,
    repeats: int = 1,
    concurrency: int = 1,
    approve_writes: bool = False,
    deps: Any = None,
    metadata: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Run each task in each mode on your own agent, score the answers, and class the failures.

    Args:
        make_agent: A function that is called for each trial with its mode, which it must pass on.
            It returns the agent, and is the place to set up fresh state. The agent is not closed
            for you.
        tasks: `Task`s, dicts with the same keys, or a JSONL, CSV or YAML file of them.
        modes: The modes to compare. By default, all four.
        repeats: The number of trials of each task in each mode.
        concurrency: The number of trials that run at once.
        approve_writes: Approve the calls that pause a run, so that they run for real. Otherwise
            they are denied. An agent's own approver is asked as always.
        deps: The `deps` of each run, as for `Agent.run`.
        metadata: The `metadata` of each run, as for `Agent.run`.
        out: A `.jsonl` file in which to store the result, with an HTML report beside it.

    Example:
        ```python
        from enactor import Agent
        from enactor.evals import Task, evaluate
        from enactor.models import ScriptedModel

        def make_agent(mode):
            return Agent(ScriptedModel(["4"]), mode=mode)  # or "anthropic:MODEL", with your tools

        result = evaluate(make_agent, [Task("sum", "What is 2 + 2?", 4)], modes=["direct", "code"])
        assert result.passed, result
        ```
    """
    for name, count in (("repeats", repeats), ("concurrency", concurrency)):
        if type(count) is not int or count < 1:
            raise UsageError(f"{name} must be a positive whole number, not {count!r}.")
    if not callable(make_agent):
        raise UsageError("`make_agent` must be a function from a mode to an Agent.")
    inputs, (suite, listed) = RunInputs(deps=deps, metadata=metadata), _suite(tasks)
    by_id, chosen = {task.id: task for task in listed}, _modes(modes)
    seen: dict[str, Any] = {}  # of the first agent, for the report

    @contextlib.contextmanager
    def subject(slot: Slot) -> Iterator[Subject]:
        agent, task = _made(make_agent, slot), by_id[slot.task]
        toolbox = toolbox_of(agent)
        if wants_workspace(task) and not toolbox.options.workspace:
            raise UsageError(f"The check of {task.id!r} takes `workspace`, and the agent has none.")
        journal = toolbox.journal.path
        seen.setdefault("model", model_of(agent))
        seen.setdefault("journal", None if journal == IN_MEMORY else journal)
        yield Subject(agent, task, inputs)

    blank = Results(
        id=f"eval-{secrets.token_hex(4)}",
        suite=suite,
        model="",
        started=time.time(),
        modes=chosen,
        repeats=repeats,
        tasks=tuple(map(note_of, listed)),
        journal=None,
        settings={"approve_writes": approve_writes},
    )
    kept = _Kept(blank)
    runner = TrialRunner(subject, approve_writes=approve_writes, option="approve_writes=True")
    Harness(runner, kept, lambda _: None).run(concurrency, None)
    results = dataclasses.replace(kept.results, **seen)
    return Evaluation(results, None if out is None else _store(results, Path(out)))


def page_of(stored: Path) -> Path:
    """Where the HTML report of a stored result goes."""
    return stored.with_name(f"{stored.name.removesuffix('.jsonl')}.html")


@dataclasses.dataclass
class _Kept:
    results: Results

    def add(self, trial: Trial) -> None:
        self.results = dataclasses.replace(self.results, trials=(*self.results.trials, trial))


def _store(results: Results, wanted: Path) -> Path:
    with open_store(wanted, results.id, dataclasses.replace(results, trials=())) as store:
        for trial in results.trials:
            store.add(trial)
        store.end(None)
    write_html(results, page_of(store.path))
    return store.path


def _suite(tasks: object) -> tuple[str, list[Task]]:
    if isinstance(tasks, str | os.PathLike):
        path = Path(tasks).expanduser()
        if path.suffix.lower() == ".py":
            raise UsageError(f"Import the tasks of {path.name}, and pass their list.")
        return path.name, read_tasks(path.resolve(), warnings.warn)
    if not isinstance(tasks, Iterable) or isinstance(tasks, Mapping) or not (listed := [*tasks]):
        raise UsageError("`tasks` must be a list of at least one Task, or a file of tasks.")
    return "tasks", checked_tasks(listed, "tasks")


def _modes(given: Any) -> tuple[Mode, ...]:
    modes = tuple(dict.fromkeys([given] if isinstance(given, str) else given))
    if not modes or not set(modes) <= set(get_args(Mode)):
        raise UsageError(f"`modes` takes some of {', '.join(get_args(Mode))}, not {given!r}.")
    return cast(tuple[Mode, ...], modes)


def _made(make_agent: Callable[[Mode], Agent], slot: Slot) -> Agent:
    agent = make_agent(slot.mode)
    if not isinstance(agent, Agent):
        raise UsageError(f"`make_agent` returned a {type(agent).__name__}, not an Agent.")
    if (mode := toolbox_of(agent).options.mode) != slot.mode:
        raise UsageError(
            f"`make_agent({slot.mode!r})` returned an agent in mode {mode!r}, so the report would "
            f"be wrong. Pass the mode on to it, or evaluate with modes=[{mode!r}]."
        )
    return agent
