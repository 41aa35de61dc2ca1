"""The stored result. The samples were written by releases, and must never be edited."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enactor import UsageError
from enactor.evals import load_results, open_store

SAMPLE = Path(__file__).with_name("samples") / "result-format-1.jsonl"
WHOLE = SAMPLE.read_bytes()
FINGERPRINT = json.loads(WHOLE.splitlines()[0])["fingerprint"]


def test_format_1_opens():
    results = load_results(SAMPLE)
    assert (results.modes, results.stopped) == (("direct", "code"), None)
    assert [task.id for task in results.tasks] == ["t0", "t1"]
    assert [trial.failure for trial in results.trials] == [None, None, None, "silent_wrong_answer"]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(WHOLE.index(b"\n") + 1, len(WHOLE) - 2))
def test_a_result_torn_anywhere_can_be_completed(tmp_path_factory, length):
    whole, path = load_results(SAMPLE), tmp_path_factory.mktemp("torn") / "r.jsonl"
    path.write_bytes(WHOLE[:length])
    assert load_results(path).stopped
    with open_store(path, FINGERPRINT, whole) as store:
        for trial in whole.trials[len(store.results.trials) :]:
            store.add(trial)
        store.end(None)
    assert load_results(path) == whole


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"version": 1', b'"version": 2', "format version 2.*Upgrade"),
        (b'{"trial"', b'{"tri', "line 2 is damaged"),
        (b'{"format"', b"", "neither"),
    ],
)
def test_what_cannot_be_read_is_refused(tmp_path, old, new, cause):
    (path := tmp_path / "r.jsonl").write_bytes(WHOLE.replace(old, new))
    with pytest.raises(UsageError, match=cause):
        load_results(path)


def test_one_process_writes_at_a_time(tmp_path):
    arguments = tmp_path / "r.jsonl", "same", load_results(SAMPLE)
    with (
        open_store(*arguments),
        pytest.raises(UsageError, match="already running"),
        open_store(*arguments),
    ):
        pass
