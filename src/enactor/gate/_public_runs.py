"""The list of runs, fit to show: a person may have typed a private value in a task."""

from dataclasses import replace

from enactor._errors import EnactorError
from enactor.gate._privacy import Vault
from enactor.journal import Journal, RunFilter, RunSummary, list_runs


def public_runs(journal: Journal, wanted: RunFilter, limit: int) -> list[RunSummary]:
    runs = list_runs(journal, wanted, limit)
    return [replace(run, task=run.task and _public_task(journal, run)) for run in runs]


def _public_task(journal: Journal, run: RunSummary) -> str | None:
    try:
        vault = Vault.of(journal, journal.run(run.id))
    except EnactorError:  # opening this run says why
        return None
    return str(vault.scrub(run.task)) if vault else run.task
