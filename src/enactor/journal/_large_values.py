"""A row's large values. They are stored as compressed chunks, which rows and runs share.

The row has a reference in the value's place. Each row's use of a chunk is recorded in the
transaction that writes the row, and a chunk goes with its last use.
"""

import functools
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

from enactor.journal._chunks import Bytes, compress, cut, decompress, digest
from enactor.journal._records import MAY_BE_LARGE, ChunkRecord, ChunkUseRecord

if TYPE_CHECKING:
    from enactor.journal._journal import Journal, Row

T = TypeVar("T")
LARGE_BYTES = 2**14
HUGE_BYTES = 2**22  # time then matters more than the last bit of room
_CHUNK_BYTES = 2**18
_MOST_THREADS = 4
_PREFIX = "enactor-chunks "
_PREFIXES: dict[type, Any] = {str: _PREFIX, bytes: _PREFIX.encode()}
# With the run's id, so that each gives a tuple.
_CELLS = {
    kind: operator.itemgetter(0, *map(vars(kind)["__slots__"].index, names))
    for kind, names in MAY_BE_LARGE.items()
}


def has_large_values(tables: Mapping[Any, list["Row"]]) -> bool:
    """Every commit asks, so no line of Python runs for a row."""
    for kind, rows in tables.items():
        if kind in _CELLS:
            cells = filter(None, chain.from_iterable(map(_CELLS[kind], rows)))
            if max(map(len, cells)) > LARGE_BYTES:
                return True
    return False


class Outgoing:
    """One commit's large values. Making it does the slow work, so make it before the transaction.

    It puts references into the rows of `tables`.
    """

    def __init__(self, journal: "Journal", run: str, tables: Mapping[Any, list["Row"]]) -> None:
        self._journal, self._run = journal, run
        self._chunks: dict[str, Bytes] = {}
        self._uses: dict[str, set[str]] = {}  # by row
        for kind, rows in tables.items():
            if kind in MAY_BE_LARGE:
                rows[:] = [self._with_references(kind, row) for row in rows]
        self._packed = self._pack(journal.lacks(ChunkRecord, self._chunks))

    def write(self) -> None:
        """Inside the transaction that writes the rows."""
        journal, rows = self._journal, {"run": self._run, "place": [*self._uses]}
        new = journal.lacks(ChunkRecord, self._chunks)
        self._packed |= self._pack(new - self._packed.keys())  # their last use went meanwhile
        journal.put(ChunkRecord, [(sha256, self._packed[sha256]) for sha256 in new])
        uses = [(self._run, place, name) for place, names in self._uses.items() for name in names]
        replace_uses(journal, rows, uses)

    def _with_references(self, kind: Any, row: "Row") -> "Row":
        cells, place = list(row), " ".join(map(str, (kind.TABLE, *row[1 : kind.KEY_COLUMNS])))
        for column in MAY_BE_LARGE[kind]:
            value = cells[index := kind.__slots__.index(column)]
            if value and len(value) > LARGE_BYTES:
                data = value.encode(errors="surrogatepass") if isinstance(value, str) else value
                pieces = _pieces(data, is_awaited=column == "result")
                names = _each(digest, pieces)
                self._chunks.update(zip(names, pieces, strict=True))
                self._uses.setdefault(place, set()).update(names)
                text = " ".join([_PREFIX + _seal(self._journal), str(len(data)), *names])
                cells[index] = text if isinstance(value, str) else text.encode()
        return tuple(cells)

    def _pack(self, names: set[str]) -> dict[str, bytes]:
        pieces = [self._chunks[name] for name in names]
        pack = functools.partial(compress, level=-1 if sum(map(len, pieces)) > HUGE_BYTES else 1)
        return dict(zip(names, _each(pack, pieces), strict=True))


def replace_uses(journal: "Journal", where: Mapping[str, Any], uses: Sequence["Row"] = ()) -> None:
    """Inside a transaction. Chunks that are left with no use are removed."""
    before = [sha256 for (sha256,) in journal.select(ChunkUseRecord, ["sha256"], **where)]
    journal.delete(ChunkUseRecord, **where)
    journal.put(ChunkUseRecord, uses)
    if unused := journal.lacks(ChunkUseRecord, before):
        journal.delete(ChunkRecord, sha256=[*unused])


def with_values(
    journal: "Journal", kind: Any, names: Sequence[str], rows: list["Row"]
) -> tuple[list["Row"], list[tuple[int, str]]]:
    """The rows with values for their references; and the row and column of each that is damaged.

    Such a value is left empty.
    """
    whole, damaged = list(rows), []
    for column in MAY_BE_LARGE.get(kind, ()):
        if column not in names:
            continue
        index = names.index(column)
        for number, row in enumerate(whole):
            if (cell := row[index]) and (words := _reference(journal, cell)):
                try:
                    data = _read(journal, words[1:])
                except (KeyError, ValueError):
                    data = b""
                if not data or str(len(data)) != words[0]:
                    data = b""
                    damaged.append((number, column))
                value = data.decode(errors="surrogatepass") if isinstance(cell, str) else data
                whole[number] = (*row[:index], value, *row[index + 1 :])
    return whole, damaged


def size_of(journal: "Journal", cell: bytes) -> int:
    """Of the value that is stored so."""
    words = _reference(journal, cell)
    return int(words[0]) if words and words[0].isdecimal() else len(cell)


def _reference(journal: "Journal", cell: Any) -> list[str] | None:
    """The value's size, and then its chunks."""
    if not (prefix := _PREFIXES.get(type(cell))) or not cell.startswith(prefix):
        return None
    text = cell if isinstance(cell, str) else cell.decode("latin-1")
    seal, *words = text.removeprefix(_PREFIX).split(" ")
    return words if seal == _seal(journal) else None


def _seal(journal: "Journal") -> str:
    """Code chooses its own output. Without this secret, it could pass that off as a reference."""
    return digest(b"reference" + journal.token_key())[:32]


def _read(journal: "Journal", names: list[str]) -> bytes:
    stored = journal.select(ChunkRecord, ["sha256", "data"], sha256=names)
    chunks = {name: decompress(data) for name, data in stored}
    if _each(digest, [*chunks.values()]) != [*chunks]:
        raise ValueError("a chunk is not what its name says")
    return b"".join(chunks[name] for name in names)


def _pieces(data: bytes, *, is_awaited: bool) -> list[memoryview]:
    if is_awaited and len(data) > HUGE_BYTES:  # to find cuts would take longer than all the rest
        view, size = memoryview(data), 4 * _CHUNK_BYTES
        return [view[start : start + size] for start in range(0, len(data), size)]
    return [*cut(data, _CHUNK_BYTES)]


def _each(work: Callable[[Bytes], T], pieces: Sequence[Bytes]) -> list[T]:
    """Hashing and compressing let other threads run."""
    if sum(map(len, pieces)) <= HUGE_BYTES:
        return [*map(work, pieces)]
    from concurrent.futures import ThreadPoolExecutor

    try:
        with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
            return [*pool.map(work, pieces)]
    except RuntimeError:  # no thread can start, as when the process is exiting
        return [*map(work, pieces)]
