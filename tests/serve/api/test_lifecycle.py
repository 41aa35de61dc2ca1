"""Servers that start, fill up, stop and start again. The model's turns are scripted."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.serve.api.helpers import (
    TOOLS,
    Hold,
    approve_all,
    flags_for,
    live_sessions,
    new_session,
    ok,
    refusal,
    run_code,
    scripted_model,
    start_run,
)
from tests.support.processes import eventually, is_gone
from tests.support.server import OTHER_KEY, serving


@pytest.fixture
def flags():
    with scripted_model() as model:
        yield flags_for(model)


def is_refusing(client):
    try:
        client.get("/health")
    except httpx.TransportError:
        return True
    return False


@pytest.mark.slow
def test_a_shutdown_drains_and_leaves_pauses_resumable(tmp_path, flags):
    hold = Hold(tmp_path)
    with serving(tmp_path, *flags) as server, ThreadPoolExecutor() as pool:
        client = server.client()
        session, busy = new_session(client), new_session(client)
        run_code(client, session, "x = 1")
        run_code(client, busy, "kept = 3")
        paused, run = run_code(client, session, "pay(x), x"), start_run(client, "pay(2)")
        running = pool.submit(run_code, server.client(), busy, hold.code)
        hold.wait_until_reached()
        sandboxes = psutil.Process(server.process.pid).children(recursive=True)
        server.process.terminate()
        assert eventually(lambda: is_refusing(client))
        hold.release()
        assert running.result()["value"] == "released"
        assert server.process.wait(60) == 0
        assert sandboxes
        assert eventually(lambda: all(map(is_gone, sandboxes)))

    with serving(tmp_path, *flags) as server:
        client, other, run_path = server.client(), server.client(OTHER_KEY), f"/v1/runs/{run['id']}"
        for path in (session, run_path):
            refusal(other.post(f"{path}/resume", json={}), 404)
        assert run_code(client, busy, "kept")["value"] == 3
        assert len(ok(client.get("/v1/approvals"))["approvals"]) == 2
        assert approve_all(client, session, paused)["value"] == ["receipt 1", 1]
        assert run_code(client, session, "x + 1")["value"] == 2
        assert approve_all(client, run_path, run)["status"] == "done"
    assert (tmp_path / "paid").read_text() == "1\n2\n"


@pytest.mark.slow
def test_limits_are_kept_and_idle_sessions_expire(tmp_path):
    with serving(tmp_path, *TOOLS, live_sessions=1, idle_seconds=1, drain_seconds=0.1) as server:
        client, hold = server.client(), Hold(tmp_path)
        assert "--model" in refusal(client.post("/v1/runs", json={"task": "a"}), 400)
        session = new_session(client)
        with ThreadPoolExecutor() as pool:
            running = pool.submit(run_code, server.client(), session, f"{hold.code}; pay(1)")
            hold.wait_until_reached()
            full = client.post("/v1/sessions")
            hold.release()
        assert "1 live session" in refusal(full, 429)
        assert full.headers["retry-after"] == "1"

        assert eventually(lambda: live_sessions(client) == 0)
        assert "paused" in refusal(client.post(f"{session}/run", json={"code": "1"}), 409)
        refusal(client.post(f"{session}/resume", json={"approve": ["call_x"]}), 400)
        assert approve_all(client, session, running.result())["value"] == "receipt 1"
        assert eventually(lambda: live_sessions(client) == 0)
        refusal(client.get(session), 404)


@pytest.mark.slow
def test_the_end_of_the_drain_leaves_runs_and_sessions_resumable(tmp_path, flags):
    holds = Hold(tmp_path, "run"), Hold(tmp_path, "session")
    with serving(tmp_path, *flags, drain_seconds=0.1) as server, ThreadPoolExecutor() as pool:
        client = server.client()
        session = new_session(client)
        run = start_run(client, f"{holds[0].code}.upper()", wait=0)
        body = {"code": f"{holds[1].code}.upper()"}
        cut_short = pool.submit(server.client().post, f"{session}/run", json=body)
        for hold in holds:
            hold.wait_until_reached()
        server.process.send_signal(signal.SIGINT)
        assert "shut down" in refusal(cut_short.result(), 503)
        for hold in holds:
            hold.release()
        assert server.process.wait(60) == 0

    # Nobody would release a second call of the tool.
    with serving(tmp_path, *flags) as server:
        client, run_path = server.client(), f"/v1/runs/{run['id']}"
        assert [ok(client.get(path))["status"] for path in (session, run_path)] == [
            "interrupted"
        ] * 2
        assert approve_all(client, session, {"pending": []})["value"] == "RELEASED"
        assert "RELEASED" in approve_all(client, run_path, {"pending": []})["answer"]


@pytest.mark.slow
def test_each_key_has_its_own_rate(tmp_path):
    with serving(tmp_path, requests_per_minute=1) as server:
        client = server.client()
        ok(client.get("/v1/runs"))
        refused = client.post("/v1/messages", json={})
        assert "1 request a minute" in refusal(refused, 429)
        assert 0 < int(refused.headers["retry-after"]) <= 60
        ok(server.client(OTHER_KEY).get("/v1/runs"))
        ok(client.get("/health"))


@pytest.mark.slow
def test_a_second_signal_does_not_wait_for_a_stuck_call(tmp_path, flags):
    hold = Hold(tmp_path)
    with serving(tmp_path, *flags, drain_seconds=1000) as server:
        client = server.client()
        run = start_run(client, hold.code, wait=0)
        hold.wait_until_reached()
        server.process.terminate()
        assert eventually(lambda: is_refusing(client))
        assert server.process.poll() is None
        assert server.stop() == 0
    with serving(tmp_path, *flags) as server:
        assert ok(server.client().get(f"/v1/runs/{run['id']}"))["status"] == "interrupted"


@pytest.mark.slow
def test_a_write_cut_off_by_a_crash_is_asked_about_again(tmp_path, flags):
    hold = Hold(tmp_path, "paying")
    with serving(tmp_path, *flags) as server:
        run = start_run(server.client(), "pay(13)")
        path, call = f"/v1/runs/{run['id']}", run["pending"][0]["id"]
        ok(server.client().post(f"{path}/resume", json={"approve": [call]}))
        hold.wait_until_reached()
        server.stop(signal.SIGKILL)
    with serving(tmp_path, *flags) as server:
        client = server.client()
        found = ok(client.get(path))
        assert (found["status"], found["pending"][0]["status"]) == ("interrupted", "unknown")
        assert ok(client.get("/v1/approvals"))["approvals"][0]["pending"] == found["pending"]
        assert ok(client.post(f"{path}/resume?wait=60", json={"deny": [call]}))["status"] == "done"
    assert (tmp_path / "paid").read_text() == "13\n"


def refused_start(folder, *flags, key="k", before=""):
    program = f"{before}\nfrom enactor.cli._main import main\nmain()"
    done = subprocess.run(
        [sys.executable, "-c", program, "serve", "--port", "0", *map(str, flags)],
        cwd=folder,
        env=os.environ | {"ENACTOR_API_KEY": key},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 2, done.stderr
    assert "Traceback" not in done.stderr
    return " ".join(done.stderr.split())


def test_it_does_not_start_without_a_key(tmp_path):
    assert "needs a key" in refused_start(tmp_path, key=" , ")


@pytest.mark.slow
def test_it_says_why_it_cannot_start(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refused_start(tmp_path, "--port", taken.getsockname()[1])
    assert '".[web]"' in refused_start(tmp_path, before="import sys; sys.modules['fastapi'] = None")
    assert "several keys" in refused_start(tmp_path, "--workspace", tmp_path, key="a,b")
    assert "Name a file" in refused_start(tmp_path, "--journal", ":memory:")
    assert "no mode" in refused_start(tmp_path, "--mode", "cod")
    assert "no known provider" in refused_start(tmp_path, "--model", "x")
