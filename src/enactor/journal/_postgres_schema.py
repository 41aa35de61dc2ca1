"""The journal's tables in PostgreSQL. A released step never changes: add a new one at the end."""

import os

from enactor._errors import JournalError
from enactor.journal._postgres_link import Link

# Step N takes a journal from format N to N + 1. The numbers are not those of SQLite's formats.
MIGRATIONS: list[list[str]] = [
    [
        "CREATE TABLE journal_format (version integer NOT NULL)",
        "INSERT INTO journal_format VALUES (0)",
        "CREATE TABLE leases (lock bigint PRIMARY KEY, signature bytea NOT NULL)",
        """CREATE TABLE runs (
            id bytea, kind bytea NOT NULL, started float8 NOT NULL, options bytea NOT NULL,
            status bytea NOT NULL, task bytea, parent bytea, sandbox bytea, epoch bigint NOT NULL,
            ended float8, answer bytea, error bytea, warnings bytea NOT NULL, owner bytea,
            pins bytea NOT NULL, metadata bytea NOT NULL, delegator bytea, exposure bytea,
            PRIMARY KEY (id))""",
        """CREATE TABLE messages (
            run bytea, number bigint, step bigint NOT NULL, kind bytea NOT NULL,
            body bytea NOT NULL, started float8 NOT NULL, seconds float8 NOT NULL,
            PRIMARY KEY (run, number))""",
        """CREATE TABLE actions (
            run bytea, number bigint, step bigint, position bigint, source bytea,
            base bigint NOT NULL, state bigint NOT NULL, started float8 NOT NULL,
            status bytea NOT NULL, seconds float8 NOT NULL, assigned bytea, value bytea, text bytea,
            stdout bytea NOT NULL, stderr bytea NOT NULL, error bytea, note bytea,
            final bigint NOT NULL, tape bytea, pictures bytea, artifacts bytea, unused bytea,
            PRIMARY KEY (run, number))""",
        """CREATE TABLE calls (
            run bytea, action bigint, number bigint, id bytea NOT NULL, tool bytea NOT NULL,
            caller bytea NOT NULL, line bigint NOT NULL, request bytea NOT NULL,
            started float8 NOT NULL, status bytea NOT NULL, tape bytea, arguments bytea,
            revealed bytea, effect bytea, schema_hash bytea, decision bytea, decided_by bytea,
            reason bytea, seconds float8 NOT NULL, result bytea, error bytea, answered bigint,
            asked_by_then bigint, files bytea, traceback bytea, taint bytea,
            after_exposure bigint NOT NULL, rowid bigint GENERATED ALWAYS AS IDENTITY,
            PRIMARY KEY (run, action, number))""",
        """CREATE TABLE private_values (
            run bytea, token bytea, value bytea NOT NULL, origin bytea,
            PRIMARY KEY (run, token))""",
        """CREATE TABLE folders (
            run bytea, path bytea NOT NULL, listing bytea NOT NULL, keeps_contents bigint NOT NULL,
            seen float8 NOT NULL, PRIMARY KEY (run))""",
        """CREATE TABLE changes (
            run bytea, number bigint, action bigint NOT NULL, moment bigint NOT NULL,
            author bytea NOT NULL, path bytea NOT NULL, before bytea, after bytea,
            PRIMARY KEY (run, number))""",
        """CREATE TABLE contents (
            sha256 bytea, data bytea NOT NULL, form bigint NOT NULL, PRIMARY KEY (sha256))""",
        """CREATE TABLE settings (
            name bytea, value bytea NOT NULL, PRIMARY KEY (name))""",
        """CREATE TABLE routes (
            run bytea, step bigint, mode bytea NOT NULL, reason bytea NOT NULL,
            refuses_code bigint NOT NULL, PRIMARY KEY (run, step))""",
        """CREATE TABLE containers (
            run bytea, owner bytea NOT NULL, expires float8 NOT NULL, progress bytea NOT NULL,
            PRIMARY KEY (run))""",
        """CREATE TABLE plans (
            run bytea, number bigint, id bytea NOT NULL, action bigint NOT NULL,
            steps bigint NOT NULL, reason bytea, changed bytea, has_failed bigint NOT NULL,
            reads bytea, PRIMARY KEY (run, number))""",
        """CREATE TABLE plan_steps (
            run bytea, number bigint, id bytea NOT NULL, tool bytea NOT NULL, line bigint NOT NULL,
            arguments bytea NOT NULL, revealed bytea, holes bytea, schema_hash bytea, files bytea,
            asks bigint NOT NULL, in_order bigint NOT NULL, decision bytea, decided_by bytea,
            reason bytea, call bytea, taint bytea, PRIMARY KEY (run, number))""",
        """CREATE TABLE allowances (
            run bytea, tool bytea, remaining bigint NOT NULL, decided_by bytea NOT NULL,
            PRIMARY KEY (run, tool))""",
        """CREATE TABLE saves (
            run bytea, state bigint NOT NULL, facts bytea NOT NULL, data bytea NOT NULL,
            PRIMARY KEY (run))""",
        """CREATE TABLE helper_replies (
            run bytea, question bytea, thread bytea, attempt bigint, call bytea,
            epoch bigint NOT NULL, text bytea NOT NULL, finish bytea NOT NULL, usage bytea NOT NULL,
            PRIMARY KEY (run, question, thread, attempt))""",
        """CREATE TABLE sources (
            run bytea, sha256 bytea, value bytea NOT NULL, PRIMARY KEY (run, sha256))""",
        """CREATE TABLE chunks (
            sha256 bytea, data bytea NOT NULL, PRIMARY KEY (sha256))""",
        """CREATE TABLE chunk_uses (
            run bytea, place bytea, sha256 bytea, PRIMARY KEY (run, place, sha256))""",
        "CREATE INDEX runs_by_delegator ON runs (delegator) WHERE delegator IS NOT NULL",
        "CREATE INDEX runs_by_start ON runs (started)",
        "CREATE INDEX runs_by_owner ON runs (owner, started) WHERE owner IS NOT NULL",
        "CREATE INDEX chunk_uses_by_chunk ON chunk_uses (sha256)",
        "CREATE INDEX calls_by_age ON calls (rowid)",
        "CREATE INDEX runs_by_status ON runs (status)",
        # The planner's statistics hold samples of values, and outlive the rows that had them.
        """DO $$ DECLARE c record; BEGIN
            FOR c IN SELECT table_name, column_name FROM information_schema.columns
                WHERE table_schema = 'enactor' AND data_type = 'bytea' AND column_name NOT IN (
                    'id', 'run', 'parent', 'delegator', 'owner', 'kind', 'status', 'tool',
                    'effect', 'sha256', 'place')
            LOOP
                EXECUTE format(
                    'ALTER TABLE %I ALTER %I SET STATISTICS 0', c.table_name, c.column_name);
            END LOOP;
        END $$""",
    ],
]


