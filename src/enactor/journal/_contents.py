"""The contents of files and artifacts, each stored once under its SHA-256."""

import hashlib
from collections.abc import Iterable

from enactor.journal._journal import Journal
from enactor.journal._records import ContentRecord

MAX_FILE_BYTES = 128 * 2**20
MAX_NEW_BYTES = 2**30  # that one run adds
_BATCH_BYTES = 8 * 2**20


class Contents:
    """Call `flush` before saving a row that names what was kept.

    Until that row is committed, pruning can take the contents: ask afterwards what is `missing`.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.room = MAX_NEW_BYTES
        self._batch: dict[str, bytes] = {}
        self._batch_bytes = 0

    def has_room(self, size: int) -> bool:
        return size <= min(MAX_FILE_BYTES, self.room)

    def keep(self, contents: bytes) -> str:
        sha256 = hashlib.sha256(contents).hexdigest()
        if sha256 not in self._batch and not has_contents(self._journal, sha256):
            self._batch[sha256] = contents
            self._batch_bytes += len(contents)
            self.room = max(0, self.room - len(contents))
            if self._batch_bytes > _BATCH_BYTES:
                self.flush()
        return sha256

    def missing(self, sha256s: Iterable[str]) -> set[str]:
        wanted = set(sha256s)
        present = self._journal.values(ContentRecord, ["sha256"], sha256=[*wanted])
        return wanted.difference(sha256 for (sha256,) in present)

    def restore(self, sha256: str, contents: bytes) -> None:
        """Other contents are left out: no row names them, so no pruning would ever remove them."""
        if hashlib.sha256(contents).hexdigest() == sha256:
            self.keep(contents)

    def flush(self) -> None:
        if self._batch:
            with self._journal.transaction():
                self._journal.put(ContentRecord, [*self._batch.items()])
            self._batch, self._batch_bytes = {}, 0


def has_contents(journal: Journal, sha256: str) -> bool:
    return bool(journal.total(ContentRecord, sha256=sha256))


def read_contents(journal: Journal, sha256: str) -> bytes | None:
    """None for what was too large to keep."""
    rows = journal.values(ContentRecord, ["data"], sha256=sha256)
    return bytes(rows[0][0]) if rows else None
