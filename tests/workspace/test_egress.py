"""Egress, against servers on loopback. No connection can be made to any other address."""

import base64
import gzip
import ipaddress
import json
import os
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enactor import Agent, Limits, Policy, Session, UsageError, Workspace, tool
from enactor.models import ScriptedModel
from enactor.sandbox._supervised.proxy import CertificateAuthority, ProxyConnection
from enactor.workspace._egress import upstream
from enactor.workspace._egress.rules import Refused, Rules, parse_url
from enactor.workspace._egress.upstream import Redactor
from tests.support import machines
from tests.support.machines import MACHINES

SECRET = "sk-9f/Zq+7Lw2xTT41"
RULE = "egress rule"
OPEN = "import json, urllib.request\nfrom urllib.request import urlopen, Request\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers, body))
        url, status, headers, content = urlsplit(self.path), 200, {}, b"hello"
        if url.path == "/redirect":
            status, headers = 302, {"Location": parse_qs(url.query)["to"][0]}
        elif url.path == "/echo":
            content = gzip.compress(json.dumps(dict(self.headers)).encode())
            headers = {"Content-Encoding": "gzip", "X-Echo": self.headers["Authorization"]}
        elif url.path == "/bomb":
            content, headers = gzip.compress(bytes(2**20)), {"Content-Encoding": "gzip"}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_POST = do_HEAD = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def network(monkeypatch):
    """Our own resolver, and a connect step that records its addresses and reaches only loopback."""
    names, connected, connect = {"api.test": "127.0.0.1"}, [], upstream.connect

    def resolve(host, port):
        if host not in names:
            raise socket.gaierror("no such name")
        return [ipaddress.ip_address(names[host])]

    def loopback_only(address, port):
        connected.append(str(address))
        assert str(address) == "127.0.0.1"
        return connect(address, port)

    monkeypatch.setattr(upstream, "resolve", resolve)
    monkeypatch.setattr(upstream, "connect", loopback_only)
    return names, connected


@pytest.fixture
def serve(tmp_path, monkeypatch):
    servers = []

    def start(*, tls=False, trusted=True):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.seen, server.host = [], f"127.0.0.1:{server.server_port}"
        server.url, server.hosts = f"http://{server.host}", [server.host]
        if tls:
            authority = CertificateAuthority()
            context = authority.context_for("api.test")
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.hosts.append(f"api.test:{server.server_port}")
            server.url = f"https://{server.hosts[1]}"
            if trusted:
                (tmp_path / "ca.pem").write_text(authority.pem)
                monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="module", params=["this", "docker"])
def machine(request, tmp_path_factory):
    """The best tier here, and the `landlock` tier."""
    with machines.fork_server(tmp_path_factory.mktemp("boot"), MACHINES[request.param]) as server:
        yield server


@pytest.fixture
def folder(tmp_path, machine, monkeypatch):
    machines.use(monkeypatch, machine)
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def workspace(folder, server, *others):
    key = server.hosts[-1]
    hosts = [host for each in (server, *others) for host in each.hosts]
    return Workspace(folder, egress=hosts, credentials={key: {"Authorization": f"Bearer {SECRET}"}})


def count_beats(monkeypatch):
    """Released each time that the proxy tells a client to keep waiting."""
    beats, keep_waiting = threading.Semaphore(0), ProxyConnection._keep_waiting
    monkeypatch.setattr(
        ProxyConnection, "_keep_waiting", lambda self: (keep_waiting(self), beats.release())
    )
    return beats


def memory_of(pid):
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", 0) as memory:
        spans = [span.split("-") for span, mode, *_ in map(str.split, maps) if mode[:2] == "rw"]
        edges = [(int(start, 16), int(end, 16)) for start, end in spans]
        return b"".join(os.pread(memory.fileno(), end - start, start) for start, end in edges)


def value(session, code):
    result = session.run(code)
    assert result.status == "ok", result.error
    return result.value


