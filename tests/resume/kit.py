import contextlib
import sqlite3
from pathlib import Path

from tests.support.providers import Call


def lines(name="effects"):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


def rows(path, sql):
    if str(path).startswith("postgresql://"):
        import psycopg

        with psycopg.connect(path, options="-c search_path=enactor") as db:
            cursor = db.execute(sql)
            names = [column.name for column in cursor.description or ()]
            return [tuple(map(_as_in_sqlite, names, row)) for row in cursor] if names else []
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql).fetchall()


def _as_in_sqlite(name, value):
    is_text = isinstance(value, bytes) and name not in ("answer", "arguments", "result")
    return value.decode() if is_text else value


def python(source):
    return Call("run_python", {"code": source})


def waiting(outcome):
    """The pending calls' numbers and statuses."""
    assert outcome.status == 3, outcome.err
    return [(call["arguments"]["number"], call["status"]) for call in outcome.json["pending"]]
