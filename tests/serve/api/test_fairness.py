"""No key, and no client without one, shuts the others out. The model's turns are scripted."""

import asyncio
import contextlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from enactor.journal import open_journal
from enactor.serve._http.capacity import Capacity
from enactor.serve._http.connections import LEAST_BYTES_A_SECOND, Patience
from enactor.serve._http.errors import ApiError
from tests.serve.api.helpers import (
    Hold,
    flags_for,
    new_session,
    ok,
    refusal,
    run_code,
    scripted_model,
    start_run,
)
from tests.support.processes import eventually
from tests.support.server import KEY, OTHER_KEY, Server, serving

HALF_A_HEAD = b"POST /v1/sessions HTTP/1.1\r\nhost: x\r\n"
ESTABLISHED = 1


def fill(capacity, owner, size=1):
    async def take_all():
        slots = []
        with contextlib.suppress(ApiError):
            while True:
                slots.append(await capacity.take(owner, size))
        return slots

    return asyncio.run(take_all())


@pytest.mark.parametrize(
    ("most", "keys", "per_key", "taken"),
    [
        (256, 1, None, [256]),
        (256, 2, None, [192, 64]),
        (256, 4, None, [160, 32, 32, 32]),
        (256, 2, 10, [10, 10]),
        (256, 2, 1000, [192, 64]),
        (1, 2, None, [1, 0]),
        (4, 100, None, [2, 1, 1, 0]),
    ],
)
def test_what_each_key_gets_when_all_want_everything(most, keys, per_key, taken):
    capacity = Capacity(most, keys, per_key)
    slots = [fill(capacity, str(key)) for key in range(len(taken))]
    assert [*map(len, slots)] == taken
    for slot in [slot for own in slots for slot in own] * 2:
        slot.release()
    assert len(fill(capacity, "0")) == taken[0]


def test_large_slots_leave_room_for_another_key():
    capacity = Capacity(256, keys=10)
    slots = fill(capacity, "first", 32)
    assert (len(slots), len(fill(capacity, "second", 32))) == (5, 1)
    slots[0].release()
    assert len(fill(capacity, "first", 32)) == 0


def test_bytes_buy_time_but_none_is_saved_up():
    steady, trickling, stopped = Patience(10), Patience(10), Patience(10)
    stopped.credit(10**9)
    for second in range(1, 100):
        steady.credit(LEAST_BYTES_A_SECOND)
        trickling.credit(1)
        outlasting = [each.outlasts(1) for each in (steady, trickling, stopped)]
        assert outlasting == [True, second <= 10, second <= 10]


def head(path, length=0, key=KEY, method="POST"):
    headers = f"host: x\r\nx-api-key: {key}\r\ncontent-type: application/json"
    return f"{method} {path} HTTP/1.1\r\n{headers}\r\ncontent-length: {length}\r\n\r\n".encode()


@pytest.fixture
def send():
    """Opens a connection with little room for a response, and sends these bytes on it."""
    with contextlib.ExitStack() as connections:

        def send(server, data):
            connection = connections.enter_context(socket.socket())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
            connection.settimeout(60)
            connection.connect(("127.0.0.1", int(server.url.rpartition(":")[2])))
            with contextlib.suppress(ConnectionError):
                connection.sendall(data)
            return connection

        yield send


def is_dropped(connection):
    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != ESTABLISHED


def is_kept(server, connection):
    """By the server. A client that reads nothing hears nothing of its end either."""
    ours = connection.getsockname()
    return any(
        each.raddr == ours and each.status == psutil.CONN_ESTABLISHED
        for each in psutil.Process(server.process.pid).net_connections("tcp4")
    )


def is_answered(connection):
    waiting = select.poll()
    waiting.register(connection, select.POLLIN)
    return bool(waiting.poll(0))