def test_common_clients_reach_a_listed_host_with_its_credential(folder, serve):
    plain, secure = serve(), serve(tls=True)
    credentials = {"127.0.0.1": {"X-Key": SECRET}, "api.test": {"X-Key": SECRET}}
    clients = [
        "urlopen(url).read().decode()",
        "requests.get(url, headers={'x-key': 'mine', 'Host': 'other.test'}).text",
        "httpx.get(url).text",
        "(await httpx.AsyncClient().get(url)).text",
    ]
    if shutil.which("curl", path="/usr/bin:/bin"):
        clients.append("subprocess.check_output(['curl', '-sS', url], text=True)")
    given = Workspace(folder, egress=plain.hosts + secure.hosts, credentials=credentials)
    with Session(workspace=given) as session:
        value(session, OPEN + "import requests, httpx, subprocess")
        for server in (plain, secure):
            result = session.run(f"url = '{server.url}/a?b=1'\n[{', '.join(clients)}]")
            assert result.value == ["hello"] * len(clients), result.error
            assert [(c.tool, c.arguments["url"]) for c in result.calls] == [
                ("http_get", f"{server.url}/a?b=1")
            ] * len(clients)
            for _, _, headers, _ in server.seen:
                assert headers.get_all("X-Key") == [SECRET]
                assert headers.get_all("Host") == [server.hosts[-1]]


def test_refusals_name_the_rule(folder, serve):
    listed, unlisted = serve(), serve()
    attempts = [
        f"urlopen('{unlisted.url}')",
        f"urlopen('https://{unlisted.host}')",
        f"urlopen('{unlisted.url}', b'a write is not even put to a person')",
        f"urlopen('{listed.url}/redirect?to={unlisted.url}')",
        f"socket.create_connection({listed.server_address})",
        "socket.socket(type=socket.SOCK_DGRAM)",
        "socket.socket(type=socket.SOCK_RAW)",
        "socket.getaddrinfo('api.test', 80)",
    ]
    with Session(workspace=workspace(folder, listed)) as session:
        value(session, OPEN + "import socket")
        for attempt in attempts:
            caught = f"try: {attempt}\nexcept OSError as error: said = str(error)\nelse: said = ''"
            assert RULE in value(session, caught + "\nsaid"), attempt
        assert [call.status for call in session.run(attempts[0]).calls] == ["denied"]
    assert not unlisted.seen


def test_the_kernel_refuses_a_child_that_goes_round_the_proxy(folder, serve):
    server = serve()
    child = f"""
import socket
for attempt in (
    lambda: socket.create_connection({server.server_address}),
    lambda: socket.socket(type=socket.SOCK_DGRAM),
    lambda: socket.socket(socket.AF_UNIX),
    lambda: socket.socket().listen(),
    lambda: (pair := socket.socketpair())[1].close() or pair[0].connect('ours.sock'),
):
    try: attempt()
    except OSError: print('refused')
"""
    code = f"import subprocess, sys\nsubprocess.check_output([sys.executable, '-c', {child!r}])"
    with socket.socket(socket.AF_UNIX) as ours, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        ours.bind("ours.sock")
        ours.listen()
        with Session(workspace=workspace(folder, server)) as session:
            assert value(session, code).split() == [b"refused"] * 5


def test_a_redirect_gets_only_the_next_hosts_credentials(folder, serve):
    first, second = serve(), serve()
    with Session(workspace=workspace(folder, first, second)) as session:
        result = session.run(OPEN + f"urlopen('{first.url}/redirect?to={second.url}/x').read()")
    assert (result.value, len(result.calls)) == (b"hello", 2)
    assert SECRET in first.seen[0][2]["Authorization"]
    assert "Authorization" not in second.seen[0][2]


def test_an_echoed_credential_reaches_neither_the_code_nor_the_journal(
    folder, serve, journal_path, machine
):
    server = serve(tls=True)
    with Session(workspace=workspace(folder, server)) as session:
        echo = OPEN + f"r = urlopen('{server.url}/echo')\n"
        echo += "json.load(r)['Authorization'], r.headers['X-Echo']"
        assert value(session, echo) == ("[redacted]", "[redacted]")
        search = f"""
import os, re
pattern = {SECRET.replace("+", "[+]").encode()!r}
places = [str(os.environ).encode(), open(os.environ['SSL_CERT_FILE'], 'rb').read()]
with open('/proc/self/mem', 'rb', 0) as memory:
    for span, mode, *_ in map(str.split, open('/proc/self/maps').readlines()):
        start, end = (int(edge, 16) for edge in span.split('-'))
        if mode.startswith('rw'):
            places.append(os.pread(memory.fileno(), end - start, start))
found = lambda pattern: any(re.search(pattern, place) for place in places)
found(pattern), found(b'redac[t]ed'), found(b'BEGIN PRIVATE[ ]KEY-----\\nM')
"""
        if machine.best_tier == "namespaced":
            assert value(session, search) == (False, True, False)
        else:  # /proc is closed to code, so its memory is searched from here
            memory = memory_of(value(session, "import os; os.getpid()"))
            found = [text in memory for text in (SECRET.encode(), b"[redacted]")]
            assert found == [False, True]
            certificate = value(session, "open(os.environ['SSL_CERT_FILE']).read()")
            assert "PRIVATE" not in certificate
    assert SECRET in server.seen[0][2]["Authorization"]
    assert all(
        SECRET.encode() not in file.read_bytes()
        for file in journal_path.parent.iterdir()
        if file.is_file()
    )


