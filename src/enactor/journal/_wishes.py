"""What one process asks of whichever other holds a run: to give it up, or to cancel it."""

import contextlib
from typing import Literal, cast

from enactor._errors import JournalError
from enactor.journal._journal import Journal
from enactor.journal._records import SettingRecord

Wish = Literal["leave", "cancel"]
_PREFIX = "wish/"


class Wishes:
    """A wish is a lease, so it dies with its process; and a row, so one query finds them all."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._own: set[str] = set()

    def claim(self, run_id: str, wish: Wish) -> bool:
        """False while another has the same wish."""
        if is_claimed := self._journal.leases.acquire(name := _name(run_id, wish)):
            self._own.add(name)
        return is_claimed

    def post(self, run_id: str, wish: Wish) -> None:
        with self._journal.transaction(scope="run"):
            self._journal.put(SettingRecord, [(_name(run_id, wish), b"")])

    def withdraw(self, run_id: str, wish: Wish, was_posted: bool) -> None:
        name = _name(run_id, wish)
        if was_posted:
            with contextlib.suppress(JournalError), self._journal.transaction(scope="run"):
                self._journal.delete(SettingRecord, name=name)
        self._own.discard(name)
        self._journal.leases.release(name)

    def of_others(self) -> list[tuple[str, Wish]]:
        """It clears away the rows that dead processes left."""
        found = []
        for (name,) in self._journal.select(SettingRecord, ["name"]):
            if name.startswith(_PREFIX) and name not in self._own:
                wish, run_id = cast(tuple[Wish, str], name.split("/", 2)[1:])
                if self.claim(run_id, wish):
                    self.withdraw(run_id, wish, True)
                else:
                    found.append((run_id, wish))
        return found


def _name(run_id: str, wish: Wish) -> str:
    return f"{_PREFIX}{wish}/{run_id}"
