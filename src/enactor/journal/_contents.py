"""The contents of files and artifacts, each stored once under its SHA-256.

Large contents are a list of parts, which are contents too, so versions share what they have in
common. Invariant: a list that is in the journal has all its parts there.
"""

from collections.abc import Iterable, Iterator, Mapping

from enactor._errors import JournalError
from enactor.journal._chunks import Bytes, compress, cut, decompress, digest
from enactor.journal._journal import Journal, Row, despite_disconnection
from enactor.journal._records import ContentRecord

MAX_FILE_BYTES = 128 * 2**20
MAX_NEW_BYTES = 2**30  # that one run adds
_BATCH_BYTES = 8 * 2**20
_PLAIN, _COMPRESSED, _PARTS = range(3)
_COARSE, _FINE = (2**20, 2**15), (2**20, 2**15, 2**11)  # the sizes of parts, level by level
_LEAST_TO_COMPRESS = 256


class Contents:
    """Call `flush` before saving a row that names what was kept.

    Until that row is committed, pruning can take the contents: ask afterwards what is `missing`.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.room = MAX_NEW_BYTES
        self._batch: dict[str, Row] = {}
        self._shared: dict[str, Bytes] = {}  # the batch's parts that the journal had already
        self._batch_bytes = 0

    def has_room(self, size: int) -> bool:
        return size <= min(MAX_FILE_BYTES, self.room)

    def keep(self, contents: bytes) -> str:
        sha256 = digest(contents)
        if sha256 not in self._batch and not has_contents(self._journal, sha256):
            self._add(sha256, contents, _COARSE if len(contents) > 2 * _COARSE[-1] else _FINE)
            self._batch_bytes += len(contents)
            if self._batch_bytes > _BATCH_BYTES:
                self.flush()
        return sha256

    def missing(self, sha256s: Iterable[str]) -> set[str]:
        return self._journal.lacks(ContentRecord, sha256s)

    def restore(self, sha256: str, contents: bytes) -> None:
        """Other contents are left out, since no row names them."""
        if digest(contents) == sha256:
            self.keep(contents)

    def flush(self) -> None:
        if self._batch:
            despite_disconnection(self._commit)
            self._batch, self._shared, self._batch_bytes = {}, {}, 0

    def _commit(self) -> None:
        with self._journal.transaction(scope="shared"):
            for sha256 in self.missing(self._shared):  # pruned meanwhile
                self._add(sha256, self._shared[sha256], ())
            self._journal.put(ContentRecord, [*self._batch.values()])

    def _add(self, sha256: str, data: Bytes, sizes: tuple[int, ...]) -> None:
        pieces: list[memoryview] = []
        while sizes and len(pieces) < 2:
            size, sizes = sizes[0], sizes[1:]
            pieces = [*cut(data, size)] if len(data) > 2 * size else []
        if len(pieces) < 2:
            self._batch[sha256] = (sha256, *_packed(data))
            self.room = max(0, self.room - len(data))
            return
        names = [digest(piece) for piece in pieces]
        new = self.missing(names)
        if len(new) < len(set(names)):  # an edit, and the next may well be near it
            sizes = tuple(each for each in _FINE if each < size)
        for name, piece in zip(names, pieces, strict=True):
            if name not in new:
                self._shared[name] = piece
            elif name not in self._batch:
                self._add(name, piece, sizes)
        self._batch[sha256] = (sha256, bytes.fromhex("".join(names)), _PARTS)


def has_contents(journal: Journal, sha256: str) -> bool:
    return bool(journal.total(ContentRecord, sha256=sha256))


def read_contents(journal: Journal, sha256: str) -> bytes | None:
    """None for what was too large to keep. Raises `JournalError` if the copy is damaged."""
    rows: dict[str, Row] = {}
    wanted = {sha256}
    try:
        while wanted:
            found = journal.select(ContentRecord, ["sha256", "data", "form"], sha256=[*wanted])
            rows |= {name: (data, form) for name, data, form in found}
            lists = (data for _, data, form in found if form == _PARTS)
            wanted = {part for data in lists for part in _parts(data) if part not in rows}
        if digest(contents := b"".join(_pieces(rows, sha256))) == sha256:
            return contents
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        pass
    if not has_contents(journal, sha256) or not rows:  # it may have been pruned just now
        return None
    raise JournalError(
        f"Cannot read the journal {journal.path}: its copy of a file is damaged (SHA-256 "
        f"{sha256[:12]}). Restore a copy of the journal, or remove the runs in that workspace "
        "with `enactor runs --prune`."
    )


def sweep_contents(journal: Journal, needed: Iterable[str], only: Iterable[str] | None) -> None:
    """In a transaction, remove all that `needed` has no part in; or `only` these, and parts."""
    rows = journal.select(ContentRecord, ["sha256", "data"], form=_PARTS)
    lists = {sha256: data for sha256, data in rows if isinstance(data, bytes)}
    unused = {sha256 for (sha256,) in journal.select(ContentRecord, ["sha256"])}
    if only is not None:
        needed = [*needed, *(unused - _with_parts(lists, only))]
    journal.delete(ContentRecord, sha256=[*(unused - _with_parts(lists, needed))])


def _with_parts(lists: Mapping[str, bytes], sha256s: Iterable[str]) -> set[str]:
    found = level = set(sha256s)
    while level := {part for name in level for part in _parts(lists.get(name, b""))} - found:
        found = found | level
    return found


def _packed(data: Bytes) -> tuple[bytes, int]:
    if len(data) >= _LEAST_TO_COMPRESS and len(packed := compress(data)) < len(data):
        return packed, _COMPRESSED
    return bytes(data), _PLAIN


def _parts(data: bytes) -> list[str]:
    return data.hex(" ", 32).split()


def _pieces(rows: Mapping[str, Row], sha256: str) -> Iterator[bytes]:
    data, form = rows[sha256]
    if form == _PARTS:
        for part in _parts(data):
            yield from _pieces(rows, part)
    else:
        yield decompress(data) if form == _COMPRESSED else data
