"""One real server, with scripted model turns."""

import json
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from enactor import Agent, Session
from enactor.models import ScriptedModel
from tests.serve.api.helpers import (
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
from tests.support.processes import eventually
from tests.support.server import KEY, OTHER_KEY, serving

BODY_BYTES = 400_000
JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def server(folder):
    with (
        scripted_model() as model,
        serving(folder, *flags_for(model), body_bytes=BODY_BYTES) as server,
    ):
        yield server


@pytest.fixture
def client(server):
    return server.client()


@pytest.fixture
def session(client):
    path = new_session(client)
    yield path
    client.delete(path)


def connect(server):
    return socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), 30)


def head(path, length):
    headers = f"host: x\r\nx-api-key: {KEY}\r\ncontent-type: application/json"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\ncontent-length: {length}\r\n\r\n".encode()


def test_a_session_keeps_its_variables_until_it_is_deleted(client, session):
    assert ok(client.get(session))["result"] is None
    assert run_code(client, session, "x = echo(20); print('hi')")["stdout"] == "hi\n"
    result = run_code(client, session, "x + 1")
    assert result["value"] == 21
    assert ok(client.get(session)) == {"id": session[13:], "status": "idle", "result": result}
    assert "ZeroDivisionError" in run_code(client, session, "1 / 0")["error"]
    assert client.delete(session).status_code == 204
    assert "no such session" in refusal(client.post(f"{session}/run", json={"code": "x"}), 404)


def test_a_typed_call_passes_the_gate(client, session):
    def call(**body):
        return ok(client.post(f"{session}/call", json=body))

    assert call(name="echo", arguments={"value": [1, "é"]})["value"] == [1, "é"]
    assert call(name="pay", arguments={"number": "x"})["calls"][0]["status"] == "invalid"
    assert call(name="pay", arguments={"number": 1})["status"] == "paused"


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("float('nan'), b'a', {1}", ["NaN", {"base64": "YQ=="}, [1]]),
        ("chr(0xD800) + chr(0)", "\\ud800\0"),
        ("10 ** 5000", "1" + "0" * 5000),
    ],
    ids=["not JSON", "surrogate", "huge"],
)
def test_values_are_written_as_the_command_line_writes_them(client, session, code, value):
    assert run_code(client, session, code)["value"] == value


@pytest.mark.parametrize("depth", [90, 190, 450, 5000])
def test_a_deeply_nested_value_is_answered(client, session, depth):
    code = f"x = []\nfor _ in range({depth}): x = [{{1: x}}]\nx"
    assert client.post(f"{session}/run", json={"code": code}).status_code == 200


def test_a_session_pauses_for_approval(client, session, folder):
    paused = run_code(client, session, "pay(101)")
    waiting = {"kind": "session", "id": session[13:], "pending": paused["pending"]}
    waiting["plan"] = paused["plan"]
    assert waiting in ok(client.get("/v1/approvals"))["approvals"]
    assert ok(client.get(session))["status"] == "paused"
    assert "paused" in refusal(client.post(f"{session}/run", json={"code": "1"}), 409)
    wrong = client.post(f"{session}/resume", json={"approve": ["call_x"]})
    assert "no pending call 'call_x'" in refusal(wrong, 400)

    assert approve_all(client, session, paused)["value"] == "receipt 101"
    assert "nothing to resume" in refusal(client.post(f"{session}/resume", json={}), 409)
    assert (folder / "paid").read_text().split().count("101") == 1
    assert waiting not in ok(client.get("/v1/approvals"))["approvals"]


def test_a_plan_and_a_standing_approval(client, session):
    plan = run_code(client, session, "[pay(n) for n in (111, 112)]")["plan"]
    assert (plan["summary"], plan["complete"]) == (["pay x 2"], True)
    body = {"approve": [plan["id"]], "allow": {"pay": 1}}
    done = ok(client.post(f"{session}/resume", json=body))
    assert (done["value"], done["plan"]) == (["receipt 111", "receipt 112"], None)
    statuses = [run_code(client, session, f"pay({n})")["status"] for n in (113, 114)]
    assert statuses == ["ok", "paused"]


def test_a_denial_gives_its_reason_to_the_code(client, session):
    (call,) = run_code(client, session, "pay(102)")["pending"]
    result = ok(client.post(f"{session}/resume", json={"deny": {call["id"]: "Not today."}}))
    assert "Not today." in result["error"]


def test_deleting_a_paused_session_withdraws_its_calls(client, session):
    run_code(client, session, "pay(103)")
    assert client.delete(session).status_code == 204
    assert session[13:] not in client.get("/v1/approvals").text
    refusal(client.post(f"{session}/resume", json={}), 404)


def test_deleting_a_session_cancels_its_action(server, client, session, folder):
    hold = Hold(folder, "deleted")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_code, server.client(), session, hold.code)
        hold.wait_until_reached()
        assert ok(client.get(session))["status"] == "running"
        assert client.delete(session).status_code == 204
        assert running.result()["status"] == "cancelled"


