"""Each run pauses, is replayed by the command, and is resumed by an agent that never saw it."""

import json
import random
import threading
import time
from datetime import UTC, datetime

import pytest

from enactor import Agent, Limits, Session, tool
from enactor.guest.wire.tape import MAX_CLOCK_READINGS
from enactor.journal import open_journal
from enactor.models import ScriptedModel
from enactor.session import _replay
from tests.agent.kit import PATIENCE, as_turn, code, echo
from tests.support.command_line import dispatch


class World:
    def __init__(self, **options):
        self.options, self.written, self.reads = options, [], 0
        self.edition = "first"
        self._turns = [threading.Event() for _ in range(5)]

    def agent(self, *turns):
        @tool(effect="write")
        def write(text: str) -> None:
            self.written.append(text)

        @tool(effect="read")
        def read(n: int) -> int:
            self.reads += 1
            return n

        @tool(effect="read")
        def after(n: int) -> int:
            """Answers once `release(n)` was called."""
            assert self._turns[n].wait(PATIENCE)
            return n

        @tool(effect="read")
        def release(n: int) -> None:
            self._turns[n].set()

        def edition() -> None:
            pass

        edition.__doc__ = self.edition  # something that code can see, and that no tape holds
        model = ScriptedModel([as_turn(turn) for turn in turns])
        return Agent(model, [write, read, after, release, edition], **self.options)

    def start(self, *sources):
        with self.agent(*map(code, sources)) as agent:
            run = agent.run("Go.")
        assert run.status == "paused", run
        return run

    def approve(self, run):
        with self.agent(echo) as agent:
            return agent.resume(run.id, approve=[call.id for call in run.pending])

    def see_through(self, *sources):
        """Approve every write after a restart. Each must run once, as it was shown."""
        run, shown = self.start(*sources), []
        assert dispatch(["replay", run.id]) == 0
        while run.status == "paused":
            shown += [call.arguments["text"] for call in run.pending]
            run = self.approve(run)
        assert (run.status, run.warnings) == ("done", []), run.answer
        assert sorted(self.written) == sorted(shown)
        assert dispatch(["replay", run.id]) == 0
        return shown


CLOCKS = "time.time(), time.time_ns(), time.monotonic(), time.perf_counter()"
DATES = "datetime.datetime.now(), datetime.datetime.now(datetime.timezone.utc)"
IMPORTS = "import asyncio, datetime, os, random, time\n"
MORE_IMPORTS = "import concurrent.futures as cf, glob, secrets, tempfile, uuid\n"
NUMPY = "np.random.rand(), np.random.default_rng().random(), np.random.RandomState().rand()"
SOURCES = {
    "clocks": f"{CLOCKS}, time.process_time(), time.clock_gettime(0), time.strftime('%c')",
    "dates": f"{DATES}, datetime.datetime.utcnow(), datetime.datetime.today()",
    "random": "random.random(), random.Random().random(), random.seed(), random.random()",
    "secrets": "secrets.token_hex(), os.urandom(8), random.SystemRandom().random()",
    "uuid": "uuid.uuid1(), uuid.uuid4()",
    "tempfile": "os.path.basename(tempfile.mkdtemp()), os.listdir(tempfile.gettempdir())",
    "sets": "list({secrets.token_hex(2) for _ in range(9)})",
    "listings": "[open(secrets.token_hex(2), 'w').close() for _ in range(9)], glob.glob('*')",
    "threads": "list(cf.ThreadPoolExecutor(4).map(lambda n: (read(n), uuid.uuid4()), range(9)))",
}


def twice(expression, imports=IMPORTS + MORE_IMPORTS):
    """It is read in a finished action, before a pause, and after one."""
    first = f"{imports}def sample():\n    return repr(({expression}))\nearly = sample()\nearly"
    return first, "write(early + sample())\nwrite(sample())\nprint(sample())"


@pytest.mark.parametrize("source", SOURCES)
def test_a_write_that_depends_on_chance_runs_as_shown(source):
    assert len(set(World().see_through(*twice(SOURCES[source])))) == 2


@pytest.mark.parametrize("preload", [(), ("numpy.random",)])
def test_numpy(preload):
    World(preload=preload).see_through(*twice(NUMPY, "import numpy as np\n"))


def test_pandas():
    source = "import pandas as pd\nwrite(str(pd.Timestamp.now()) + str(pd.Timestamp.now('UTC')))"
    World(preload=["pandas"]).see_through(source)


def test_monty():
    expression = f"{CLOCKS}, {DATES}, datetime.date.today(), random.random(), os.urandom(4)"
    World(backend="monty").see_through(*twice(expression, IMPORTS))


