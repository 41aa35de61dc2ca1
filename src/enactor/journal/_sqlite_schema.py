"""The journal's format. A released step never changes: a new format is a new step at the end."""

import json
import sqlite3
from collections.abc import Callable

from enactor._errors import JournalError

APPLICATION_ID = 0x454E4143  # "ENAC"


def as_stored(value: object) -> object:
    """SQLite text cannot hold a lone surrogate, so such text goes in as bytes."""
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            return value.encode(errors="surrogatepass")
    return value


def _move_state_out_of_options(db: sqlite3.Connection) -> None:
    """Format 1 kept these in each run's options. A damaged run stays as it is."""
    for run, text in db.execute("SELECT id, options FROM runs").fetchall():
        try:
            options = json.loads(text)
            owner, pins = options.pop("rest", {}).get("owner"), options.pop("pins", None) or []
            if options.get("style") == "hybrid" and "routes" not in options:
                options["mode"] = "hybrid"  # no router has chosen for it
            routes = [
                (run, each["step"], each["mode"], as_stored(each["reason"]), each["refuses_code"])
                for each in options.pop("routes", ())
            ]
            containers = []
            if progress := options.pop("gateway", None):
                del progress["version"]
                held = progress.pop("owner"), progress.pop("expires")
                containers.append((run, *held, json.dumps(progress)))
        except (AttributeError, KeyError, TypeError, ValueError):
            continue
        db.executemany("INSERT OR IGNORE INTO routes VALUES (?, ?, ?, ?, ?)", routes)
        db.executemany("INSERT INTO containers VALUES (?, ?, ?, ?)", containers)
        changed = json.dumps(options), owner, json.dumps(pins), run
        db.execute("UPDATE runs SET options = ?, owner = ?, pins = ? WHERE id = ?", changed)