def test_a_write_pauses_and_a_replay_sends_nothing_again(folder, serve):
    server = serve()
    code = OPEN + f"import uuid\nurlopen('{server.url}/read').read()\n"
    code += (
        f"final_answer(urlopen('{server.url}/write', uuid.uuid4().hex.encode()).read().decode())"
    )

    def agent():
        model = ScriptedModel([f"```python\n{code}\n```"])
        return Agent(model, mode="code", text_actions=True, workspace=workspace(folder, server))

    with agent() as first:
        run = first.run("Send it.")
    (call,) = run.pending
    assert (call.tool, call.arguments["method"], len(server.seen)) == ("http_send", "POST", 1)
    with agent() as second:
        run = second.resume(run.id, approve=[call.id])
    assert (run.status, run.answer) == ("done", "hello"), run.error
    sent = call.arguments["body"].encode()
    assert [(path, body) for _, path, _, body in server.seen] == [("/read", b""), ("/write", sent)]


def test_a_binary_body_arrives_whole_and_a_disguised_write_asks(folder, serve):
    server, asked = serve(), []
    given = workspace(folder, server)
    with Session(workspace=given, approver=lambda call: not asked.append(call.tool)) as session:
        value(session, OPEN + f"urlopen('{server.url}', iter([bytes(range(256))] * 2)).read()")
        value(session, f"urlopen(Request('{server.url}', b'x', method='GET')).read()")
        value(session, f"urlopen(Request('{server.url}', None, {{'X-HTTP-Method': 'PUT'}})).read()")
    assert asked == ["http_send"] * 3
    assert server.seen[0][3] == bytes(range(256)) * 2


def test_policy_sees_one_spelling_of_a_url(folder, serve):
    server = serve()
    policy = Policy(
        ask=["http_get"],
        rules=[lambda call: "deny" if call.arguments["url"] == f"{server.url}/admin" else None],
    )
    with Session(workspace=workspace(folder, server), policy=policy) as session:
        assert "denied by rule" in session.run(OPEN + f"urlopen('{server.url}/x/../%61dmin')").error
        (call,) = session.run(
            f"urlopen(Request('{server.url}', method='HEAD')).headers['Content-Length']"
        ).pending
        assert not server.seen
        assert session.resume(approve=[call.id]).value == "5"


def test_waiting_counts_against_neither_the_action_nor_the_client(folder, serve, monkeypatch):
    server, beats = serve(), count_beats(monkeypatch)

    def approver(call):
        return all(beats.acquire(timeout=30) for _ in range(5))  # longer than either limit

    given = workspace(folder, server)
    with Session(workspace=given, approver=approver, limits=Limits(seconds=2)) as session:
        assert value(session, OPEN + f"urlopen('{server.url}', b'x', timeout=2).read()") == b"hello"


def test_an_action_ends_only_when_its_requests_have(folder, serve, monkeypatch):
    server = serve()
    code = f"""
import socket
proxy = socket.create_connection(('127.0.0.1', 3128))
proxy.sendall(b'POST {server.url}/ HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n')
proxy.recv(12)
"""
    beats = count_beats(monkeypatch)  # the code ends at the first

    def approver(call):
        return all(beats.acquire(timeout=30) for _ in range(2))

    with Session(workspace=workspace(folder, server), approver=approver) as session:
        result = session.run(code)
    assert (result.value, [call.status for call in result.calls]) == (b"HTTP/1.1 100", ["ok"])


def test_egress_outlives_a_rollback(folder, serve):
    server = serve()
    with Session(workspace=workspace(folder, server)) as session:
        value(session, OPEN + "kept = 1")
        assert session.run(f"urlopen('{server.url}', b'x')").status == "paused"
        session.cancel()
        assert session.run("import os; os.abort()").status == "crashed"
        assert value(session, f"kept, urlopen('{server.url}').read()") == (1, b"hello")
    assert [method for method, *_ in server.seen] == ["GET"]


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "10.1.2.3", "169.254.7.7", "100.64.0.9", "::1", "::ffff:10.1.2.3", "fd12::1"],
)
def test_a_private_address_is_refused_before_any_connection(network, address):
    names, connected = network
    names["api.test"] = address
    with pytest.raises(Refused, match="private address"):
        upstream.Upstream(Rules(["api.test"])).request("GET", "https://api.test/", {}, b"")
    assert not connected


