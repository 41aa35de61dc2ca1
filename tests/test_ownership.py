"""The rules of docs/architecture.md that import-linter cannot see."""

import re
from pathlib import Path

import pytest

import enactor

SOURCE = Path(enactor.__file__).parent
SQL = r"\b(SELECT .* FROM|INSERT (OR \w+ )?INTO|DELETE FROM|UPDATE \w+ SET|import sqlite3)\b"


@pytest.mark.parametrize(
    ("pattern", "owners"),
    [
        # The demo's ledger and the cache of embeddings are databases of their own.
        (SQL, r"journal/_(sql|postgres)|cli/_commands/demo|tools/_search"),
        (r"RunLog\.take_over|\.run\.(status|epoch|ended) [+]?= ", r"journal/|session/"),
        (r"json\.loads\(\w*\.?run\.options", r"session/_settings"),
        (r"\._(live|runner|executor)\._", r"$^"),
    ],
    ids=["SQL", "a run's life", "stored options", "no back door"],
)
def test_each_thing_is_done_only_by_its_owner(pattern, owners):
    found = [
        name
        for path in SOURCE.rglob("*.py")
        if re.search(pattern, path.read_text(encoding="utf-8"))
        if not re.match(owners, name := path.relative_to(SOURCE).as_posix())
    ]
    assert found == []
