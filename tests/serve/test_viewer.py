"""The viewer over HTTP: its guards, what it tells, and what a decision covers."""

import contextlib
import hashlib
import io
import json
import socket
import subprocess
import sys
from http.client import HTTPConnection

import httpx2
import pytest
from PIL import Image

from enactor import Agent, Session
from enactor.models import Reply, ScriptedModel, ToolCall
from enactor.serve._viewer.timeline import highlight
from enactor.serve._viewer.values import show_value
from tests.resume.kit import lines
from tests.support.command_line import dispatch
from tests.support.mail import WHY, pause_in_child
from tests.support.viewer import (
    FILES,
    bank,
    customer,
    echo,
    enactor,
    run_with_artifacts,
    send,
    viewing,
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def client_of(served):
    headers = {"Authorization": f"Bearer {served.token}", "Origin": served.origin}
    return httpx2.Client(base_url=served.origin, headers=headers, trust_env=False)


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    path = tmp_path_factory.mktemp("viewer") / "runs.db"
    with Session([], journal=path) as session:
        session.run("1")
    return path


@pytest.fixture(scope="module")
def client(journal):
    with viewing("--journal", journal) as served, client_of(served) as client:
        yield client


def state(client, run=""):
    return client.get("/api/state", params={"run": run}).json()


def test_a_childs_calls_wait_in_the_inbox_as_its_parents(journal, client):
    before = state(client)["runs"]
    with pause_in_child(journal=journal) as (agent, run, mailbox):
        seen = state(client, run.id)
        runs, [group] = seen["runs"], seen["approvals"]["groups"]
        assert (runs["waiting"], runs["total"]) == (before["waiting"] + 1, before["total"] + 1)
        assert next(each["asks"] for each in runs["items"] if each["id"] == run.id) == [["send", 2]]
        first, planned = group["calls"]
        assert (first["askedBecause"], WHY in planned["askedBecause"]) == (None, True)
        assert seen["run"]["tokens"] == 12
        assert state(client, first["child"])["approvals"]["groups"] == []
        assert decide(client, run.id, card_of(client, run.id)).status_code == 204
        assert len(agent.resume(run).pending) == len(mailbox.sent) == 1
        agent.cancel(run)


def card_of(client, run):
    """The run's first call, with the fingerprint that a decision must bring."""
    approvals = state(client, run)["approvals"]
    return approvals["groups"][0]["calls"][0] | {"shown": approvals["shown"]}


def decide(client, run, card, approve=True, reason=""):
    decision = {"approve": [card["id"]]} if approve else {"deny": {card["id"]: reason}}
    return client.post("/api/decision", json={"run": run, "shown": card["shown"]} | decision)


@pytest.mark.parametrize("route", ["GET /api/state", "GET /api/calls", "POST /api/decision"])
@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Authorization", None, 401),
        ("Authorization", "Bearer wrong", 401),
        ("Authorization", b"Bearer \xff", 401),
        ("Host", "other.example", 403),
        ("Origin", "http://other.example", 403),
        ("Origin", "http://127.0.0.1:1", 403),
        ("Origin", "null", 403),
    ],
)
def test_a_stranger_is_refused(client, route, header, value, status):
    request = client.build_request(*route.split(), headers={header: value or ""})
    if value is None:
        del request.headers[header]
    response = client.send(request)
    assert (response.status_code, list(response.json())) == (status, ["error"])


def test_a_decision_needs_an_origin(client):
    request = client.build_request("POST", "/api/decision")
    del request.headers["Origin"]
    assert client.send(request).status_code == 403


@pytest.mark.parametrize("route", ["GET /", "GET /api/state", "GET /absent", "OPTIONS /api/state"])
def test_no_response_can_be_framed_shared_or_kept(client, route):
    headers = client.request(*route.split()).headers
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")
    assert not [name for name in headers if name.startswith(("access-control", "set-cookie"))]


@pytest.mark.parametrize("body", [b"", b"\xff", b"[]", b'{"run": 1}'])
def test_a_malformed_decision_is_explained(client, body):
    response = client.post("/api/decision", content=body)
    assert response.status_code == 400
    assert "is wrong" in response.json()["error"]


@pytest.mark.parametrize("route", ["decision", "totals"])
def test_a_body_over_the_limit_is_refused_unread(client, route):
    headers = {name: client.headers[name] for name in ("Authorization", "Origin")}
    url, size = client.base_url, str(32 * 2**20 + 1)
    with contextlib.closing(HTTPConnection(url.host, url.port, timeout=60)) as connection:
        connection.request("POST", f"/api/{route}", headers=headers | {"Content-Length": size})
        response = connection.getresponse()
        assert response.status == 413
        assert "over the limit of 33,554,432 bytes" in json.load(response)["error"]


def test_an_absent_run_leaves_the_list(client):
    shown = state(client, "run_absent")
    assert "has no run" in shown["error"]
    assert shown["runs"]["items"]


def test_only_a_change_is_sent(client, journal):
    seen = {"seen": state(client)["revision"]}
    assert client.get("/api/state", params=seen).status_code == 204
    with Session([echo], journal=journal) as session:
        session.run("for n in range(60): echo(n)")
    run = client.get("/api/state", params=seen | {"run": session.id}).json()["run"]
    [group] = run["steps"][0]["actions"][0]["groups"]
    query = {"run": run["id"], "group": group["id"], "start": 50}
    page = client.get("/api/calls", params=query).json()
    assert [call["result"]["text"] for call in page["items"]] == [str(n) for n in range(50, 60)]