def test_credentials_go_in_clear_only_where_that_is_listed():
    url, remote = parse_url("http://api.test/"), [ipaddress.ip_address("192.0.2.1")]
    credentials = {"api.test": {"X-Key": SECRET}}
    with pytest.raises(Refused, match="in clear"):
        Rules(["api.test"], credentials).credentials_for(url, remote)
    assert Rules(["http://api.test"], credentials).credentials_for(url, remote) == {"x-key": SECRET}


def test_an_untrusted_certificate_and_a_huge_response_fail(serve, monkeypatch):
    secure, plain = serve(tls=True, trusted=False), serve()
    host = upstream.Upstream(Rules(secure.hosts + plain.hosts))
    with pytest.raises(upstream.Failed, match="not trusted"):
        host.request("GET", secure.url, {}, b"")
    assert not secure.seen
    monkeypatch.setattr(upstream, "MAX_RESPONSE", 2**19)
    with pytest.raises(upstream.Failed, match="larger than"):
        host.request("GET", f"{plain.url}/bomb", {}, b"")


@pytest.mark.parametrize(
    "url",
    [
        *("http://api.test@other.test/", "http://u@api.test/", "http://api.test.other.test/"),
        *("http://api.test:81/", "http://api.test:443/", "http://api.test\\@other.test/"),
        *("ftp://api.test/", "api.test/", "http://api.test/a\r\nb", "http://0x7f.1/"),
    ],
)
def test_other_urls_are_refused(url):
    with pytest.raises(Refused, match=RULE):
        Rules(["api.test", "127.0.0.1"]).check(url)


def test_case_dots_and_default_ports_make_no_difference():
    assert str(Rules(["Api.Test."]).check("HTTPS://API.test.:443?q#f")) == "https://api.test/?q"


@given(st.lists(st.sampled_from(["/", ".", "..", "%2e", "%", "2", "e", "%2F", "?", "a"])))
def test_a_checked_url_is_the_one_that_is_sent(pieces):
    url = parse_url("http://api.test/" + "".join(pieces))
    assert parse_url(str(url)) == url


@given(st.binary(max_size=5))
def test_redaction_finds_encoded_secrets(before):
    clean = Redactor([f"Bearer {SECRET}"]).clean
    assert b"[redacted]" in clean(base64.b64encode(before + SECRET.encode()))
    for form in (SECRET.replace("/", "\\/"), SECRET.replace("/", "%2F").replace("+", "\\u002b")):
        assert clean(before + form.encode()) == before + b"[redacted]"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"egress": ["*.test"]}, "no wildcard"),
        ({"egress": [f"user:{SECRET}@api.test"]}, "user name"),
        ({"egress": ["api.test:0"]}, "Give a host"),
        ({"credentials": {"api.test": {"A": SECRET}}}, "add it to `egress`"),
        ({"egress": ["api.test"], "credentials": {"api.test": SECRET}}, "header: value"),
        ({"egress": ["api.test"], "credentials": {"api.test": {"A": SECRET + "\n"}}}, "line break"),
        ({"egress": ["api.test"], "credentials": {"api.test": {"Host": SECRET}}}, "cannot set"),
    ],
)
def test_bad_options_are_explained_without_the_secret(tmp_path, options, words):
    with pytest.raises(UsageError, match=words) as caught:
        Workspace(tmp_path, **options)
    assert SECRET not in str(caught.value)


def test_monty_refuses(folder):
    with pytest.raises(UsageError, match=r"egress|workspace"):
        Session(workspace=Workspace(folder, egress=["api.test"]), backend="monty")


def test_a_tool_cannot_take_a_builtins_name(folder):
    with pytest.raises(UsageError, match="Rename"):
        Session([tool(lambda: 1, name="http_get")], workspace=Workspace(folder, egress=["a.test"]))


def test_the_prompt_lists_the_hosts(folder):
    model = ScriptedModel([lambda request: request.instructions])
    with Agent(model, mode="code", workspace=Workspace(folder, egress=["api.test"])) as agent:
        instructions = agent.run("Go.").answer
    assert "api.test" in instructions
    assert "no network" not in instructions
