"""Egress in the `landlock` tier, which shares the host's network. All listeners are our own."""

import contextlib
import os
import select
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from enactor import Limits, SandboxError, Session, Workspace
from tests.support.machines import MACHINES, fork_server, use
from tests.support.processes import eventually
from tests.support.workspaces import value

ONE_MACHINE = pytest.mark.parametrize("server", ["docker"], indirect=True)
SETUP = "import asyncio, os, socket, subprocess, sys\nfrom urllib.request import urlopen\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers["X-Key"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, *args):
        pass


class Site(ThreadingHTTPServer):
    request_queue_size = 128


@pytest.fixture
def site():
    with Site(("127.0.0.1", 0), Handler) as site:
        site.seen, site.host = [], f"127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture(scope="module", params=["docker", "ubuntu-24.04", "linux-5.13"])
def server(request, tmp_path_factory):
    with fork_server(tmp_path_factory.mktemp("boot"), MACHINES[request.param]) as server:
        yield server


@pytest.fixture
def start(server, site, tmp_path, monkeypatch):
    use(monkeypatch, server)
    with contextlib.ExitStack() as stack:

        def start(key="the-key", owner=None):
            (folder := tmp_path / key).mkdir()
            if owner:
                os.chown(folder, owner, owner)
            given = Workspace(folder, egress=[site.host], credentials={site.host: {"X-Key": key}})
            session = stack.enter_context(Session(workspace=given, limits=Limits(seconds=120)))
            value(session, f"{SETUP}url = 'http://{site.host}'")
            assert server.best_tier == "landlock"
            return session

        yield start


def in_child(session, program):
    """There, only the kernel and the supervisor refuse."""
    program = f"import ctypes, socket\nPROXY = ('127.0.0.1', 3128)\n{program}"
    return value(
        session, f"subprocess.check_output([sys.executable, '-Sc', {program!r}], text=True)"
    )


def test_no_socket_reaches_anything_but_the_proxy(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session, abstract = start(), f"\0enactor-test-{os.urandom(8).hex()}"
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX) as named,
        socket.socket(socket.AF_UNIX) as unnamed,
    ):
        udp.bind(("127.0.0.1", 0))
        for end, address in ((named, "ours.sock"), (unnamed, abstract)):
            end.bind(address)
            end.listen()
        program = f"""
tcp, udp = {tcp.getsockname()}, {udp.getsockname()}
def connected():
    end = socket.socket()
    end.connect(PROXY)
    return end
def again():
    end = connected()
    assert ctypes.CDLL(None).connect(end.fileno(), bytes(16), 16) == -1  # AF_UNSPEC disconnects
    end.connect(tcp)
def as_unix(address):
    socket.socket(socket.AF_UNIX, fileno=connected().detach()).connect(address)
for attempt in (
    lambda: socket.socket().connect(tcp),
    again,
    lambda: socket.socket().sendto(b'x', socket.MSG_FASTOPEN, tcp),
    lambda: connected().sendmsg([b'x'], [], socket.MSG_FASTOPEN, tcp),
    lambda: socket.socket().setsockopt(socket.IPPROTO_TCP, 30, 1),  # TCP_FASTOPEN_CONNECT
    lambda: socket.socket().bind(('127.0.0.1', 0)),
    lambda: socket.socket().listen(),
    lambda: socket.socket(proto=262).connect(tcp),  # MPTCP
    lambda: socket.socket(socket.AF_INET6),
    lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', udp),
    lambda: socket.socket(socket.AF_UNIX).connect('../ours.sock'),
    lambda: as_unix('../ours.sock'),
    lambda: as_unix({abstract!r}),
):
    try: attempt()
    except OSError: print('refused')
    else: print('allowed')
"""
        assert in_child(session, program).split() == ["refused"] * 13
        assert select.select([tcp, udp, named, unnamed], [], [], 0)[0] == []
    assert value(session, "urlopen(url + '/a').read()") == b"/a"


@ONE_MACHINE
def test_a_socket_looks_like_tcp_but_is_not_of_the_hosts_network(start):
    program = """
end = socket.create_connection(PROXY)
end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(end.getpeername() == PROXY, end.getsockname()[0], repr(socket.socketpair()[0].getsockname()))
print(end.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN) == socket.AF_UNIX, end.get_inheritable())
libc = ctypes.CDLL(None, use_errno=True)
for call in (libc.connect, libc.getsockname):
    print(call(end.fileno(), None, 16), ctypes.get_errno())
"""
    expected = ["True 127.0.0.1 ''", "True False", "-1 14", "-1 14"]
    assert in_child(start(), program).splitlines() == expected