def offer(connection, data):
    with contextlib.suppress(ConnectionError):
        connection.sendall(data)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_sessions_runs_and_containers_share_a_keys_quota(tmp_path):
    hold, message = Hold(tmp_path), {"role": "user", "content": "1"}
    code = {"type": "code_execution_20260120", "name": "code_execution"}
    asked = {"model": "m", "max_tokens": 100, "messages": [message], "tools": [code]}
    with scripted_model() as model, serving(tmp_path, *flags_for(model), live_sessions=4) as server:
        client, other = server.client(), server.client(OTHER_KEY)
        assert ok(client.post("/v1/messages", json=asked))["container"]  # idle, so it makes way
        sessions = [new_session(client), new_session(client)]
        run = start_run(client, hold.code, wait=0)
        hold.wait_until_reached()
        for path, body in ("sessions", {}), ("runs", {"task": "1"}), ("messages", asked):
            refused = client.post(f"/v1/{path}", json=body)
            assert "This key is at its quota of 3 live sessions" in refusal(refused, 429)
            assert refused.headers["retry-after"] == "1"
        assert run_code(other, new_session(other), "1 + 1")["value"] == 2
        client.delete(sessions[0])
        new_session(client)
        hold.release()
        assert ok(client.get(f"/v1/runs/{run['id']}?wait=60"))["status"] == "done"


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_crowd_of_stalled_clients_shuts_nobody_out(tmp_path, send):
    """No deadline passes here, and the crowd is larger than the server's descriptors."""
    hold = Hold(tmp_path)
    with (
        scripted_model() as model,
        serving(
            tmp_path, *flags_for(model), open_files=256, stall_seconds=1000, drain_seconds=0.1
        ) as server,
    ):
        start_run(server.client(), "1")  # it loads the model's SDK, which takes a while
        run = f"/v1/runs/{start_run(server.client(), hold.code, wait=0)['id']}"
        hold.wait_until_reached()
        upload = send(server, head("/v1/sessions", 2, OTHER_KEY) + b"{")

        def is_served():
            newcomer = server.client(OTHER_KEY)
            path = new_session(newcomer)
            return run_code(newcomer, path, "6 * 7")["value"] == 42 and newcomer.delete(path)

        keyless = head("/v1/runs", 1000, "wrong"), head("/health", method="GET")
        for data in b"", HALF_A_HEAD, *keyless:
            crowd = [send(server, data) for _ in range(260)]
            assert eventually(lambda crowd=crowd: is_dropped(crowd[0]), 60)
            assert is_served()

        polls = [send(server, head(f"{run}?wait=600", method="GET")) for _ in range(260)]
        assert eventually(lambda: sum(map(is_answered, polls)) >= 260 - 72, 60)
        assert is_served()
        hold.release()
        assert eventually(lambda: all(map(is_answered, polls)), 60)

        halves = [send(server, head("/v1/runs", 1000)) for _ in range(260)]
        assert eventually(lambda: sum(map(is_answered, halves)) >= 260 - 72, 60)
        assert is_served()
        assert "quota of 72 open requests" in refusal(server.client().get(run), 429)

        upload.sendall(b"}")
        assert upload.recv(100).startswith(b"HTTP/1.1 201")


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_keys_uploads_have_a_quota_of_bytes(tmp_path, send):
    beginning = head("/v1/sessions", 32 * 2**20) + b" " * 2**17
    large = {"content": b"{}" + b" " * 2**17, "headers": {"content-type": "application/json"}}
    with serving(tmp_path, stall_seconds=1000, drain_seconds=0.1) as server:
        uploads = [send(server, beginning) for _ in range(10)]
        assert eventually(lambda: sum(map(is_answered, uploads)) == 10 - 7, 60)
        client = server.client()
        for content in large["content"], iter([large["content"]]):  # the second is chunked
            refused = client.post("/v1/sessions", **large | {"content": content})
            assert "uploaded bytes" in refusal(refused, 429)
        ok(client.post("/v1/sessions", json={}))
        ok(server.client(OTHER_KEY).post("/v1/sessions", **large))
        for upload in uploads:
            upload.close()
        assert eventually(lambda: client.post("/v1/sessions", **large).is_success, 60)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_answered_uploads_are_not_kept(tmp_path, send):
    """Each fails in its route, and its connection stays open."""
    body = json.dumps({"code": "x" * 30_000_000}).encode()
    with serving(tmp_path, drain_seconds=0.1) as server:
        process = psutil.Process(server.process.pid)
        before = process.memory_info().rss
        for path in ["/v1/messages", "/v1/sessions/none/run"] * 12:
            assert send(server, head(path, len(body)) + body).recv(100).startswith(b"HTTP/1.1 40")
        assert eventually(lambda: process.memory_info().rss - before < 15 * len(body), 60)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_stalled_clients_are_dropped_and_slow_ones_are_not(tmp_path, send):
    hold, large = Hold(tmp_path), json.dumps({"code": "'x' * 20_000_000"}).encode()
    with (
        scripted_model() as model,
        serving(tmp_path, *flags_for(model), stall_seconds=12) as server,
    ):
        client = server.client()
        sessions = [new_session(client) for _ in range(2)]
        run = f"/v1/runs/{start_run(client, hold.code, wait=0)['id']}"
        unread = send(server, head(f"{sessions[0]}/run", len(large)) + large)
        assert eventually(lambda: is_answered(unread), 60)
        download = send(server, head(f"{sessions[1]}/run", len(large)) + large)
        downloaded = bytearray(download.recv(2**15))
        waiting = send(server, head(f"{run}?wait=600", method="GET"))
        upload, uploaded = send(server, head("/v1/sessions", 8_000_000) + b"{}"), 2
        silent, half = send(server, b""), send(server, HALF_A_HEAD)
        stopped = send(server, head("/v1/runs", 10**6) + b" " * 500_000)
        trickles = [
            send(server, HALF_A_HEAD + b"x: "),
            send(server, head("/v1/runs", 10**6)),
            send(server, head("/v1/runs", 10**6, "wrong")),
            send(server, head("/health", method="GET") + HALF_A_HEAD + b"x: "),
        ]

        def all_are_dropped():
            nonlocal uploaded
            select.select([], [], [], 0.05)  # the pace of a slow link
            upload.sendall(b" " * 2000)
            uploaded += 2000
            if len(downloaded) < 20_000_000:
                downloaded.extend(download.recv(2**15))
            for trickle in trickles:
                offer(trickle, b"a")
            stalled = [silent, half, stopped, *trickles]
            return all(map(is_dropped, stalled)) and not is_kept(server, unread)

        assert eventually(all_are_dropped, 180)
        upload.sendall(b" " * (8_000_000 - uploaded))
        while len(downloaded) < 20_000_000:
            piece = download.recv(2**20)
            assert piece
            downloaded.extend(piece)
        assert upload.recv(100).startswith(b"HTTP/1.1 201")
        for connection in half, stopped:
            assert b"came too slowly" in connection.recv(1000)
        received = 0
        with contextlib.suppress(ConnectionError):
            while piece := unread.recv(2**20):
                received += len(piece)
        assert received < 20_000_000
        hold.release()
        assert waiting.recv(100).startswith(b"HTTP/1.1 200")


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("command", ["view", "mcp"])
def test_the_other_servers_outlast_a_crowd_too(tmp_path, send, command):
    open_journal(journal := tmp_path / "journal.db").release()
    limited = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", sys.executable, "-m", "enactor"]
    with subprocess.Popen(
        [*limited, command, "--port", "0", "--journal", journal],
        cwd=tmp_path,
        env=os.environ | {"ENACTOR_API_KEY": KEY},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            urls = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stdout)
            server = Server(process, next(filter(None, urls))[0])
            crowd = [send(server, HALF_A_HEAD) for _ in range(300)]
            with server.clients:
                assert server.client(None).get("/api/runs").status_code == 401
            assert eventually(lambda: is_dropped(crowd[0]), 60)
        finally:
            process.send_signal(signal.SIGINT)
            log = process.communicate()[0]
    assert "Traceback" not in log