ORDERS = {
    "asyncio.as_completed": """
for next_one in asyncio.as_completed([after(n) for n in range(4)]):
    order.append(await next_one)
    release(max(order[-1] - 1, 0))
""",
    "asyncio.wait": """
left = {asyncio.create_task(after(n)) for n in range(4)}
while left:
    done, left = await asyncio.wait(left, return_when=asyncio.FIRST_COMPLETED)
    order += [task.result() for task in done]
    release(max(order[-1] - 1, 0))
""",
    "futures.as_completed": """
pool = cf.ThreadPoolExecutor(4)
for job in cf.as_completed([pool.submit(after, n) for n in range(4)]):
    order.append(job.result())
    release(max(order[-1] - 1, 0))
""",
    "futures.wait": """
pool = cf.ThreadPoolExecutor(4)
left = {pool.submit(after, n) for n in range(4)}
while left:
    done, left = cf.wait(left, return_when=cf.FIRST_COMPLETED)
    order += [job.result() for job in done]
    release(max(order[-1] - 1, 0))
""",
}


@pytest.mark.parametrize("way", ORDERS)
def test_the_order_of_completion(way):
    source = f"{IMPORTS}{MORE_IMPORTS}order = []\nrelease(3){ORDERS[way]}write(str(order))"
    assert World().see_through(source) == ["[3, 2, 1, 0]"]


def test_a_race_between_jobs_ends_the_same():
    World().see_through(f"""{IMPORTS}{MORE_IMPORTS}
pool = cf.ThreadPoolExecutor(8)
def job(n):
    time.sleep(secrets.randbelow(20) / 1000)
    return read(n)
order = [each.result() for each in cf.as_completed([pool.submit(job, n) for n in range(30)])]
order += [each.result() for each in cf.wait([pool.submit(job, n) for n in range(9)]).done]
write(str(order))""")


@pytest.mark.parametrize("backend", ["auto", "monty"])
def test_sleeping_tasks_wake_in_the_same_order(backend):
    World(backend=backend).see_through(f"""{IMPORTS}
order = []
async def job(n):
    await asyncio.sleep(random.random() / 100)
    order.append([await read(n), os.urandom(2)])
await asyncio.gather(*[job(n) for n in range(20)])
write(str(order))""")


def test_a_timeout_expires_only_if_it_did():
    source = f"""{IMPORTS}
seen = [await asyncio.wait_for(read(1), 600)]
try:
    seen.append(await asyncio.wait_for(after(0), 0.01))
except TimeoutError:
    seen.append("late")
release(0)
write(str(seen))"""
    assert World().see_through(source) == ["[1, 'late']"]


@pytest.mark.parametrize("backend", ["auto", "monty"])
@pytest.mark.parametrize("sleep", ["time.sleep", "await asyncio.sleep"])
def test_sleeps_are_skipped(backend, sleep, journal_path):
    world = World(backend=backend)
    run = world.start(f"{IMPORTS}{sleep}(0.001)\nwrite('rested')")
    rewrite(journal_path, "0.001", "3600")
    assert (world.approve(run).warnings, world.written) == ([], ["rested"])


def test_habits_of_notebooks_replay():
    world = World()
    run = world.start(
        "%matplotlib inline\nfrom tqdm import tqdm\nsum = 0\n"
        "for n in tqdm(range(2000), mininterval=0): sum += n",
        "write(str(sum([sum])))",
    )
    assert (world.approve(run).warnings, world.written) == ([], ["1999000"])


@pytest.mark.parametrize(
    ("column", "recorded", "is_same"),
    [
        ("stdout", "start\n\r1%\r2%\nend\n", True),
        ("stdout", "start\n\r1%\r3%\nend\n", False),
        ("stdout", "start\n\r0%\n[... 9 characters cut ...]\n%\r2%\nend\n", True),
        ("stdout", "start\n\r0%\n[... 9 characters cut ...]\n%\r2%\nfin\n", False),
        ("stderr", "<action 1>:1: UserWarning: Glyph 38144 (x) missing.\n  plt.show()\n", True),
        ("stderr", "<action 1>:1: UserWarning: 3 rows were dropped.\n  clean()\n", False),
    ],
)
@pytest.mark.usefixtures("without_saves")
def test_output_as_the_last_release_recorded_it(journal_path, column, recorded, is_same):
    world = World()
    run = world.start(r"print('start\n\r1%\r2%\nend')", "write('a')")
    journal = open_journal(journal_path)
    journal.query(f"UPDATE actions SET {column} = ? WHERE number = 1", recorded)
    journal.release()
    assert (world.approve(run).warnings == []) == is_same


