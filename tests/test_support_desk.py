"""examples/support_desk, as it would be deployed. The model's turns are scripted."""

import contextlib
import json
import os
import socket
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest

from tests.support.processes import eventually
from tests.support.providers import Call, FakeProvider

DESK = Path(__file__).parents[1] / "examples/support_desk"
REFUND_LATE = "for o in my_orders():\n    if o['days_late']:\n        refund(o['id'], o['cents'])"

pytestmark = pytest.mark.slow


def turn(seen):
    if seen.prompts[0].startswith("How many"):
        return "Answer: 2" if "late" in seen.prompts[0] else "Answer: 7400"
    return "Refunded." if seen.results else Call("run_python", {"code": REFUND_LATE})


@pytest.fixture
def environment(tmp_path):
    with FakeProvider("local", [turn] * 20) as model:
        yield os.environ | {
            "DESK_MODEL": model.model,
            "DESK_BASE_URL": model.base_url,
            "DESK_DATABASE": str(tmp_path / "desk.db"),
            "DESK_SWEEP_SECONDS": "0.2",
        }


@pytest.fixture
def start_worker(environment):
    with contextlib.ExitStack() as cleanup:

        def start():
            listening = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
            command = [sys.executable, "-m", "uvicorn", "app:app", "--fd", str(listening.fileno())]
            process = subprocess.Popen(
                command, cwd=DESK, env=environment, pass_fds=[listening.fileno()]
            )
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)
            url = f"http://127.0.0.1:{listening.getsockname()[1]}"

            def ask(user, path, body=None):
                headers = {"authorization": f"Bearer {user}-token"}
                method = "GET" if body is None else "POST"
                return httpx.request(method, url + path, json=body, headers=headers, timeout=90)

            return process, ask

        yield start


def test_its_own_tests_pass(environment):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-c",
        os.devnull,
        "-p",
        "no:cacheprovider",
        ".",
    ]
    ran = subprocess.run(command, cwd=DESK, env=environment, capture_output=True, text=True)
    assert "4 passed" in ran.stdout, ran.stdout


def test_with_two_workers_and_a_kill_each_write_is_made_once(start_worker, tmp_path):
    (_, first), (doomed, second) = start_worker(), start_worker()
    ada = first("ada", "/tickets", {"text": "Refund my late orders."}).json()["id"]
    assert second("bo", "/tickets", {"text": "Refund my late orders."}).json()["status"] == "done"
    assert second("bo", "/tickets", {"text": "Hers too.", "after": ada}).status_code == 404
    assert second("ada", "/inbox").status_code == 403

    def waiting():
        return first("kim", "/inbox").json()

    def approve(worker, staff):
        [call] = waiting()
        return worker(staff, f"/inbox/{ada}", {"approve": [call["id"]]})

    def cut_short():
        with contextlib.suppress(httpx.TransportError):
            approve(second, "lee")

    def refunds():
        command = [sys.executable, "-m", "enactor", "trace", ada, "--json"]
        trace = json.loads(subprocess.check_output(command))
        calls = (c for s in trace["steps"] for result in s["results"] for c in result["calls"])
        return [(call["status"], call["decided_by"]) for call in calls if call["tool"] == "refund"]

    assert approve(second, "kim").json()["status"] == "paused"
    with contextlib.closing(sqlite3.connect(tmp_path / "desk.db")) as shop:
        shop.execute("BEGIN IMMEDIATE")  # so the worker is in the second refund when it is killed
        (deciding := threading.Thread(target=cut_short)).start()
        assert eventually(lambda: refunds()[-1] == ("running", "lee"), 25)
        doomed.kill()
        deciding.join()
        shop.rollback()
        _, restarted = start_worker()
        assert eventually(lambda: [call["status"] for call in waiting()] == ["unknown"], 60)
        assert approve(restarted, "lee").json()["answer"] == "Refunded."
        made = shop.execute("SELECT order_id, asked_by, approved_by FROM refunds ORDER BY 1")
        assert made.fetchall() == [(1, "ada", "kim"), (3, "ada", "lee"), (4, "bo", None)]
    assert refunds() == [("ok", "kim"), ("ok", "lee")]
    assert [each["id"] for each in restarted("ada", "/tickets").json()] == [ada]