def test_only_the_card_has_real_values_and_has_them_in_full(client, journal):
    code = "to = customer()['email']\nprint(to)\nsend(to, 'x' * 50_000)"
    model = ScriptedModel([Reply(calls=[ToolCall.of("run_python", code=code)])])
    with Agent(model, [customer, send], journal=journal) as agent:
        run = agent.run("Write to ann@example.com").id
    shown = state(client, run)
    del shown["approvals"]
    to, text = {"json": '"ann@example.com"'}, {"json": f'"{"x" * 50_000}"'}
    assert card_of(client, run)["arguments"] == [["to", to], ["text", text]]
    for group in shown["run"]["steps"][0]["actions"][0]["groups"]:
        query = {"run": run, "group": group["id"]}
        shown[group["id"]] = client.get("/api/calls", params=query).json()["items"][0]
    assert "ann@example.com" not in json.dumps(shown)
    for search, found in ("WRITE customer", [run]), ("ann@example.com", []):
        listed = client.get("/api/state", params={"search": search}).json()["runs"]["items"]
        assert [each["id"] for each in listed] == found


def test_a_live_agent_acts_on_a_decision(client, journal):
    model = ScriptedModel([Reply(calls=[ToolCall.of("run_python", code="send('a', 'b')")])] * 2)
    with Agent(model, [send], journal=journal) as agent:
        run = agent.run("Send it twice.").id
        decide(client, run, card_of(client, run), approve=False, reason="Not today")
        assert agent.resume(run).status == "paused"
    first = state(client, run)["run"]["steps"][0]["actions"][0]
    assert "denied by the viewer: Not today" in first["error"]


def test_a_decision_covers_only_calls_that_were_put_to_a_person(client, journal):
    with Session([echo, send], journal=journal) as session:
        read, _ = session.run("echo(1)\nsend('a', 'b')").calls
        card = card_of(client, session.id)
        assert decide(client, session.id, card | {"id": read.id}).status_code == 400
        assert decide(client, session.id, card).status_code == 204
        [way, _] = state(client, session.id)["approvals"]["resume"]
        assert eval(way["code"]).status == "ok"


def test_a_stale_click_never_approves_a_rerun(client, journal):
    flags = ("--journal", str(journal))
    run = bank("pay(7)", *flags)
    earlier = []
    for crashes in range(3):  # after the second crash, the call's row is as after the first
        card = card_of(client, run)
        assert card["isUnknown"] == (crashes > 0)
        for stale in earlier:
            assert "has changed" in decide(client, run, stale).json()["error"]
        assert decide(client, run, card).status_code == 204
        assert decide(client, run, card).status_code == 400
        earlier.append(card)
        if crashes < 2:
            assert enactor("resume", run, *flags, SIGNAL_IN_PAY="SIGKILL") is None
    assert lines() == ["7", "7"]


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp"])
def test_an_image_is_known_by_its_bytes(kind):
    Image.new("RGB", (2, 2)).save(file := io.BytesIO(), kind)
    [url] = show_value({"charts": [file.getvalue()]})["images"]
    assert url.startswith(f"data:image/{kind};base64,")


@pytest.mark.parametrize("value", [b"<svg/>", "<svg/>", "data:image/png;base64,AA==", b"RIFF"])
def test_nothing_else_is_an_image(value):
    assert show_value(value)["images"] == []


def test_highlighting_keeps_pythons_lines():
    shown = highlight('\nx = """a\r\nb\x0c\u2028"""\rif x: $\n')
    texts = ["".join(text for _, text in line) for line in shown]
    assert texts == ["", 'x = """a', 'b\x0c\u2028"""', "if x: $"]
    assert ("keyword", "if") in shown[3]


def test_bad_flags_are_explained(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert dispatch(["view", "--port", str(taken.getsockname()[1])]) == 2
    assert "Choose another --port" in capsys.readouterr().err
    assert dispatch(["view", "--journal", "absent.db"]) == 2
    assert "There is no journal" in capsys.readouterr().err


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['uvicorn'] = None; import enactor.cli._main as m; m.main()"
    done = subprocess.run([sys.executable, "-c", program, "view"], capture_output=True, text=True)
    assert done.returncode == 2
    assert 'pip install ".[web]"' in done.stderr


def test_artifacts_come_from_the_journal_and_go_by_their_bytes():
    run = run_with_artifacts()
    with viewing() as served, client_of(served) as client:

        def get(route, contents):
            query = {"run": run.id, "sha256": hashlib.sha256(contents).hexdigest()}
            return client.get(f"/api/{route}", params=query)

        listed = client.get("/api/artifacts", params={"run": run.id, "action": 1}).json()["items"]
        assert {each["path"] for each in listed} > FILES.keys()
        previews = {name: get("preview", data).json() for name, data in FILES.items()}
        assert previews["chart.png"]["image"].startswith("data:image/png;base64,")
        table = "<b>café 1.csv"
        assert previews[table] == {"text": FILES[table].decode()[:4000], "isCut": True}
        assert previews["drawing.png"] == {"text": FILES["drawing.png"].decode(), "isCut": False}
        assert previews["data.bin"] == {}
        page = get("download", FILES["page.html"])
        assert page.content == FILES["page.html"]
        assert page.headers["content-type"] == "application/octet-stream"
        assert page.headers["content-disposition"] == "attachment"
        assert len(get("images", b"").json()) == 1
        assert "no such artifact" in get("download", b"untouched").json()["error"]
        del client.headers["Authorization"]
        for route in "preview", "download", "images":
            assert get(route, FILES["chart.png"]).status_code == 401
