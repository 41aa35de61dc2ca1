"""The application's own database. Nothing here knows of Enactor."""

import contextlib
import sqlite3

# Stand-ins for your own sign-in: each bearer token, with its user and role.
ACCOUNTS = {
    "ada-token": ("ada", "customer"),
    "bo-token": ("bo", "customer"),
    "kim-token": ("kim", "staff"),
    "lee-token": ("lee", "staff"),
}
SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer, cents, days_late);
CREATE TABLE IF NOT EXISTS refunds (
    key PRIMARY KEY, order_id UNIQUE, cents, asked_by, approved_by);
INSERT OR IGNORE INTO orders VALUES
    (1, 'ada', 2500, 9), (2, 'ada', 900, 0), (3, 'ada', 4000, 4), (4, 'bo', 1200, 6);
"""


class Shop:
    def __init__(self, path):
        self._path = path
        with self._transaction() as db:
            db.executescript(SCHEMA)

    def orders(self, customer):
        query = """SELECT id, cents, days_late, id IN (SELECT order_id FROM refunds) AS refunded
            FROM orders WHERE customer = ?"""
        with self._transaction() as db:
            return [dict(row) for row in db.execute(query, [customer])]

    def refund(self, key, order, cents, asked_by, approved_by):
        """False if the order was refunded before. The same key again is the same refund."""
        with self._transaction() as db:
            row = key, order, cents, asked_by, approved_by
            db.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?, ?, ?)", row)
            return db.execute("SELECT 1 FROM refunds WHERE key = ?", [key]).fetchone() is not None

    def refunds(self):
        query = "SELECT order_id, cents, asked_by, approved_by FROM refunds ORDER BY order_id"
        with self._transaction() as db:
            return [tuple(row) for row in db.execute(query)]

    @contextlib.contextmanager
    def _transaction(self):
        with contextlib.closing(sqlite3.connect(self._path, timeout=30)) as db, db:
            db.row_factory = sqlite3.Row
            yield db
