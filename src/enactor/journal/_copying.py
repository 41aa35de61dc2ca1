"""Copying a SQLite journal into an empty PostgreSQL one."""

import contextlib
import os
from typing import get_args

from enactor._errors import JournalError, UsageError
from enactor.journal._journal import Journal
from enactor.journal._location import DatabaseUrl, Location, locate, profiles_folder
from enactor.journal._opening import open_journal
from enactor.journal._records import (
    ChunkRecord,
    ChunkUseRecord,
    ContentRecord,
    Record,
    RunRecord,
    SettingRecord,
)
from enactor.journal._sqlite import snapshot

_KINDS = (*get_args(Record), ContentRecord, ChunkRecord, ChunkUseRecord, SettingRecord)


def copy_journal(source: Location, target: Location) -> dict[str, int]:
    """All or nothing, and the source is left as it is. Returns how many rows each table has."""
    file, url = locate(source), locate(target)
    if isinstance(file, DatabaseUrl) or not (os.path.isfile(file) and os.path.getsize(file)):
        raise UsageError(f"There is no SQLite journal at {file}. Name the file to copy.")
    if not isinstance(url, DatabaseUrl):
        raise UsageError(
            "Name the database to copy into, with --journal postgresql://... or ENACTOR_JOURNAL."
        )
    with contextlib.ExitStack() as cleanup:
        old, require_unchanged = cleanup.enter_context(snapshot(file))
        cleanup.callback((new := open_journal(url)).release)
        with new.transaction(durable=True):
            _require_empty(new, old.token_key())
            for kind in _KINDS:
                for rows in old.batches(kind):
                    new.put(kind, rows)
                if new.total(kind) != old.total(kind):
                    raise JournalError(
                        f"The table {kind.TABLE} of {file} is damaged, so nothing was copied. "
                        "Restore a copy of the file."
                    )
            _copy_profiles(file, url)
            require_unchanged()  # or a resume here would repeat the writes that the copy lacks
        return {kind.TABLE: old.total(kind) for kind in _KINDS}


def _require_empty(journal: Journal, key: bytes) -> None:
    """Tokens, references to large values and frameworks' marks are all made with the key."""
    if journal.token_key() == key:
        raise UsageError(
            f"This journal has been copied into {journal.path} already. A second copy could bring "
            "back paused runs that have finished there, so nothing was copied."
        )
    if journal.total(RunRecord) or journal.leases.is_any_held():
        raise UsageError(
            f"The journal {journal.path} has runs of its own. Two journals cannot be merged, since "
            "each makes its private tokens with its own key. Copy into a new database."
        )
    for kind in _KINDS:  # such as the contents that a killed run never named
        journal.delete(kind)


def _copy_profiles(file: str, url: str) -> None:
    import shutil

    old, new = profiles_folder(file), profiles_folder(url)
    if old and new and os.path.isdir(old):
        try:
            shutil.copytree(old, new, dirs_exist_ok=True)
        except OSError as error:
            raise JournalError(f"Cannot copy the models' profiles to {new}: {error}.") from None
