"""Made-up results of an eval, for the tests of its reports."""

from dataclasses import replace

from enactor.evals import Results, Trial
from enactor.evals._results import TaskNote

_TRIAL = Trial("", "", 1, "r", "done", True, None, "", "42", 2, 1, 3, 900, 100, 0.01, 1.5)


def results_of(**modes: str) -> Results:
    """A word for each task and a letter for each repeat: "pp pf" has two tasks, and one failure."""
    trials = tuple(
        replace(
            _TRIAL,
            task=f"t{task}",
            mode=mode,
            repeat=repeat,
            passed=letter == "p",
            failure=None if letter == "p" else "wrong_tool",
        )
        for mode, words in modes.items()
        for task, word in enumerate(words.split())
        for repeat, letter in enumerate(word, 1)
    )
    ids = dict.fromkeys(trial.task for trial in trials)
    tasks = tuple(TaskNote(task, "How many?", "42") for task in ids)
    repeats = max((trial.repeat for trial in trials), default=1)
    return Results("e1", "suite", "scripted", 1e9, tuple(modes), repeats, tasks, None, {}, trials)


def with_trials(results: Results, **changes: object) -> Results:
    return replace(results, trials=tuple(replace(trial, **changes) for trial in results.trials))


def full_of(text: str) -> Results:
    """Results with `text` wherever a user or a model can put some."""
    results = with_trials(
        results_of(code="f", direct="p"), task=text, answer=text, reason=text, warnings=(text,)
    )
    names = dict.fromkeys(("id", "suite", "model", "stopped", "journal"), text)
    tasks = (TaskNote(text, text, text, text), TaskNote("unrun", "?", "1"))
    return replace(results, tasks=tasks, settings={text: text}, **names)
