import json
import logging
import sqlite3
import stat
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import httpx2
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from starlette.responses import RedirectResponse, Response

from enactor import Session, UsageError, Workspace, mcp_tools
from enactor.tools import ServerList
from enactor.tools._mcp.oauth import OAuth
from tests.support.command_line import dispatch
from tests.support.mcp_servers import session_with, value
from tests.support.mcp_servers.with_oauth import SECRET, OAuthServer

ENACTOR = [sys.executable, "-m", "enactor"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_STATE_HOME", str(home))
    monkeypatch.setenv("BROWSER", "true")
    monkeypatch.setenv("SECRET", SECRET)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", [logging.NullHandler()])  # or the server sets it
    browse = partial(httpx2.get, follow_redirects=True, timeout=None)
    monkeypatch.setattr("webbrowser.open", browse)
    return home


@pytest.fixture
def start():
    with ExitStack() as servers:

        def start(*path):
            servers.callback((server := OAuthServer(*path)).stop)
            return server

        yield start


@pytest.fixture
def server(start):
    return start()


@pytest.fixture
def login(capsys):
    def login(server, *flags, **entry):
        entries = {"mcpServers": {"web": {"url": server.url, **entry}}}
        Path("servers.json").write_text(json.dumps(entries))
        status = dispatch(["login", "web", "--mcp", "servers.json", *flags])
        out, err = capsys.readouterr()
        assert not any(token in out + err for token in (*server.issued, SECRET))
        return status, (out or err.splitlines()[-1]).strip()

    return login


SIGNED_IN = (0, "Signed in to web.")


def token_files(home):
    return list(home.rglob("oauth.sqlite3"))


def service(server, **others):
    oauth = {"grantType": "client_credentials", "clientId": "desk", "clientSecret": "${SECRET}"}
    return oauth | {"scopes": ["notes"], "issuer": server.issuer} | others


@pytest.mark.parametrize("kind", ["stateless", "handshake", "sse"])
def test_a_token_that_expires_in_mid_run_costs_no_call_and_repeats_none(start, login, kind):
    server = start("/sse" if kind == "sse" else "/mcp")
    if kind == "handshake":
        server.answers["/mcp"] = lambda request: (
            request.headers.get("mcp-method") == "server/discover" and Response(status_code=400)
        )
    with pytest.raises(UsageError, match=r"'web'.* needs a sign-in.* `enactor login web --mcp "):
        session_with(web={"url": server.url})
    assert login(server) == SIGNED_IN
    with session_with(web={"url": server.url}) as session:
        result = session.run("[note('a', then_expire=True), note('b', True), note('c')]")
        assert value(result) == [1, 2, 3]
        assert server.grants == ["authorization_code", "refresh_token", "refresh_token"]

        server.access.clear()
        server.refresh.clear()
        (call,) = session.call("note", {"text": "lost"}).calls
        assert call.status == "error"
        assert "expired or was revoked. Run `enactor login web" in call.error
        assert login(server) == SIGNED_IN
        assert value(session.run("note('d')")) == 4

        assert login(server, "--logout")[0] == 0
        (call,) = session.call("note", {"text": "lost"}).calls
        assert call.status == "error"
        assert "needs a sign-in" in call.error
    assert server.notes == ["a", "b", "c", "d"]


def test_a_failure_after_a_refresh_is_not_taken_for_the_401(server, login):
    login(server)
    with session_with(web={"url": server.url}) as session:
        failure = {"jsonrpc": "2.0", "id": None, "error": {"code": -32603, "message": "half done"}}
        expired = f"Bearer {server.issued[0]}"
        server.expire()
        server.answers["/mcp"] = lambda request: (
            request.headers["authorization"] != expired
            and Response(json.dumps(failure), media_type="application/json", status_code=400)
        )
        assert session.call("note", {"text": "a"}).calls[0].status == "unknown"


def test_a_token_that_expired_between_processes_is_never_sent(server, login, home):
    login(server)
    with closing(sqlite3.connect(*token_files(home))) as file, file:
        file.execute("UPDATE entries SET value = json_replace(value, '$.tokens.expires_at', 1)")
    with session_with(web={"url": server.url}) as session:
        assert value(session.run("note('a')")) == 1
    assert set(server.bearers) == {f"Bearer {server.issued[2]}"}


def test_an_outage_of_the_token_endpoint_is_not_taken_for_a_lost_sign_in(server, login):
    login(server)
    with session_with(web={"url": server.url}) as session:
        server.expire()
        server.answers["/token"] = lambda _: Response(status_code=503)
        (call,) = session.call("note", {"text": "a"}).calls
    assert (call.status, server.notes) == ("error", [])
    assert "HTTP 503. Try again later." in call.error
    assert login(server, "--logout")[1].startswith("Signed out of web.")


@pytest.mark.slow
def test_processes_share_a_refresh_token_that_works_once(server, login):
    login(server)
    program = (
        "from enactor import Policy, Session, mcp_tools\n"
        "with Session(mcp_tools('servers.json', timeout=300), policy=Policy(allow=['*'])) as s:\n"
        "    print('ready', flush=True)\n"
        "    input()\n"
        "    print(s.call('note', {'text': 'a'}).status)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        command = [sys.executable, "-c", program]
        workers = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(3)]
        assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 3
        server.expire()
        for worker in workers:
            print(file=worker.stdin, flush=True)
        assert [worker.stdout.read() for worker in workers] == ["ok\n"] * 3
    assert (server.grants, server.notes) == (["authorization_code", "refresh_token"], ["a"] * 3)


def test_a_pasted_address_signs_in_where_there_is_no_browser(server):
    Path("enactor.toml").write_text(f'[servers.web]\nurl = "{server.url}"')
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*ENACTOR, "login", "web", "--no-browser", "--json"]
    with subprocess.Popen(command, text=True, **pipes) as process:
        url = next(line for line in process.stderr if line.startswith("http")).strip()
        ended_at = httpx2.get(url, timeout=None).headers["location"]
        print(f"what?\nhttp://[\n{ended_at[:-3]}\n {ended_at}\r", file=process.stdin, flush=True)
        assert process.wait() == 0  # with its input still open
        assert json.load(process.stdout) == {"server": "web", "status": "signed_in"}
        assert process.stderr.read().count("Paste the whole of it") == 3
    with session_with(web={"url": server.url}) as session:
        assert value(session.run("note('a')")) == 1