def format_of(link: Link) -> int:
    """0 if the database has no journal. Changes nothing."""
    tables = link.query(
        "SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace"
        " WHERE nspname = 'enactor'"
    )
    if not tables:
        return 0
    if ("journal_format",) not in tables:
        raise JournalError(
            f"The schema `enactor` of {link.url} is another program's. Choose another database."
        )
    [(version,)] = link.query("SELECT version FROM enactor.journal_format")
    if version > len(MIGRATIONS):
        raise JournalError(
            f"The journal {link.url} has format {version}, from a newer Enactor; this one reads up "
            f"to format {len(MIGRATIONS)}. Upgrade Enactor, or choose another database."
        )
    return int(version)


def migrate(link: Link) -> None:
    """Call inside a transaction that excludes all others: many hosts may start at once."""
    version = format_of(link)
    # IF NOT EXISTS would need the right to create one, even where an administrator has made it.
    if not link.query("SELECT 1 FROM pg_namespace WHERE nspname = 'enactor'"):
        link.query("CREATE SCHEMA enactor")
    for step in MIGRATIONS[version:]:
        for statement in step:
            link.query(statement)
    if not version:
        link.query("INSERT INTO enactor.settings VALUES ('token_key', ?)", os.urandom(32))
    link.query("UPDATE enactor.journal_format SET version = ?", len(MIGRATIONS))
