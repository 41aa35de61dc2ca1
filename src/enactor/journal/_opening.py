"""Opening the journal that a location names."""

import contextlib
import os
from collections.abc import Iterator

from enactor._errors import UsageError, missing_extra
from enactor.journal._journal import Journal
from enactor.journal._location import IN_MEMORY, DatabaseUrl, Location, locate
from enactor.journal._sqlite import open_file


def open_journal(location: Location = None) -> Journal:
    """The journal at `location`, or the default one. Call its `release` when done."""
    journal = _open(locate(location), create=True)
    assert journal
    return journal


def existing_journal(location: Location) -> Journal | None:
    """As `open_journal`, but it creates none."""
    return _open(locate(location), create=False)


@contextlib.contextmanager
def reading(location: str | None, *, may_be_absent: bool = False) -> Iterator[Journal]:
    """A journal that is never created. With `may_be_absent`, a missing default one is empty."""
    if (journal := existing_journal(location)) is None:
        if location or not may_be_absent:
            raise UsageError(
                f"There is no journal at {locate(location)}. Name the right one with --journal."
            )
        journal = open_journal(IN_MEMORY)
    try:
        yield journal
    finally:
        journal.release()


def _open(path: str, *, create: bool) -> Journal | None:
    if isinstance(path, DatabaseUrl):
        try:
            import psycopg  # noqa: F401
        except ImportError:
            raise missing_extra("A PostgreSQL journal", "postgres") from None
        from enactor.journal._postgres import open_database

        return open_database(path, create=create)
    is_there = path == IN_MEMORY or (os.path.isfile(path) and os.path.getsize(path))
    return open_file(path) if create or is_there else None
