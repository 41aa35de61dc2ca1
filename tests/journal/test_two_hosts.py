"""Two hosts and PostgreSQL, each in a network namespace of this test's own."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.resume.kit import lines
from tests.support.postgres import PASSWORD, Server
from tests.support.processes import eventually

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(400),
    pytest.mark.skipif(os.geteuid() != 0, reason="only root makes network namespaces"),
]

QUICKLY = "?keepalives_idle=1&keepalives_interval=1&keepalives_count=3&tcp_user_timeout=4000"
TOOLS = """
import os, time
from enactor import tool

@tool(effect="write")
def pay(number: int) -> int:
    with open("effects", "a") as file:
        file.write(f"{number}\\n")
    while os.environ.get("HOLD") == str(number) and not os.path.exists("go"):
        time.sleep(0.01)
    return number
"""
CODE = """
paid = []
for n in range(4):
    try:
        paid.append(pay(n))
    except ToolError:
        pass
paid
"""


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


class Network:
    def __init__(self, cleanup):
        self.names = {name: f"enactor-{os.urandom(4).hex()}-{name}" for name in ("db", "a", "b")}
        for name in self.names.values():
            ip(f"netns add {name}")
            cleanup.callback(ip, f"netns delete {name}")
            ip(f"-n {name} link set lo up")
        ip(f"-n {(db := self.names['db'])} link add switch type bridge")
        ip(f"-n {db} address add 10.77.0.1/24 dev switch")
        ip(f"-n {db} link set switch up")
        for number, host in enumerate("ab", 2):
            own = self.names[host]
            ip(f"-n {db} link add to-{host} type veth peer name wire netns {own}")
            ip(f"-n {own} address add 10.77.0.{number}/24 dev wire")
            ip(f"-n {own} link set wire up")
            self.connect(host)
        self.server = Server(host="10.77.0.1", inside=self.inside("db"))
        cleanup.callback(self.server.close)

    def inside(self, host):
        return ["nsenter", f"--net=/run/netns/{self.names[host]}"]

    def connect(self, host):
        ip(f"-n {self.names['db']} link set to-{host} master switch up")

    def cut(self, host):
        """Neither end is told: packets just go nowhere."""
        ip(f"-n {self.names['db']} link set to-{host} nomaster")


class Hosts:
    def __init__(self, network, cleanup):
        self.network, self.url, self._cleanup = network, network.server.new_url(), cleanup

    def start(self, host, *arguments, **variables):
        process = subprocess.Popen(
            [*self.network.inside(host), sys.executable, "-m", "enactor", *arguments, "--json"],
            env=os.environ | {"ENACTOR_JOURNAL": self.url + QUICKLY} | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def end(self, process):
        out, err = process.communicate()
        assert PASSWORD not in out + err
        assert "Traceback" not in err
        return json.loads(out)

    def run(self, host, *arguments):
        return self.end(self.start(host, *arguments))

    def rows(self, sql):
        return self.network.server.rows(self.url, sql)

    def in_mid_write(self):
        """Host A, inside its second payment; and its run."""
        Path("enactor.toml").write_text('[policy]\nallow = ["pay"]')
        process = self.start("a", "exec", "action.py", "--tools", "bank.py", HOLD="1")
        assert eventually(lambda: lines() == ["0", "1"], seconds=120)
        return process, self.rows("SELECT id FROM enactor.runs")[0][0].decode()

    def finish_on_b(self, run):
        leases = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"
        assert eventually(lambda: not self.rows(leases), seconds=120)
        (call,) = self.run("b", "resume", run)["pending"]
        assert (call["arguments"], call["status"]) == ({"number": 1}, "unknown")
        assert self.run("b", "resume", run, "--deny", call["id"])["value"] == [0, 2, 3]
        assert lines() == list("0123")


@pytest.fixture(scope="module")
def network():
    with contextlib.ExitStack() as cleanup:
        yield Network(cleanup)


@pytest.fixture
def hosts(network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bank.py").write_text(TOOLS)
    Path("action.py").write_text(CODE)
    network.connect("a")
    with contextlib.ExitStack() as cleanup:
        yield Hosts(network, cleanup)


def test_a_run_paused_on_one_host_finishes_on_the_other(hosts):
    paused = hosts.run("a", "exec", "action.py", "--tools", "bank.py")
    done = hosts.run("b", "resume", paused["id"], "--approve", paused["plan"]["id"])
    assert (done["value"], lines()) == ([0, 1, 2, 3], list("0123"))


def test_a_killed_host_repeats_no_write(hosts):
    process, run = hosts.in_mid_write()
    assert "another process" in hosts.run("b", "resume", run)["error"]
    process.kill()
    hosts.finish_on_b(run)


def test_a_host_goes_on_through_a_crash_of_the_database(hosts):
    process, _ = hosts.in_mid_write()
    hosts.network.server.restart()
    Path("go").touch()
    assert (hosts.end(process)["value"], lines()) == ([0, 1, 2, 3], list("0123"))
    assert hosts.rows("SELECT status FROM enactor.calls") == [(b"ok",)] * 4


def test_a_host_that_was_cut_off_writes_nothing_when_it_is_back(hosts):
    process, run = hosts.in_mid_write()
    hosts.network.cut("a")
    hosts.finish_on_b(run)
    tables = [f"SELECT * FROM enactor.{name} ORDER BY 1, 2, 3" for name in ("runs", "calls")]
    before = [*map(hosts.rows, tables)]
    hosts.network.connect("a")
    Path("go").touch()
    assert hosts.end(process)["status"] != "ok"
    assert ([*map(hosts.rows, tables)], lines()) == (before, list("0123"))


def test_a_host_that_stays_cut_off_gives_up(hosts):
    process, run = hosts.in_mid_write()
    hosts.network.cut("a")
    Path("go").touch()
    assert "Cannot connect to the journal" in hosts.end(process)["error"]
    assert lines() == ["0", "1"]
    hosts.finish_on_b(run)