def test_a_registered_client_and_a_further_scope(server, login, home):
    oauth = {"clientId": "desk", "clientSecret": "${SECRET}"}
    assert login(server, oauth=oauth) == SIGNED_IN
    challenge = {"www-authenticate": 'Bearer error="insufficient_scope", scope="admin"'}
    with session_with(web={"url": server.url, "oauth": oauth}) as session:
        assert value(session.run("note('a', True), note('b')"))[1] == 2
        server.answers["/mcp"] = lambda _: Response(status_code=403, headers=challenge)
        (call,) = session.call("note", {"text": "c"}).calls
        assert call.status == "error"
        assert "--scope admin`" in call.error
    server.answers.clear()
    assert login(server, "--scope", "admin", oauth=oauth) == SIGNED_IN
    assert server.access[server.issued[-2]].scopes == ["notes", "admin"]
    assert list(server.clients) == ["desk"]
    assert SECRET.encode() not in token_files(home)[0].read_bytes()
    assert login(server, "--logout", oauth=oauth) == (0, "Signed out of web.")
    assert (server.refresh, token_files(home)) == ({}, [])
    assert login(server, "--logout", oauth=oauth) == (0, "No sign-in to web is kept.")


def test_client_credentials_need_no_sign_in_and_no_disk(server, login, home):
    for oauth in (service(server), service(server, issuer=None, tokenUrl=f"{server.issuer}/token")):
        with session_with(web={"url": server.url, "oauth": oauth}) as session:
            assert value(session.run("note('a', True), echo_token()"))[1] == "got ***"
    assert server.notes == ["a", "a"]
    assert login(server, oauth=service(server))[1].startswith("The client credentials of web work")
    assert not list(home.rglob(".enactor-tokens"))
    with pytest.raises(UsageError, match=r"client was refused.*invalid_client.*clientSecret"):
        session_with(web={"url": server.url, "oauth": service(server, clientSecret="wrong")})
    server.grants.clear()
    with pytest.raises(UsageError, match=f"need `oauth.issuer`.* names {server.issuer}"):
        session_with(web={"url": server.url, "oauth": service(server, issuer=None)})
    assert server.grants == []


