"""The demo's company: a seeded SQLite file of travel expenses, and two tools that read it."""

import contextlib
import datetime as dt
import random
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from typing_extensions import TypedDict

from enactor.tools import Tool, tool

_SEED = 7
_NAMES = (
    *("Ada", "Bruno", "Chen", "Dara", "Elif", "Farid", "Greta", "Hugo", "Imani", "Jonas"),
    *("Keiko", "Luis", "Mira", "Noah", "Olga", "Priya", "Quinn", "Rosa", "Sami", "Tariq"),
)
_BUDGETS = (13_000, 14_000, 15_000)
_SPENDING = {  # the cheapest and dearest item in dollars, and the merchants
    "flight": (90, 480, ("Skyway", "Aero One")),
    "hotel": (80, 260, ("Park Inn", "The Grand")),
    "train": (15, 120, ("Railco", "Metro")),
    "taxi": (8, 70, ("City Cab", "Zip")),
    "meal": (9, 85, ("Bistro 9", "Deli Co")),
}
_Q3_START, _Q3_DAYS = dt.date(2025, 7, 1), 92
_SCHEMA = """
CREATE TABLE employees (id TEXT PRIMARY KEY, name TEXT, budget INTEGER);
CREATE TABLE expenses (
    id INTEGER PRIMARY KEY, employee TEXT REFERENCES employees, quarter TEXT,
    date TEXT, category TEXT, merchant TEXT, amount REAL, status TEXT
);
"""
_OVER_BUDGET = """
SELECT employees.id FROM employees JOIN expenses ON employee = employees.id
WHERE quarter = 'Q3' AND status = 'approved'
GROUP BY employees.id HAVING sum(amount) > budget ORDER BY employees.id
"""


class Employee(TypedDict):
    id: str
    name: str
    budget: int


class Expense(TypedDict):
    id: int
    date: str
    category: str
    merchant: str
    amount: float
    status: Literal["approved", "rejected"]


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path

    def fill(self) -> None:
        """Create the file. Every line item is Q3 travel, so neither side reads a needless row."""
        rng = random.Random(_SEED)
        employees = [(f"E{n:02}", name, rng.choice(_BUDGETS)) for n, name in enumerate(_NAMES, 1)]
        items = [item for employee, *_ in employees for item in _line_items(employee, rng)]
        self.employee_count, self.item_count = len(employees), len(items)
        with contextlib.closing(sqlite3.connect(self._path)) as database, database:
            database.executescript(_SCHEMA)
            database.execute("CREATE TABLE writes (id INTEGER PRIMARY KEY, subject, detail)")
            database.executemany("INSERT INTO employees VALUES (?, ?, ?)", employees)
            database.executemany(
                "INSERT INTO expenses VALUES (NULL, ?, 'Q3', ?, ?, ?, ?, ?)", items
            )

    def tools(self) -> list[Tool]:
        return [tool(effect="read")(method) for method in (self.list_employees, self.get_expenses)]

    def list_employees(self) -> list[Employee]:
        """Every employee, with their travel budget for one quarter in dollars."""
        return self._select("SELECT id, name, budget FROM employees ORDER BY id")

    def get_expenses(
        self, employee_id: str, quarter: Literal["Q1", "Q2", "Q3", "Q4"]
    ) -> list[Expense]:
        """The travel line items that one employee filed in a quarter, in dollars."""
        return self._select(
            "SELECT id, date, category, merchant, amount, status FROM expenses "
            "WHERE employee = ? AND quarter = ? ORDER BY id",
            employee_id,
            quarter,
        )

    def notice_tools(self) -> list[Tool]:
        return [
            *self.tools(),
            tool(self.open_case, effect="write"),
            tool(self.send_notice, effect="write"),
        ]

    def open_case(self, employee_id: str, excess: float) -> str:
        """Open a case about spending past the budget, in dollars. Returns the case's id."""
        return f"C-{self._write(employee_id, excess)}"

    def send_notice(self, name: str, text: str) -> None:
        """Send an employee a notice."""
        self._write(name, text)

    def count_writes(self) -> int:
        return len(self._select("SELECT id FROM writes"))

    def _write(self, subject: str, detail: object) -> int | None:
        with contextlib.closing(sqlite3.connect(self._path)) as database, database:
            insert = "INSERT INTO writes VALUES (NULL, ?, ?)"
            return database.execute(insert, (subject, detail)).lastrowid

    def over_budget(self) -> list[str]:
        """The right answer, by SQL alone."""
        return [row["id"] for row in self._select(_OVER_BUDGET)]

    def _select(self, query: str, *parameters: str) -> list[Any]:
        # A connection for each call, because calls run on many threads at once.
        with contextlib.closing(sqlite3.connect(self._path)) as database:
            database.row_factory = sqlite3.Row
            return [dict(row) for row in database.execute(query, parameters)]


def _line_items(employee: str, rng: random.Random) -> Iterator[tuple[object, ...]]:
    for day in sorted(rng.choices(range(_Q3_DAYS), k=rng.randint(100, 115))):
        category = rng.choice(list(_SPENDING))
        cheapest, dearest, merchants = _SPENDING[category]
        date = (_Q3_START + dt.timedelta(day)).isoformat()
        amount = round(rng.uniform(cheapest, dearest), 2)
        status = "rejected" if rng.random() < 0.08 else "approved"
        yield employee, date, category, rng.choice(merchants), amount, status
