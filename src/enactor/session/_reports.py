"""What a runtime hands back for an action, and the same read from the journal."""

from collections.abc import Sequence
from dataclasses import dataclass

from enactor._errors import JournalError
from enactor.journal import ActionRecord, CallRecord, Journal
from enactor.session._history import calls_of
from enactor.session._result import Result, stored_result

Place = tuple[int, int] | tuple[None, None]  # an agent's step, and the action's position in it


@dataclass(frozen=True)
class Report:
    result: Result
    answers: Sequence[CallRecord] = ()  # for typed calls, in the order of asking


class Unrecorded(JournalError):
    """An action ran, and the journal could not say so. Its rows wait for the next flush."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report


def stored_report(journal: Journal, action: ActionRecord) -> Report:
    calls = calls_of(journal, action)
    return Report(stored_result(action, calls), calls if action.source is None else ())


def finished_report(journal: Journal, run_id: str, place: Place) -> Report | None:
    """Of the action at this place of the run, if it has ended."""
    where = "run = ? AND step = ? AND position = ? AND status NOT IN ('running', 'paused')"
    actions = journal.select(ActionRecord, where, run_id, *place)
    return stored_report(journal, actions[0]) if actions else None


def last_report(journal: Journal, run_id: str) -> Report | None:
    """Of the run's latest action, however that stands."""
    actions = journal.select(ActionRecord, "run = ? ORDER BY number DESC LIMIT 1", run_id)
    return stored_report(journal, actions[0]) if actions else None