@pytest.mark.slow
def test_a_bar_that_was_killed_may_stand_elsewhere_in_a_replay():
    world = World(limits=Limits(seconds=0.5))
    endless = "n = 0\nwhile True: print(f'\\r{(n := n + 1)}/9\\n{n}%\\x1b[A', end='')"
    run = world.start(f"print('begun')\n{endless}", "write('a')")
    assert (world.approve(run).warnings, world.written) == ([], ["a"])


def rewrite(journal_path, old, new):
    journal = open_journal(journal_path)
    journal.query("UPDATE actions SET source = replace(source, ?, ?)", old, new)
    journal.release()


def test_what_is_first_read_during_a_replay_is_kept(journal_path):
    world = World()
    run = world.start("import os\nkey = None\nwrite('a')\nwrite(key.hex())\nwrite(key.hex())")
    rewrite(journal_path, "None", "os.urandom(8)")  # as if a task had got further this time
    while run.status == "paused":
        run = world.approve(run)
    assert run.warnings == []
    assert world.written[1] == world.written[2]


def test_a_busy_loop_on_the_clock_leaves_room_for_the_rest():
    loop = f"for _ in range({MAX_CLOCK_READINGS + 99}):\n    time.time()\n"
    World().see_through(f"{IMPORTS}{loop}write(repr([time.time(), os.urandom(4)]))")


def test_more_entropy_than_a_tape_holds_is_no_error():
    with Session() as session:
        assert session.run("import os\nsum(len(os.urandom(2**20)) for _ in range(40))").value


def test_a_killed_action_is_skipped_and_leaves_the_generator_as_it_was(capsys):
    # With a thread, the checkpoint is made by a real fork, in which `random` reseeds itself.
    first = f"{IMPORTS}{MORE_IMPORTS}pool = cf.ThreadPoolExecutor()\npool.submit(int).result()"
    killed = "random.random()\ntempfile.mktemp()\nos.kill(os.getpid(), 9)"
    World().see_through(first, killed, "write(f'{random.random()} {tempfile.mktemp()[-8:]}')")
    assert "Action 2 was skipped: it was killed (crashed)" in capsys.readouterr().out


def test_live_code_sees_real_python():
    with Session() as session, Session() as other:
        draw = "import random\nrandom.random()"
        assert session.run(draw).value != other.run(draw).value
        session.run("random.seed(1)")
        assert session.run(draw).value == random.Random(1).random()
        before = datetime.now(UTC), time.time()
        result = session.run("""
import logging, os, pickle, shutil, time
from datetime import UTC, date, datetime
class Later(datetime):
    clock = time.time
assert type(datetime.now()) is datetime and type(Later.now()) is Later
assert type(date.today()) is date and type(datetime.today()) is datetime
assert pickle.loads(pickle.dumps(time.time)) is time.time
assert pickle.loads(pickle.dumps(datetime.now))().year == time.localtime().tm_year
assert shutil.rmtree.avoids_symlink_attacks
logging.Formatter().formatTime(logging.makeLogRecord({}))
datetime.now(UTC), Later.now().clock()""")
        assert result.status == "ok", result.error
        assert before[0] <= result.value[0] <= datetime.now(UTC)
        assert before[1] <= result.value[1] <= time.time()


DIVERGENCES = {
    "arguments": "write(open('/dev/urandom', 'rb').read(8).hex())",
    "fewer calls": "if is_first:\n    read(1)\nwrite('new')",
    "more calls": "if not is_first:\n    write('extra')\nwrite('new')",
    "an early end": "if is_first:\n    write('new')",
    "a stall": "while not is_first:\n    pass\nwrite('new')",
}


@pytest.mark.parametrize("way", DIVERGENCES)
def test_divergence_stops_before_any_new_effect(way, monkeypatch, capsys):
    monkeypatch.setattr(_replay, "_LEAST_PATIENCE", 0.5)
    world = World(limits=Limits(seconds=0.5))
    prelude = "write('old')\nis_first = edition.__doc__ == 'first'\n"
    run = world.approve(world.start(prelude + DIVERGENCES[way]))
    reads, world.edition = world.reads, "second"
    assert dispatch(["replay", run.id, "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["difference"]["kind"] == "calls"
    ended = world.approve(run)
    assert (world.written, world.reads, ended.pending) == (["old"], reads, [])
    assert "Replay diverged from the journal" in ended.answer
    assert "had already run and are not undone: write(text='old')" in ended.answer
