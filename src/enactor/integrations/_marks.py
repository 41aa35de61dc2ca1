"""Marks: how another framework's history names the actions that its `run_python` calls became.

A client may hold that history. So a mark is sealed with the journal's secret, together with its
code, and nothing is opened on the word of one whose seal does not fit.
"""

import hashlib
import hmac
import json
from collections.abc import Sequence
from typing import NamedTuple

from enactor.journal import ActionRecord, Journal, RunRecord


class Place(NamedTuple):
    run: str
    action: int


Exchange = tuple[object, object]  # as a history has them: the code of a call, and its mark


def seal(journal: Journal, *parts: object) -> str:
    text = json.dumps(parts).encode()
    key = journal.token_key()
    return hashlib.blake2b(text, key=key, person=b"enactor mark", digest_size=16).hexdigest()


def is_sealed(journal: Journal, given: str, *parts: object) -> bool:
    return given.isascii() and hmac.compare_digest(given, seal(journal, *parts))


def mark_of(journal: Journal, place: Place, code: object) -> str:
    return f"{place.run}.{place.action}.{seal(journal, *place, code)}"


def claimed_place(mark: object) -> Place | None:
    """What a mark says, on no authority."""
    try:
        run, action, _ = str(mark).split(".")
        return Place(run, int(action))
    except ValueError:
        return None


def place_of(journal: Journal, code: object, mark: object) -> Place | None:
    place = claimed_place(mark)
    if place and isinstance(code, str):
        return place if is_sealed(journal, str(mark).rpartition(".")[2], *place, code) else None
    return None


def last_place(journal: Journal, history: Sequence[Exchange]) -> Place | None:
    """Where a history ends, if its code is what ran up to there. Its start may have been cut."""
    places = [place_of(journal, *each) for each in history]
    if not places or (last := places[-1]) is None or not journal.total(RunRecord, id=last.run):
        return None
    runs = [run.id for run in journal.lineage(last.run)]
    rows = journal.values(ActionRecord, ["run", "number", "status"], order=["-number"], run=runs)
    known = set(places)
    ran = (
        Place(run, number)
        for run, number, status in rows
        # A cancelled action left no result in the history, and no variables.
        if number <= last.action and (status != "cancelled" or (run, number) in known)
    )
    return last if all(a == b for a, b in zip(reversed(places), ran, strict=False)) else None