def test_actions_sent_together_take_turns(client, session):
    run_code(client, session, "n = 0")
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda _: run_code(client, session, "n = echo(n) + 1; n"), range(16))
        assert sorted(result["value"] for result in results) == list(range(1, 17))


def test_a_client_that_leaves_loses_nothing(server, client, session, folder):
    hold = Hold(folder, "left")
    body = json.dumps({"code": hold.code}).encode()
    with connect(server) as connection:
        connection.sendall(head(f"{session}/run", len(body)) + body[:5])
    with connect(server) as connection:
        connection.sendall(head(f"{session}/run", len(body)) + body)
        hold.wait_until_reached()
    hold.release()
    assert eventually(lambda: ok(client.get(session))["result"])["value"] == "released"


def test_a_run_answers_and_can_be_continued(client):
    first = start_run(client, "x = echo(6); x")
    second = start_run(client, "x * 7", after=first["id"])
    assert (second["status"], second["answer"]) == ("done", "42")
    assert ok(client.get(f"/v1/runs/{second['id']}")) == second

    (newest,) = ok(client.get("/v1/runs?limit=1"))["runs"]
    assert (newest["id"], newest["status"], newest["task"]) == (second["id"], "done", "x * 7")
    assert ok(client.get(f"/v1/runs?before={second['id']}"))["runs"][0]["id"] == first["id"]
    assert "not paused" in refusal(client.post(f"/v1/runs/{first['id']}/resume", json={}), 409)
    assert "blank" in refusal(client.post("/v1/runs", json={"task": " "}), 400)


def test_a_paused_run_holds_no_slot_and_pays_once(client, folder):
    before = live_sessions(client)
    paused = start_run(client, "pay(104)")
    assert live_sessions(client) == before
    waiting = {"kind": "run", "id": paused["id"], "pending": paused["pending"]}
    waiting["plan"] = paused["plan"]
    assert waiting in ok(client.get("/v1/approvals"))["approvals"]

    path, body = f"/v1/runs/{paused['id']}", {"approve": [paused["pending"][0]["id"]]}
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda _: client.post(f"{path}/resume", json=body), range(4))
        assert [reply.status_code for reply in replies].count(200) == 1
    assert "receipt 104" in ok(client.get(f"{path}?wait=60"))["answer"]
    assert (folder / "paid").read_text().split().count("104") == 1
    assert eventually(lambda: live_sessions(client) == before)


def test_runs_are_cancelled_while_running_or_paused(client, folder):
    hold = Hold(folder, "cancelled")
    running, paused = start_run(client, hold.code, wait=0), start_run(client, "pay(105)")
    assert running["status"] == "running"
    hold.wait_until_reached()
    for run in (running, paused, paused):
        cancelled = ok(client.post(f"/v1/runs/{run['id']}/cancel"))
        assert (cancelled["status"], cancelled["pending"]) == ("cancelled", [])


def replies_about(client, session_id, run_id):
    session, run = f"/v1/sessions/{session_id}", f"/v1/runs/{run_id}"
    replies = [
        client.get(session),
        client.post(f"{session}/run", json={"code": "1"}),
        client.post(f"{session}/call", json={"name": "echo"}),
        client.post(f"{session}/resume", json={}),
        client.delete(session),
        client.get(run),
        client.post(f"{run}/resume", json={}),
        client.post(f"{run}/cancel"),
        client.post("/v1/runs", json={"task": "1", "after": run_id}),
        client.get("/v1/runs", params={"before": run_id}),
    ]
    return [refusal(reply, 404) for reply in replies]


def test_another_key_finds_nothing(server, client, session):
    run_code(client, session, "pay(106)")
    run, other = start_run(client, "pay(107)"), server.client(OTHER_KEY)
    assert replies_about(other, session[13:], run["id"]) == replies_about(other, "run_0", "run_0")
    assert ok(other.get("/v1/runs")) == {"runs": []}
    assert ok(other.get("/v1/approvals")) == {"approvals": []}
    for path in (session, f"/v1/runs/{run['id']}"):
        assert ok(client.get(path))["status"] == "paused"


def test_runs_that_the_server_did_not_make_are_out_of_reach(client, folder):
    journal = folder / "journal.db"
    with Session(journal=journal) as own, Agent(ScriptedModel(["Hi."]), journal=journal) as agent:
        own.run("1")
        replies = replies_about(client, own.id, agent.run("Greet.").id)
    assert replies == replies_about(client, "run_0", "run_0")


