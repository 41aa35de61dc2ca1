"""A database's URL is never shown with its password, and never taken for a file's name."""

import copy
import pickle
import sys
from pathlib import Path

import pytest

from enactor import Session, UsageError
from enactor.cli._main import dispatch
from enactor.journal import locate, open_journal
from enactor.session import Options


@pytest.mark.parametrize(
    ("given", "shown", "password"),
    [
        ("postgres://me:hush@db:5432/runs", "me@db:5432/runs", "hush"),
        (" postgresql+psycopg://me:hu%2Fsh?#:@[::1]/runs\r\n", "me@[::1]/runs", "hu/sh?#:"),
        ("postgresql://db/runs?password=hu@sh&sslmode=require", "db/runs?sslmode=require", "hu@sh"),
        ("postgresql:///runs?host=/tmp&pass%77ord=hush", "/runs?host=/tmp", "hush"),
    ],
)
def test_the_password_is_kept_apart(given, shown, password, monkeypatch):
    url = locate(given)
    assert (url, url.secrets) == (f"postgresql://{shown}", {"password": password})
    assert f"journal={str(url)!r}" in repr(Options(journal=given))
    assert (copy.deepcopy(url).secrets, pickle.loads(pickle.dumps(url)).secrets) == (
        url.secrets,
        {},
    )
    monkeypatch.setenv("ENACTOR_JOURNAL", given)
    assert locate(str(url)).secrets == url.secrets
    assert locate("postgresql://elsewhere/runs").secrets == {}


@pytest.mark.parametrize(
    "given",
    [
        "postgresql://me:hush/hush@db/runs",
        "postgresql://me:hush@hush@db/runs",
        "postgresql://me:hush/runs",
        "postgresql://db/runs?password=hush&hush",
        '"postgresql://me:hush@db/runs"',
        "mysql://me:hush@db/runs",
        "host=db password=hush",
        "postgresql://db/runs&password=hush",
        "postgresql://db/runs?sslmode=require?password=hush",
        "postgresql://db/runs;Password=hush",
        "postgresql://db:5432?user=me@corp&password=hush",
        "postgresql://me:hush%00@db/runs",
        "postgresql//me:hush@db/runs",
        "me:hush@db:5432/runs",
        Path("postgresql://me:hush@db/runs"),
    ],
)
def test_a_malformed_url_is_refused_unquoted(given, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)  # so that a miss looks up no host
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="not of the form") as caught:
        Session(journal=given)
    assert ("hush" in str(caught.value), [*tmp_path.iterdir()]) == (False, [])


def test_a_url_in_the_wrong_place_is_not_echoed(capsys):
    assert dispatch(["runs", "postgresql://me:hush@db/runs"]) == 2
    assert "hush" not in "".join(capsys.readouterr())


@pytest.mark.parametrize("command", ["trace", "resume", "view", "undo"])
def test_a_url_in_the_place_of_a_run_is_not_echoed(command, capsys):
    open_journal().release()
    assert dispatch([command, "postgresql://me:hush@db/runs"]) == 2
    shown = "".join(capsys.readouterr())
    assert ("has no run" in shown, "hush" in shown) == (True, False)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UsageError, match=r"pip install .*\[postgres\]"):
        Session(journal="postgresql:///runs")