# Step N takes a journal from format N to N + 1.
MIGRATIONS: list[list[str | Callable[[sqlite3.Connection], None]]] = [
    [
        """CREATE TABLE runs (
            id TEXT PRIMARY KEY, kind TEXT NOT NULL, started REAL NOT NULL, options TEXT NOT NULL,
            status TEXT NOT NULL, task TEXT, parent TEXT, sandbox TEXT, epoch INTEGER NOT NULL,
            ended REAL, answer BLOB, error TEXT, warnings TEXT NOT NULL)""",
        """CREATE TABLE messages (
            run TEXT NOT NULL, number INTEGER NOT NULL, step INTEGER NOT NULL, kind TEXT NOT NULL,
            body BLOB NOT NULL, started REAL NOT NULL, seconds REAL NOT NULL,
            PRIMARY KEY (run, number))""",
        """CREATE TABLE actions (
            run TEXT NOT NULL, number INTEGER NOT NULL, step INTEGER, position INTEGER,
            source TEXT, base INTEGER NOT NULL, state INTEGER NOT NULL, started REAL NOT NULL,
            status TEXT NOT NULL, seconds REAL NOT NULL, assigned BLOB, value BLOB, text TEXT,
            stdout TEXT NOT NULL, stderr TEXT NOT NULL, error TEXT, note TEXT,
            final INTEGER NOT NULL, tape BLOB, pictures BLOB, artifacts TEXT,
            PRIMARY KEY (run, number))""",
        """CREATE TABLE calls (
            run TEXT NOT NULL, action INTEGER NOT NULL, number INTEGER NOT NULL, id TEXT NOT NULL,
            tool TEXT NOT NULL, caller TEXT NOT NULL, line INTEGER NOT NULL, request BLOB NOT NULL,
            started REAL NOT NULL, status TEXT NOT NULL, tape BLOB, arguments BLOB, revealed BLOB,
            effect TEXT, schema_hash TEXT, decision TEXT, decided_by TEXT, reason TEXT,
            seconds REAL NOT NULL, result BLOB, error TEXT, answered INTEGER, asked_by_then INTEGER,
            PRIMARY KEY (run, action, number))""",
        """CREATE TABLE private_values (
            run TEXT NOT NULL, token TEXT NOT NULL, value BLOB NOT NULL,
            PRIMARY KEY (run, token))""",
        """CREATE TABLE folders (
            run TEXT PRIMARY KEY, path TEXT NOT NULL, listing TEXT NOT NULL,
            keeps_contents INTEGER NOT NULL, seen REAL NOT NULL)""",
        """CREATE TABLE changes (
            run TEXT NOT NULL, number INTEGER NOT NULL, action INTEGER NOT NULL,
            moment INTEGER NOT NULL, author TEXT NOT NULL, path TEXT NOT NULL, before TEXT,
            after TEXT, PRIMARY KEY (run, number))""",
        "CREATE TABLE contents (sha256 TEXT PRIMARY KEY, data BLOB NOT NULL)",
        "CREATE TABLE settings (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
        "INSERT INTO settings VALUES ('token_key', randomblob(32))",
    ],
    [
        "ALTER TABLE calls ADD COLUMN files TEXT",
        "ALTER TABLE calls ADD COLUMN traceback TEXT",
        "ALTER TABLE runs ADD COLUMN owner TEXT",
        "ALTER TABLE runs ADD COLUMN pins TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE runs ADD COLUMN metadata TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE actions ADD COLUMN unused BLOB",
        "ALTER TABLE calls ADD COLUMN taint TEXT",
        "ALTER TABLE calls ADD COLUMN after_exposure INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE runs ADD COLUMN delegator TEXT",
        "ALTER TABLE runs ADD COLUMN exposure TEXT",
        "ALTER TABLE private_values ADD COLUMN origin TEXT",
        "CREATE INDEX runs_by_delegator ON runs (delegator) WHERE delegator IS NOT NULL",
        "CREATE INDEX runs_by_start ON runs (started)",
        "CREATE INDEX runs_by_owner ON runs (owner, started) WHERE owner IS NOT NULL",
        """CREATE TABLE routes (
            run TEXT NOT NULL, step INTEGER NOT NULL, mode TEXT NOT NULL, reason TEXT NOT NULL,
            refuses_code INTEGER NOT NULL, PRIMARY KEY (run, step))""",
        """CREATE TABLE containers (
            run TEXT PRIMARY KEY, owner TEXT NOT NULL, expires REAL NOT NULL,
            progress TEXT NOT NULL)""",
        """CREATE TABLE plans (
            run TEXT NOT NULL, number INTEGER NOT NULL, id TEXT NOT NULL, action INTEGER NOT NULL,
            steps INTEGER NOT NULL, reason TEXT, changed TEXT,
            has_failed INTEGER NOT NULL, reads BLOB, PRIMARY KEY (run, number))""",
        """CREATE TABLE plan_steps (
            run TEXT NOT NULL, number INTEGER NOT NULL, id TEXT NOT NULL, tool TEXT NOT NULL,
            line INTEGER NOT NULL, arguments BLOB NOT NULL, revealed BLOB, holes BLOB,
            schema_hash TEXT, files TEXT, asks INTEGER NOT NULL, in_order INTEGER NOT NULL,
            decision TEXT, decided_by TEXT, reason TEXT, call TEXT, taint TEXT,
            PRIMARY KEY (run, number))""",
        """CREATE TABLE allowances (
            run TEXT NOT NULL, tool TEXT NOT NULL, remaining INTEGER NOT NULL,
            decided_by TEXT NOT NULL, PRIMARY KEY (run, tool))""",
        """CREATE TABLE saves (
            run TEXT PRIMARY KEY, state INTEGER NOT NULL, facts BLOB NOT NULL,
            data BLOB NOT NULL)""",
        """CREATE TABLE helper_replies (
            run TEXT NOT NULL, question TEXT NOT NULL, thread TEXT NOT NULL,
            attempt INTEGER NOT NULL, call TEXT, epoch INTEGER NOT NULL, text TEXT NOT NULL,
            finish TEXT NOT NULL, usage BLOB NOT NULL,
            PRIMARY KEY (run, question, thread, attempt))""",
        """CREATE TABLE sources (
            run TEXT NOT NULL, sha256 TEXT NOT NULL, value BLOB NOT NULL,
            PRIMARY KEY (run, sha256))""",
        "ALTER TABLE contents ADD COLUMN form INTEGER NOT NULL DEFAULT 0",
        "CREATE TABLE chunks (sha256 TEXT PRIMARY KEY, data BLOB NOT NULL)",
        """CREATE TABLE chunk_uses (
            run TEXT NOT NULL, place TEXT NOT NULL, sha256 TEXT NOT NULL,
            PRIMARY KEY (run, place, sha256)) WITHOUT ROWID""",
        "CREATE INDEX chunk_uses_by_chunk ON chunk_uses (sha256)",
        _move_state_out_of_options,
    ],
]


def _format(db: sqlite3.Connection, path: str) -> int:
    """The journal's format, which is 0 for an empty file. Changes nothing."""
    owner, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != APPLICATION_ID and (owner or tables):
        raise JournalError(f"{path} is another program's database. Choose another journal file.")
    if version > len(MIGRATIONS):
        raise JournalError(
            f"The journal {path} has format {version}, from a newer Enactor; this one reads up to "
            f"format {len(MIGRATIONS)}. Upgrade Enactor, or choose another journal file."
        )
    return int(version)


def is_current(db: sqlite3.Connection, path: str) -> bool:
    return _format(db, path) == len(MIGRATIONS)


def migrate(db: sqlite3.Connection, path: str) -> None:
    """Call inside a write transaction, so that a journal is in one format or the next."""
    for step in MIGRATIONS[_format(db, path) :]:
        for statement in step:
            if callable(statement):
                statement(db)
            else:
                db.execute(statement)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
