"""The SQL that the databases have in common. A parameter's place is marked with `?`."""

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, cast

from enactor.journal._journal import AtLeast, Below, Journal, Not, Row, columns
from enactor.journal._records import CallRecord, Stored

_RECENT_CALLS = 20_000  # calls have no index by tool, so this bounds the work of a search
_NO_LIMIT = 2**62


class SqlJournal(Journal):
    """Text may be stored as bytes. It is read back as text, by its column's type."""

    DIFFERS: ClassVar[str]  # the operator for `!=` to which NULL is a value

    @abstractmethod
    def query(self, sql: str, *parameters: object) -> list[Row]:
        """Run one statement."""

    @abstractmethod
    def _among(self, values: Sequence[object]) -> tuple[str, object]:
        """What follows a column to test that it has one of these values, and its parameter."""

    def _ordering(self, kind: type[Stored], keys: Sequence[str]) -> str:
        return ", ".join(f"{key[1:]} DESC" if key[0] == "-" else key for key in keys)

    def delete(self, kind: type[Stored], /, **where: object) -> None:
        condition, parameters = self._condition(where)
        self.query(f"DELETE FROM {kind.TABLE} WHERE {condition}", *parameters)

    def select(
        self,
        kind: type[Stored],
        names: Sequence[str],
        /,
        *,
        order: Sequence[str] = (),
        limit: int | None = None,
        **where: object,
    ) -> list[Row]:
        condition, parameters = self._condition(where)
        ordering = self._ordering(kind, order or columns(kind)[: kind.KEY_COLUMNS])
        rest = f"WHERE {condition} ORDER BY {ordering}"
        if limit is None or limit < 0:
            return self._select(kind, names, rest, *parameters)
        return self._select(kind, names, f"{rest} LIMIT ?", *parameters, min(limit, _NO_LIMIT))

    def count(self, kind: type[Stored], /, *by: str, **where: object) -> dict[Row, int]:
        condition, parameters = self._condition(where)
        rest = f"WHERE {condition}"
        if by:
            rest += f" GROUP BY {', '.join(by)} ORDER BY {', '.join(by)}"
        rows = self._select(kind, [*by, "count(*)"], rest, *parameters)
        return {row[:-1]: row[-1] for row in rows}

    def select_results(self, tool: str, limit: int, max_bytes: int) -> list[Row]:
        rest = f"""
            WHERE rowid > (SELECT max(rowid) FROM calls) - {_RECENT_CALLS}
            AND tool = ? AND status = 'ok' AND length(result) <= ? ORDER BY rowid DESC LIMIT ?"""
        return self._select(CallRecord, columns(CallRecord), rest, tool, max_bytes, limit)

    def _select(
        self, kind: type[Stored], names: Sequence[str], rest: str, *parameters: object
    ) -> list[Row]:
        rows = self.query(f"SELECT {', '.join(names)} FROM {kind.TABLE} {rest}", *parameters)
        return as_read(kind, names, rows)

    def _condition(self, where: Mapping[str, Any]) -> tuple[str, list[object]]:
        tests, parameters = ["1 = 1"], []
        for name, wanted in where.items():
            operator = {Not: self.DIFFERS, AtLeast: ">=", Below: "<"}.get(type(wanted))
            value = wanted.value if operator else wanted
            if isinstance(value, list | tuple):
                test, value = self._among(value)
                tests.append(f"{'NOT ' if operator else ''}({name} {test})")
            elif value is None and not isinstance(wanted, AtLeast | Below):
                tests.append(f"{name} IS {'NOT ' if operator else ''}NULL")
                continue
            else:
                tests.append(f"{name} {operator or '='} ?")
            parameters.append(value)
        return " AND ".join(tests), parameters


def as_read(kind: type[Stored], names: Sequence[str], rows: Sequence[Row]) -> list[Row]:
    binary = _binary_columns(cast(type, kind))
    return [
        tuple(
            value.decode(errors="surrogatepass")
            if type(value) is bytes and name not in binary
            else value
            for name, value in zip(names, row, strict=True)
        )
        for row in rows
    ]


@functools.cache
def _binary_columns(kind: Any) -> frozenset[str]:
    return frozenset(f.name for f in dataclasses.fields(kind) if f.type in (bytes, bytes | None))
