"""The frameworks are slow to import, so each test imports its own. Every model is scripted."""

import sqlite3
from contextlib import closing

import pytest


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")


@pytest.fixture
def stored(journal_path):
    def rows(query):
        with closing(sqlite3.connect(journal_path)) as journal:
            return journal.execute(query).fetchall()

    return rows