def test_tokens_are_private_and_reach_no_result_journal_or_code(server, login, home, journal_path):
    login(server)
    with session_with(web={"url": server.url}) as session:
        for _ in range(2):
            assert value(session.run("echo_token()")) == "got ***"
            assert session.call("echo_token", {"as_error": True}).calls[0].error.endswith("bad ***")
            server.expire()
    (file,) = token_files(home)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (file, *file.parents[:2])]
    assert modes == [0o600, 0o700, 0o700]
    for folder in (home, file.parent):
        with Session(workspace=Workspace(folder)) as session:
            assert "is hidden" in str(session.run(f"open({str(file)!r}, 'rb').read()"))
    stored = b"".join(
        path.read_bytes() for path in journal_path.parent.rglob("*") if path.is_file()
    )
    assert b"got ***" in stored
    assert not any(token.encode() in stored for token in server.issued)


@pytest.mark.parametrize("is_linked", [False, True])
def test_no_glob_exposes_the_tokens(server, login, home, is_linked):
    if is_linked:
        (home / "vault").mkdir()
        (home / "enactor").mkdir(exist_ok=True)
        (home / "enactor/.enactor-tokens").symlink_to(home / "vault")
    login(server)
    (home / ".env").write_text("open")
    (file,) = token_files(home)
    read = f"open({str(file)!r}, 'rb').read()"
    with Session(workspace=Workspace(home, expose=["**", ".enactor-tokens/*"])) as session:
        assert session.run("open('.env').read()").value == "open"
        refused = session.run(read)
        assert refused.status == "error"
        assert "holds Enactor's own sign-ins" in refused.stderr + refused.error
        moved = session.run(f"import os; os.rename({str(file.parents[1])!r}, 'moved')")
        assert "PermissionError" in str(moved.error)
        assert session.run("open('new.txt', 'w').write('a')").value == 1
    if not is_linked:
        with Session(workspace=Workspace(file.parent, expose=["*"])) as session:
            assert "is hidden" in str(session.run(read).error)


@pytest.mark.parametrize("entry", [{}, {"oauth": None}])
def test_a_server_needs_no_home_and_no_oauth_until_it_asks(server, monkeypatch, entry):
    with monkeypatch.context() as homeless:
        homeless.delenv("HOME")
        homeless.delenv("XDG_STATE_HOME")
        homeless.setattr("pwd.getpwuid", {}.__getitem__)
        (servers := ServerList()).read({"servers": {"web": {"url": server.url, **entry}}})
        assert servers.faults == []
        assert OAuth.of(servers.servers[0]).store.is_absent


