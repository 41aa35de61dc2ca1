"""The Ray backend on a real cluster. The contract's classes run here again, on it."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import textwrap
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import psutil
import pytest

from enactor import Agent, SandboxError, Session, tool
from enactor.journal import RunRecord, open_journal
from enactor.models import Reply, ScriptedModel, ToolCall
from enactor.sandbox._native.fork_server import BOOT
from tests.sandbox import test_contract as contract
from tests.sandbox.test_contract import PATIENCE, value_of
from tests.support import machines
from tests.support.internals import confinement_of, sandbox_of
from tests.support.processes import eventually, is_gone, processes_of
from tests.support.providers import Call, FakeProvider
from tests.support.ray_cluster import LOOPBACK, Cluster
from tests.tables import kit as tables

pytestmark = pytest.mark.slow

start, session = contract.start, contract.session
TestActions, TestTools = contract.TestActions, contract.TestTools
TestLimits, TestIsolation = contract.TestLimits, contract.TestIsolation


@pytest.fixture(scope="module")
def running_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    running_cluster.refill()
    return running_cluster


@pytest.fixture
def backend(cluster):
    return "ray"


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(name: str) -> int:
        paid.append(name)
        return len(name)

    return pay


def node_of(session):
    return confinement_of(session)["node"]


def recorded_sandboxes(path):
    journal = open_journal(path)
    try:
        runs = [run for run in journal.find(RunRecord) if run.sandbox]
        return {run.id: json.loads(run.sandbox) for run in runs}
    finally:
        journal.release()


def kill_hosts(cluster):
    """The actors alone, which is a loss that costs no new node."""
    for node in cluster.nodes.values():
        for process in node.processes():
            with contextlib.suppress(psutil.Error):
                if "EnactorHost" in " ".join(process.cmdline()):
                    process.kill()


def drive(program, **options):
    command = [sys.executable, "-c", textwrap.dedent(program)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def on_changed_nodes(folder, program):
    """What another driver prints, whose workers import from `folder` first."""
    driver = drive(
        "import ray, enactor\n"
        f"changed = {{'env_vars': {{'PYTHONPATH': {str(folder)!r}}}}}\n"
        "ray.init('auto', runtime_env=changed, log_to_driver=False)\n"
        "try:\n    session = enactor.Session(backend='ray')\n"
        "except enactor.SandboxError as error:\n    print(error)\n"
        f"else:\n{textwrap.indent(program, '    ')}"
    )
    printed = driver.communicate()[0]
    assert driver.returncode == 0
    return printed


def imitate(folder, changes):
    """Have the workers that import from `folder` see another machine."""
    boot = folder / "changed_boot.py"
    boot.write_text(machines._BOOT.format(boot=BOOT, changes=textwrap.dedent(changes)))
    (folder / "sitecustomize.py").write_text(
        "from enactor.sandbox._native.fork_server import ForkServer\n"
        f"ForkServer.__init__.__defaults__ = ({str(boot)!r}, None)"
    )


def listeners(cluster):
    found = set()
    for node in (cluster.head, *cluster.nodes.values()):
        for process in node.processes():
            with contextlib.suppress(psutil.Error):
                found |= {c.laddr for c in process.net_connections("tcp") if c.status == "LISTEN"}
    return found


def test_closing_ends_the_processes_on_the_node(cluster):
    with Session(backend="ray") as session:
        processes = processes_of(session)
    assert eventually(lambda: all(map(is_gone, processes)))


def test_large_values_and_pictures_cross(start):
    session = start([contract.echo])
    assert value_of(session, "echo(bytes(5_000_000))") == bytes(5_000_000)
    assert value_of(session, "echo('\\ud800')") == "\ud800"
    shown = session.run("from PIL import Image\nshow(Image.new('RGB', (4, 4)))")
    assert (shown.status, len(shown.artifacts)) == ("ok", 1)


def test_a_driver_outlasts_ctrl_c_and_a_restart_of_its_ray(cluster):
    program = """
        import os, signal, ray
        from enactor import Session
        def interrupt() -> None: os.kill(os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = Session([interrupt], backend="ray")
        session.run("kept = 1")
        try:
            session.run("kept = 2\\ninterrupt()\\nwhile True: pass")
        except KeyboardInterrupt:
            print(session.run("kept").value)
        ray.shutdown()
        print(session.run("kept").value, signal.getsignal(signal.SIGTERM).name)
    """
    driver = drive(program)
    assert (driver.communicate()[0], driver.returncode) == ("1\n1 SIG_DFL\n", 0)


class TestPlacement:
    def test_sessions_spread_over_nodes_and_the_journal_says_where(
        self, cluster, start, journal_path
    ):
        sessions = [start() for _ in range(4)]
        for each in sessions:
            assert (value_of(each, "1"), each.backend) == (1, "ray")
        recorded = recorded_sandboxes(journal_path).values()
        assert Counter(config["node"] for config in recorded) == dict.fromkeys(cluster.nodes, 2)
        native = confinement_of(start(backend="native"))
        assert {config["tier"] for config in recorded} == {native["tier"]}

    def test_sessions_on_a_node_share_one_worker(self, cluster, start):
        workers = {processes_of(start())[0].parent().ppid() for _ in range(6)}
        assert len(workers) == len(cluster.nodes)

    def test_an_eval_uses_both_nodes(self, cluster, tmp_path, monkeypatch, journal_path):
        rows = [{"id": f"t{n}", "task": "What is 6 times 7?", "expect": 42} for n in range(4)]
        (tmp_path / "suite.json").write_text(json.dumps(rows))
        turns = [Call("run_python", {"code": "final_answer(6 * 7)"})] * len(rows)
        with FakeProvider("anthropic", turns) as fake:
            fake.install(monkeypatch)
            command = [sys.executable, "-m", "enactor", "eval", "suite.json", "--json"]
            command += ["--model", fake.model, "--base-url", fake.base_url, "--modes", "code"]
            command += ["--backend", "ray", "--concurrency", "4", "--journal", journal_path]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        stored = (tmp_path / json.loads(done.stdout)["result"]).read_text().splitlines()
        assert sum(json.dumps(json.loads(line)).count('"passed": true') for line in stored) == 4
        nodes = {config["node"] for config in recorded_sandboxes(journal_path).values()}
        assert nodes == set(cluster.nodes)

    def test_a_driver_that_is_killed_leaves_no_sandbox(self, cluster):
        def hosted():
            return {each for node in cluster.nodes.values() for each in node.processes()}

        before = hosted()
        program = """
            from enactor import Session
            def report() -> None: print("running", flush=True)
            idle, busy = (Session([report], backend="ray") for _ in range(2))
            busy.run("import os\\nos.fork() and report()\\nwhile True: pass")
        """
        with drive(program) as driver:
            assert driver.stdout.readline() == "running\n"
            theirs = [p for p in hosted() - before if "boot.py" in " ".join(p.cmdline())]
            driver.kill()
        assert len(theirs) >= 4
        assert eventually(lambda: all(map(is_gone, theirs)), PATIENCE)


class TestRayIsOutOfReach:
    PROBE = textwrap.dedent("""
        import os, socket
        def works(attempt, *arguments):
            try:
                attempt(*arguments)
            except OSError:
                return False
            return True
        def knock(path): socket.socket(socket.AF_UNIX).connect(path)
        reached = [port for port in ports if works(socket.create_connection, (loopback, port), 2)]
        reached += [path for path in sockets if works(knock, path)]
        reached += [path for path in files if works(open, path)]
        reached += [name for name in os.environ if "RAY" in name]
        reached += [os.readlink(f"/proc/self/fd/{fd}") for fd in range(256)
                    if works(os.readlink, f"/proc/self/fd/{fd}")
                    and "plasma" in os.readlink(f"/proc/self/fd/{fd}")]
        reached
    """)

    @pytest.fixture
    def probe(self, cluster):
        nodes = [cluster.head, *cluster.nodes.values()]
        raylets = [p for node in nodes for p in node.processes() if p.name() == "raylet"]
        # The object store is a deleted file, which only its holders' descriptors lead to.
        stores = [
            path
            for raylet in raylets
            for fd in os.listdir(f"/proc/{raylet.pid}/fd")
            if "/plasma" in os.path.realpath(path := f"/proc/{raylet.pid}/fd/{fd}")
        ]
        assert stores
        targets = {
            "loopback": LOOPBACK,
            "ports": sorted({port for _, port in listeners(cluster)}),
            "sockets": [path for node in nodes for path in node.sockets],
            "files": [str(cluster.token), *stores, *(f"/proc/{p.pid}/environ" for p in raylets)],
        }
        socket.create_connection((LOOPBACK, int(cluster.head.address.split(":")[1]))).close()
        assert all(map(os.path.exists, targets["sockets"] + targets["files"]))
        return "".join(f"{name} = {value!r}\n" for name, value in targets.items()) + self.PROBE

    def test_the_cluster_listens_on_loopback_only(self, cluster, session):
        assert {host.removeprefix("::ffff:") for host, _ in listeners(cluster)} == {LOOPBACK}

    def test_at_the_best_tier(self, session, probe):
        assert value_of(session, probe) == []

    def test_at_the_landlock_tier(self, probe, tmp_path):
        imitate(tmp_path, machines.MACHINES["docker"])
        tier = "session._live.sandbox['tier']"
        printed = on_changed_nodes(tmp_path, f"print({tier}, session.run({probe!r}).value)")
        assert printed == "landlock []\n"

    def test_a_pickle_stays_bytes(self, session, tmp_path):
        mark = tmp_path / "unpickled"
        payload = f"cos\nmkdir\n(V{mark}\ntR.".encode()
        code = "class Bait:\n    def __reduce__(self): return exec, ('1/0',)\n"
        code += f"    def __repr__(self): return 'bait'\n[echo({payload!r}), Bait()]"
        assert value_of(session, code) == [payload, "bait"]
        assert not mark.exists()


class TestUnfitNodes:
    def test_one_that_cannot_confine(self, cluster, tmp_path):
        imitate(tmp_path, machines.NO_SECCOMP)
        printed = on_changed_nodes(tmp_path, "pass")
        assert all(word in printed for word in ("On the Ray node", "Cannot confine", "seccomp"))

    def test_one_with_another_version(self, cluster, tmp_path):
        (record := tmp_path / "enactor-0.0.1.dist-info").mkdir()
        (record / "METADATA").write_text("Name: enactor\nVersion: 0.0.1\n")
        remedy = f"it has Enactor 0.0.1. Install Enactor {metadata.version('enactor')}"
        assert remedy in on_changed_nodes(tmp_path, "pass")

    def test_one_without_enactor(self, cluster, tmp_path):
        (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['enactor'] = None")
        assert "it cannot import Enactor" in on_changed_nodes(tmp_path, "pass")


class TestLosses:
    def test_killing_a_node_loses_nothing_and_repeats_no_write(
        self, cluster, start, pay, paid, journal_path
    ):
        """One kill meets a session in each state."""
        arrived, killed = threading.Barrier(3), threading.Event()

        def slow_pay(name: str) -> int:
            arrived.wait(PATIENCE)
            assert eventually(lambda: link.ended_at)  # so the call outlasts its sandbox
            return pay(name)

        def arrive() -> None:
            arrived.wait(PATIENCE)

        def was_killed() -> bool:
            return killed.is_set()

        tools = [pay, slow_pay, arrive, was_killed, tool(pay, name="ask_to_pay", effect="write")]
        sessions = [start(tools) for _ in range(8)]
        doomed = node_of(sessions[0])
        idle, paused, running, waiting = (s for s in sessions if node_of(s) == doomed)
        link = sandbox_of(idle)._link
        prelude = "import random\nx = random.random(), pay({!r})\nopen('f', 'w').write('kept')\nx"
        before = [value_of(s, prelude.format(s.id)) for s in sessions]
        pending = paused.run("pay('a') + ask_to_pay('bb')").pending
        spin = "n = pay('c')\narrive()\nwhile not was_killed(): sum(range(10**6))\nn + pay('dd')"
        with ThreadPoolExecutor() as pool:
            results = [
                pool.submit(running.run, spin),
                pool.submit(waiting.run, "pay('e') + slow_pay('ff')"),
            ]
            arrived.wait(PATIENCE)
            cluster.kill(doomed)
            killed.set()
        results = [*(each.result() for each in results), paused.resume(approve=pending)]
        assert [(result.status, result.value) for result in results] == [("ok", 3)] * 3
        after = [value_of(s, "x, open('f').read()") for s in sessions]
        assert after == [(x, "kept") for x in before]
        assert sorted(paid) == sorted(["a", "bb", "c", "dd", "e", "ff", *(s.id for s in sessions)])
        for each in sessions:
            each.close()
        assert {c["node"] for c in recorded_sandboxes(journal_path).values()} == set(cluster.nodes)

    def test_an_agent_sees_nothing_of_it(self, cluster, pay, paid):
        def strike() -> None:
            kill_hosts(cluster)

        sources = ["x = pay('a')", "y = pay('bb')\nstrike()", "final_answer(x + y)"]
        model = ScriptedModel([Reply(calls=[ToolCall.of("run_python", code=s)]) for s in sources])
        with Agent(model, [pay, strike], mode="code", backend="ray", journal=":memory:") as agent:
            run = agent.run("Go.")
        assert (run.status, run.answer, paid) == ("done", 3, ["a", "bb"])
        assert "Lost the Ray node" in run.warnings[0]

    def test_an_action_that_keeps_losing_its_host_is_given_up(self, cluster, start, pay, paid):
        def strike() -> None:
            kill_hosts(cluster)

        session = start([pay, strike])
        session.run("kept = 1")
        result = session.run("kept = 2\npay('a')\nwhile True: strike()")
        assert (result.status, "lost 4 times" in result.error) == ("crashed", True)
        assert (value_of(session, "kept"), paid) == (1, ["a"])

    def test_cancelling_does_not_wait_for_a_lost_sandboxs_tool(self, cluster, start):
        release = threading.Event()

        def stall() -> None:
            kill_hosts(cluster)
            session.cancel()
            release.wait(PATIENCE)

        session = start([stall])
        session.run("kept = 1")
        result = session.run("kept = 2\nstall()")
        release.set()
        assert (result.status, [call.status for call in result.calls]) == ("cancelled", ["unknown"])
        assert value_of(session, "kept") == 1

    def test_with_no_node_left_the_action_waits_for_one(self, cluster, start, pay, paid):
        def strike() -> None:
            for node in list(cluster.nodes):
                cluster.kill(node)

        session = start([pay, strike])
        session.run("x = pay('a')")
        with pytest.raises(SandboxError, match="no live node"):
            session.run("y = pay('bb')\nstrike()\nx + y")
        cluster.refill()
        assert (session.resume().value, paid) == (3, ["a", "bb"])


def test_a_table_crosses_as_itself(backend):
    got, table = [], tables.arrow_table()
    tools = [tables.giving(table), tables.taking(type(table), got)]
    with Session(tools, backend=backend) as session:
        result = session.run("save(load())\nv", variables={"v": table})
    tables.assert_same(got[0], table)
    tables.assert_same(result.value, table)


def test_a_skills_script_runs_on_a_node(backend, tmp_path):
    (skill := tmp_path / "add").mkdir()
    (skill / "SKILL.md").write_text("---\nname: add\ndescription: Adds.\n---\nRun add.py.")
    (skill / "add.py").write_text("print(1 + 2)")
    with Session(skills=tmp_path, backend=backend) as session:
        assert value_of(session, "run_skill('add', 'python add.py')['stdout']") == "3\n"
