"""SIGKILL at random moments, while code asks the helper or a child run writes."""

import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from enactor.journal import HelperReplyRecord, reading
from tests.support.processes import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600), pytest.mark.usefixtures("any_journal")]


class Job:
    def __init__(self, name, notes):
        self.notes, self.command = notes, [sys.executable, "-m", "tests.helper.worker", name, notes]
        notes.touch()

    def noted(self):
        return [int(line) for line in self.notes.read_text().split()]

    def kill_at(self, count):
        with subprocess.Popen(self.command, cwd=Path(__file__).parents[2]) as process:
            assert eventually(lambda: len(self.noted()) >= count, seconds=120)
            process.kill()
        with reading(None, may_be_absent=True) as journal:  # a server notices a moment later
            assert eventually(lambda: not journal.leases.is_any_held())

    def finish(self):
        return json.loads(subprocess.check_output(self.command, cwd=Path(__file__).parents[2]))


def test_only_the_requests_in_flight_are_made_again(tmp_path):
    job, lost = Job("ask", tmp_path / "asked"), Counter()
    for count in sorted(random.Random(18).sample(range(1, 1900), 10)):
        before = len(job.noted())
        job.kill_at(max(count, before + 1) if before < 2000 else 0)
        with reading(None) as journal:
            paid = {int(each.text) // 2 for each in journal.find(HelperReplyRecord)}
        in_flight = set(job.noted()[before:]) - paid
        assert len(in_flight) <= 8
        lost.update(in_flight)
    assert job.finish() == [[2 * n for n in range(2000)], 2001, None]
    assert Counter(job.noted()) == Counter(range(2000)) + lost
    assert lost


def test_a_child_run_goes_on_and_repeats_no_write(tmp_path):
    job = Job("delegate", tmp_path / "paid")
    kills = sorted(random.Random(18).sample(range(1, 55), 6))
    for count in kills:
        job.kill_at(count)
    assert job.finish() == [[0, 20, 40], 4, None]
    paid = job.noted()
    assert paid == sorted(set(paid))
    assert len(paid) >= 60 - len(kills)  # one may have been cut off between intent and effect