def test_an_owner_stored_in_format_1_is_recognised(tmp_path):
    options = Path(__file__).with_name("owner_v1.json").read_text()
    sample = Path(__file__).parents[2] / "journal/samples/format-1.sql"
    columns = "id, kind, started, options, status, task, epoch, ended, warnings"
    with closing(sqlite3.connect(tmp_path / "journal.db")) as db, db:
        db.executescript(sample.read_text(encoding="utf-8"))
        row = "'run_old', 'agent', 1, ?, 'done', 'Old.', 1, 2, '[]'"
        db.execute(f"INSERT INTO runs ({columns}) VALUES ({row})", [options])
    with serving(tmp_path) as server:
        assert [run["id"] for run in ok(server.client().get("/v1/runs"))["runs"]] == ["run_old"]


def test_the_journal_holds_no_key(client, folder):
    ok(client.post("/v1/sessions"))
    assert not any(KEY.encode() in file.read_bytes() for file in folder.glob("journal.db*"))


@pytest.mark.parametrize("path", ["/v1/runs", "/v1/messages", "/metrics", "/nowhere"])
def test_a_key_is_needed(server, path):
    assert "missing" in refusal(server.client(None).get(path), 401)
    assert "wrong" in refusal(server.client(f"{KEY},{OTHER_KEY}").get(path), 401)


def test_health_needs_no_key_and_a_key_may_be_a_bearer_token(server):
    keyless = server.client(None)
    assert ok(keyless.get("/health")) == {"status": "ok"}
    assert ok(keyless.get("/openapi.json"))["security"] == [{"key": []}, {"bearer": []}]
    assert keyless.get("/v1/runs", headers={"authorization": f"bearer {KEY}"}).is_success
    ok(server.client("stale").get("/v1/runs", headers={"authorization": f"Bearer {KEY}"}))


def test_metrics_hold_no_text_of_a_request(client):
    client.get("/v1/sessions/secret")
    assert "Not Found" in refusal(client.get("/secret"), 404)
    assert "Not Allowed" in refusal(client.put("/v1/runs"), 405)
    text = client.get("/metrics").text
    assert 'enactor_requests_total{operation="get_session",status="404"}' in text
    assert "secret" not in text


BAD_BODIES = {
    "cut": (b'{"task": ', 400, "not valid JSON"),
    "NaN": (b'{"task": NaN}', 400, "NaN"),
    "overflow": (b'{"task": 1e999}', 400, "so large"),
    "surrogate": (rb'{"task": "\ud800"}', 400, "lone surrogate"),
    "raw NUL": (b'{"task": "\0"}', 400, "control character"),
    "digits": (b'{"task": ' + b"9" * 5000 + b"}", 400, "digits"),
    "Latin-1": (b'{"task": "\xe9"}', 400, "not UTF-8"),
    "UTF-16": ('{"task": "a"}'.encode("utf-16"), 400, "not UTF-8"),
    "deep": (b"[" * 300_000, 413, "nesting"),
    "large": (b" " * (BODY_BYTES + 1), 413, "400,000 bytes"),
}


@pytest.mark.parametrize("path", ["/v1/runs", "/v1/messages"])
@pytest.mark.parametrize(("body", "status", "cause"), BAD_BODIES.values(), ids=BAD_BODIES)
def test_a_bad_body_is_refused_with_its_cause(client, path, body, status, cause):
    assert cause in refusal(client.post(path, content=body, headers=JSON), status)
    assert cause in refusal(client.post(path, content=iter([body]), headers=JSON), status)


def test_a_body_must_have_the_right_type_and_fields(client):
    assert "application/json" in refusal(client.post("/v1/runs", data={"task": "a"}), 415)
    assert "NUL" in refusal(client.post("/v1/runs", json={"task": "\0"}), 400)
    message = refusal(client.post("/v1/runs", json={"tsk": "a"}), 400)
    assert "body.task: Field required" in message
    assert "body.tsk" in message


def test_a_declared_size_is_refused_before_the_body_is_sent(server):
    with connect(server) as connection:
        connection.sendall(head("/v1/messages", 10**12))
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_run_has_metadata_variables_and_a_named_approver(client):
    session = f"/v1/sessions/{ok(client.post('/v1/sessions', json={'metadata': {'u': 1}}))['id']}"
    assert (
        ok(client.post(f"{session}/run", json={"code": "a", "variables": {"a": 5}}))["value"] == 5
    )
    paused = start_run(client, "pay(1)", metadata={"user": "u17"}, instructions="Be brief.")
    [call] = paused["pending"]
    assert (paused["metadata"], call["metadata"]) == ({"user": "u17"},) * 2
    wanted = {"status": "paused", "metadata": '{"user": "u17"}'}
    assert [run["id"] for run in ok(client.get("/v1/runs", params=wanted))["runs"]] == [
        paused["id"]
    ]
    assert "JSON object" in refusal(client.get("/v1/runs?metadata=u17"), 400)
    assert "needs a name" in refusal(
        client.post("/v1/runs", json={"task": "1", "variables": {"a b": 1}}), 400
    )
    decisions = {"deny": [call["id"]], "by": "u02"}
    done = ok(client.post(f"/v1/runs/{paused['id']}/resume?wait=60", json=decisions))
    assert "denied by u02" in done["answer"]