def test_no_span_has_a_token(server, monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # Not the global provider, to which the SDK's own tracer would stay bound after this test.
    monkeypatch.setattr("mcp.shared._otel._tracer", provider.get_tracer("mcp"))
    with session_with(web={"url": server.url, "oauth": service(server)}) as session:
        session.run("note('a', True), echo_token(), echo_token(True)")
    spans = "".join(span.to_json() for span in exporter.get_finished_spans())
    assert "oauth request_tokens" in spans
    assert not any(secret in spans for secret in (*server.issued, SECRET))


def test_a_token_goes_to_its_own_url_alone(start, login, monkeypatch):
    server, other = start(), start()
    login(server)
    for url in (other.url, f"{server.url}?tenant=2"):
        with pytest.raises(UsageError, match="needs a sign-in"):
            session_with(web={"url": url})
    assert server.bearers == []
    monkeypatch.setenv("http_proxy", other.issuer)
    monkeypatch.setenv("no_proxy", "")
    with session_with(web={"url": server.url}) as session:
        assert value(session.run("note('a', True), note('b')"))[1] == 2
        server.answers["/mcp"] = lambda _: RedirectResponse(other.url)
        assert session.call("note", {"text": "c"}).status == "error"
        server.answers = {"/token": lambda _: RedirectResponse(f"{other.issuer}/token")}
        server.expire()
        assert session.call("note", {"text": "c"}).status == "error"
    assert other.bearers == other.grants == []


def test_plain_http_to_another_machine_is_refused_before_any_request(server, login, monkeypatch):
    monkeypatch.setattr(httpx2.AsyncClient, "send", lambda *_, **__: pytest.fail("it was sent"))
    for oauth in ({}, service(server)):
        status, said = login(server, url="http://notes.invalid/mcp", oauth=oauth)
        assert status == 1
        assert "OAuth needs a `url` that starts with https" in said


def test_a_refused_sign_in_says_so_and_keeps_the_earlier_one(server, login, home):
    server.is_refusing = True
    status, said = login(server)
    assert (status, token_files(home)) == (1, [])
    assert said.startswith("error: Could not sign in to the MCP server 'web': it was refused")
    assert "Ask your administrator" in said
    server.is_refusing = False
    login(server)
    server.is_refusing = True
    assert login(server) == (status, said)
    with session_with(web={"url": server.url}) as session:
        assert value(session.run("note('a')")) == 1


@pytest.mark.parametrize("damage", [lambda _: b"not tokens" * 99, lambda data: data[:5000]])
def test_a_damaged_token_file_says_so_and_a_sign_in_mends_it(server, login, home, damage):
    login(server)
    (file,) = token_files(home)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(UsageError) as caught:
        Session(mcp_tools("servers.json"))
    assert str(caught.value) == (
        f"The MCP server 'web' could not be connected: its token file in {file.parent} is damaged. "
        f"Run `enactor login web --mcp {Path('servers.json').absolute()}`."
    )
    assert login(server) == SIGNED_IN
    session_with(web={"url": server.url}).close()


@pytest.mark.parametrize(
    "entry",
    [
        {"oauth": {"clientId": "desk", "clientSecret": "${SECRET}", "scopes": ["a", "b"]}},
        {"oauth": {"client_id": "desk", "client_secret": SECRET, "scope": "a b", "theirs": 1}},
        {"auth": {"CLIENT_ID": "desk", "CLIENT_SECRET": "${env:SECRET}", "scopes": ["a b"]}},
    ],
)
def test_other_clients_spellings(entry):
    (servers := ServerList()).read({"servers": {"web": {"url": "http://localhost/", **entry}}})
    oauth = servers.servers[0].address.oauth
    assert (oauth.client_id, oauth.client_secret, oauth.scopes) == ("desk", SECRET, ["a", "b"])


@pytest.mark.parametrize(
    ("entry", "status", "cause"),
    [
        ({"oauth": "yes"}, 2, "must be an object"),
        ({"OAuth": {}}, 2, "Did you mean `oauth`"),
        ({"oauth": {"clientSecert": SECRET}}, 2, "Did you mean `clientSecret`"),
        ({"oauth": {"clientId": "a", "client_id": "b"}}, 2, "twice"),
        ({"oauth": {"clientSecret": SECRET}}, 2, "needs an `oauth.clientId`"),
        ({"oauth": {"grantType": "password"}}, 2, "must be"),
        ({"oauth": {"grantType": "client_credentials"}}, 2, "client credentials need"),
        ({"oauth": {"issuer": "notes"}}, 2, "starts with https"),
        ({"oauth": {"callbackPort": 70000}}, 2, "a port's number"),
        ({"oauth": {"redirectUri": "editor://back"}}, 1, "must be like http://localhost"),
        ({"oauth": False}, 2, "has no sign-in"),
        ({"oauth": {"enabled": False}}, 2, "has no sign-in"),
        ({"headers": {"authorization": "Bearer x"}}, 2, "has no sign-in"),
        ({"disabled": True}, 2, "no MCP server named 'web'"),
    ],
)
def test_an_entry_that_cannot_sign_in_says_why(login, entry, status, cause):
    class Unused:
        url, issued = "http://127.0.0.1:1/mcp", ()

    outcome = login(Unused, **entry)
    assert outcome[0] == status
    assert cause in outcome[1]