@ONE_MACHINE
def test_the_proxy_has_no_address_and_each_session_has_its_own(start, site, server):
    def addresses():
        sandboxes = psutil.Process(server.process.popen.pid).children(recursive=True)
        found = set()
        for process in (psutil.Process(), *sandboxes):
            with contextlib.suppress(psutil.NoSuchProcess):
                ends = process.net_connections("all")
                found |= {
                    e.laddr for e in ends if e.status == "LISTEN" or e.family == socket.AF_UNIX
                }
        return found - {""}

    before = addresses()
    sessions = {key: start(key) for key in ("first-key", "second-key")}
    for key, session in sessions.items():
        value(session, f"urlopen(url + '/{key[0]}').read()")
    assert addresses() <= before
    assert site.seen == [("/f", "first-key"), ("/s", "second-key")]


@ONE_MACHINE
def test_more_requests_at_once_than_the_proxy_takes_all_wait_their_turn(start, site):
    code = """
idle = [socket.socket() for _ in range(40)]
ends = [await asyncio.open_connection('127.0.0.1', 3128) for _ in range(80)]
for number, (_, writer) in enumerate(ends):
    writer.write(f'GET {url}/{number} HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n'.encode())
[int((await reader.read()).rpartition(b'/')[2]) for reader, _ in ends]
"""
    assert value(start(), code) == list(range(80))


@ONE_MACHINE
def test_the_supervisor_keeps_nothing_of_sockets_that_were_closed(start):
    session = start()
    supervisor = psutil.Process(value(session, "os.getppid()"))
    before = supervisor.num_fds()
    value(session, "for _ in range(1500): socket.socket().close()")
    assert eventually(lambda: supervisor.num_fds() < before + 10)


@ONE_MACHINE
@pytest.mark.parametrize(
    "command",
    [["wget", "-qO-"], ["curl", "-sS", "--tcp-nodelay", "--keepalive-time", "5"]],
    ids=" ".join,
)
def test_the_systems_clients_work(start, command):
    if not shutil.which(command[0], path="/usr/bin:/bin"):
        pytest.skip(f"{command[0]} is not installed")
    assert value(start(), f"subprocess.check_output([*{command}, url + '/a'])") == b"/a"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
@ONE_MACHINE
def test_root_without_the_right_to_trace_serves_another_users_folder(start):
    code = "os.getuid(), urlopen(url + '/a').read(), open(os.environ['SSL_CERT_FILE']).read(10)"
    assert value(start(owner=4321), code) == (4321, b"/a", "-----BEGIN")


def test_the_certificate_cannot_be_changed_and_goes_with_the_session(start):
    session = start()
    path = value(session, "path = os.environ['SSL_CERT_FILE']\npath")
    for attempt in ("open(path, 'w')", "os.remove(path)", "os.rename(path, 'mine')"):
        assert "PermissionError" in session.run(attempt).error
    assert os.path.getsize(path)
    session.close()
    assert not os.path.exists(path)


@ONE_MACHINE
def test_egress_outlives_its_supervisor(start, site):
    session = start()
    supervisor, path = value(session, "os.getppid(), os.environ['SSL_CERT_FILE']")
    psutil.Process(supervisor).kill()
    assert eventually(lambda: not os.path.exists(path))
    assert value(session, f"{SETUP}os.getppid()") != supervisor
    assert value(session, f"urlopen('http://{site.host}/a').read()") == b"/a"


def test_a_machine_that_hides_a_childs_memory_refuses_with_the_remedy(tmp_path, monkeypatch):
    changes = """
        from _enactor_guest import caller
        def hidden(*arguments): raise caller.failure(errno.EACCES)
        caller.Caller.read = hidden
    """
    (folder := tmp_path / "work").mkdir()
    with fork_server(tmp_path, changes) as server:
        use(monkeypatch, server)
        with pytest.raises(SandboxError, match="ptrace_scope"):
            Session(workspace=Workspace(folder, egress=["api.test"]), backend="native:landlock")
