import contextlib
import gc
import itertools
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.postgres import Server
from tests.support.providers import PROVIDERS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# With every SDK loaded, a full collection stalls a test, and they add up to a sixth of the run.
gc.set_threshold(50_000)
# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def journal_path(tmp_path, monkeypatch):
    """No test touches the user's own journal."""
    path = tmp_path / "state" / "journal.db"
    monkeypatch.setenv("ENACTOR_JOURNAL", str(path))
    return path


@pytest.fixture(autouse=True)
def no_real_providers(monkeypatch):
    for variable in list(os.environ):
        if variable.endswith(("_API_KEY", "_BASE_URL", "_AUTH_TOKEN")):
            monkeypatch.delenv(variable)


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture
def delays(monkeypatch):
    """The waits between attempts, recorded in place of being slept."""
    recorded = []

    async def sleep(seconds):
        recorded.append(seconds)

    monkeypatch.setattr("enactor.models._adapter.client.sleep", sleep)
    return recorded


@pytest.fixture(scope="session")
def shared():
    """The folder of public data beside the checkout. Tests that need it skip without it."""
    path = Path(__file__).parents[2] / "shared"
    if not path.is_dir():
        pytest.skip("the public data folder is not beside this checkout")
    return path


@pytest.fixture
def without_saves(monkeypatch):
    """Variables come back by replay alone, as those of the last release's runs do."""
    monkeypatch.setattr("enactor.session._saves.MAX_SAVE_BYTES", 0)


@pytest.fixture(scope="session")
def postgres():
    """A server for slow tests."""
    with contextlib.closing(Server()) as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def new_journal(request, tmp_path, monkeypatch):
    """Runs a test on each database. Each call makes another journal the default, and names it."""
    numbers = itertools.count()

    def new_journal():
        if request.param == "postgres":
            location = request.getfixturevalue("postgres").new_url()
        else:
            location = str(tmp_path / f"state{next(numbers)}" / "journal.db")
        monkeypatch.setenv("ENACTOR_JOURNAL", location)
        return location

    return new_journal


@pytest.fixture
def any_journal(new_journal):
    return new_journal()
