"""A resume or a plan copies a large file only if the code opens it. Turns are scripted."""

import os
import random
import shutil
import threading

import pytest

from enactor import Agent, Limits, Session, tool
from enactor.models import Reply, ScriptedModel, ToolCall
from enactor.session._files import stand_ins
from enactor.session._files.staging import PrivateCopy
from tests.resume.test_nothing_silent import Office
from tests.support.command_line import dispatch

DATA = random.Random(0).randbytes(3 * 2**20)
END = "open('b' + 'ig', 'rb').read()[-9:]"


@pytest.fixture(params=["kept", "too large to keep"])
def office(request, tmp_path, monkeypatch):
    if request.param != "kept":
        monkeypatch.setattr("enactor.journal._contents.MAX_FILE_BYTES", 1000)
    (folder := tmp_path / "work").mkdir()
    (folder / "big").write_bytes(DATA)
    return Office(folder)


unkept = pytest.mark.parametrize("office", ["too large to keep"], indirect=True)


@pytest.fixture
def room_taken(monkeypatch):
    """By each private copy, as it is removed."""
    sizes, close = [], PrivateCopy.close

    def measure(copy):
        sizes.append(sum(entry.stat().st_blocks * 512 for entry in os.scandir(copy.path)))
        close(copy)

    monkeypatch.setattr(PrivateCopy, "close", measure)
    return sizes


def result_of(run):
    assert run.status == "done", run
    return run.steps[-2].results[0]


@pytest.mark.parametrize("backend", ["native", "native:landlock"])
def test_it_is_copied_only_once_it_is_opened(office, room_taken, backend):
    office.options["backend"] = backend
    first = "import os; open('log', 'a').write('a'); ask(); ask(); os.path.getsize('big')"
    run = office.resume(office.start(first))
    run = office.resume(run) if run.status == "paused" else run
    assert result_of(run).value == len(DATA)
    assert len(room_taken) >= 3  # a rehearsal's two, and the resume's
    assert max(room_taken) < 100_000
    result = result_of(office.resume(office.start(f"ask(); {END}")))
    assert (result.value, result.artifacts) == (DATA[-9:], [])
    assert room_taken[-1] >= len(DATA)


CHANGES = {
    "append": ("open('big', 'ab').write(b'+')", {"big": DATA + b"+"}),
    "truncate": ("os.truncate('big', 9)", {"big": DATA[:9]}),
    "move": ("os.rename('big', 'moved')", {"moved": DATA}),
    "link": ("os.link('big', 'twin')", {"big": DATA, "twin": DATA}),
    "chmod": ("os.chmod('big', 0o400)", {"big": DATA}),
    "touch": ("os.utime('big', (1, 1))", {"big": DATA}),
    "child": ("run_shell('cp big copy')", {"big": DATA, "copy": DATA}),
    "remove": ("os.remove('big')", {}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_blank_reaches_the_folder(office, change):
    code, files = CHANGES[change]
    result = result_of(office.resume(office.start(f"import os; ask(); {code}")))
    assert result.status == "ok", result
    assert {path.name: path.read_bytes() for path in office.folder.iterdir()} == files


@pytest.mark.parametrize("office", ["kept"], indirect=True)
def test_a_replayed_write_stays_in_the_copy_and_the_run_is_undone(office):
    run = office.resume(office.start(f"open('big', 'ab').write(b'+'); ask(); {END}"))
    assert (result_of(run).value, run.warnings) == (DATA[-8:] + b"+", [])
    assert (office.folder / "big").read_bytes() == DATA + b"+"
    assert dispatch(["undo", run.id]) == 0
    assert (office.folder / "big").read_bytes() == DATA


def test_one_that_the_user_changed_and_code_never_read_is_not_copied_either(office, room_taken):
    paused = office.start("import os; ask(); os.path.getsize('b' + 'ig')")
    (office.folder / "big").write_bytes(DATA + b"mine")
    assert result_of(office.resume(paused)).value == len(DATA) + 4
    assert max(room_taken) < 100_000


def test_an_edit_to_one_that_the_replay_reads_stops_the_run(office):
    paused = office.start(f"end = {END}; ask(); end")
    (office.folder / "big").write_bytes(DATA[::-1])
    run = office.resume(paused)
    assert office.sent == []
    assert any(told in f"{run.error} {run.warnings}" for told in ("read 'big'", "paused: 'big'"))


@unkept
def test_one_that_changes_while_it_is_copied_is_a_difference(office, monkeypatch):
    paused, write = office.start(f"end = {END}; ask(); end"), stand_ins.StandIns._write

    def edit_midway(self, blank):
        def source():
            for chunk in blank.source():
                yield chunk
                os.utime(office.folder / "big", (1, 1))

        write(self, blank._replace(source=source))

    monkeypatch.setattr(stand_ins.StandIns, "_write", edit_midway)
    office.assert_loud(office.resume(paused), "read 'big'")
    assert office.sent == []


@unkept
def test_a_plan_binds_its_real_contents(office):
    with Session(office.tools, workspace=office.folder) as session:
        paused = session.run("ask(); send('big')")
        assert session.resume(approve=paused.plan).status == "ok"
    assert office.sent == [None, DATA]


@unkept
@pytest.mark.parametrize("mode", [0o644, 0o755])
def test_a_large_program_runs(office, mode):
    shutil.copy(shutil.which("echo"), program := office.folder / "echo")
    os.truncate(program, len(DATA))
    program.chmod(mode)
    allow = "" if mode == 0o755 else "import os; os.chmod('echo', 0o755); "
    run = office.resume(office.start(f"ask(); {allow}run_shell('./echo hi')['stdout']"))
    assert result_of(run).value == "hi\n"


@unkept
def test_to_copy_it_takes_none_of_the_codes_room(office):
    office.options["limits"] = Limits(disk_mb=1)
    assert result_of(office.resume(office.start(f"ask(); {END}"))).value == DATA[-9:]


@unkept
@pytest.mark.slow
def test_to_copy_it_takes_none_of_the_codes_time(office, monkeypatch):
    office.options["limits"] = Limits(seconds=5)
    paused, write = office.start(f"ask(); {END}"), stand_ins.StandIns._write

    def slowly(*arguments):
        threading.Event().wait(6)
        write(*arguments)

    monkeypatch.setattr(stand_ins.StandIns, "_write", slowly)
    assert result_of(office.resume(paused)).value == DATA[-9:]


@pytest.mark.parametrize("backend", ["native", "native:landlock"])
@pytest.mark.parametrize("moved", ["sub/big", "sub"])
def test_one_that_waits_in_the_scratch_folder_comes_back_whole(office, backend, moved):
    office.options["backend"] = backend
    (office.folder / "sub").mkdir()
    (office.folder / "big").rename(office.folder / "sub/big")
    code = f"""
import shutil, tempfile
ask()
shutil.move({moved!r}, aside := tempfile.gettempdir() + '/aside')
look('.')
shutil.move(aside, {moved!r})
"""
    result = result_of(office.resume(office.start(code)))
    assert result.status == "ok", result
    assert (office.folder / "sub/big").read_bytes() == DATA


@unkept
def test_one_that_a_tool_wrote_again_with_the_same_bytes_can_be_read(office):
    times = iter(range(1, 99))

    @tool(effect="read")
    def fetch(attempt: int) -> None:
        (path := office.folder / "fetched").write_bytes(DATA)
        os.utime(path, (when := next(times), when))

    code = "ask(); fetch(1); fetch(2); open('fetched', 'rb').read()[-9:]"
    turns = [Reply(calls=[ToolCall.of("run_python", code=code)]), Reply("done")]
    tools, options = [*office.tools, fetch], {"mode": "code", **office.options}
    with Agent(ScriptedModel(turns[:1]), tools, **options) as agent:
        run = agent.run("Go.")
    with Agent(ScriptedModel(turns[1:]), tools, **options) as agent:
        result = result_of(agent.resume(run.id, approve=run.pending))
    assert result.value == DATA[-9:], result


def test_the_user_changes_one_in_a_folder_that_is_closed_to_writing(office):
    (closed := office.folder / "closed").mkdir()
    (office.folder / "big").rename(closed / "big")
    closed.chmod(0o555)  # which does not stop root
    paused = office.start("ask(); open('closed/b' + 'ig', 'rb').read()[-9:]")
    (closed / "big").write_bytes(DATA + b"mine")
    assert result_of(office.resume(paused)).value == DATA[-5:] + b"mine"
    assert closed.stat().st_mode & 0o777 == 0o555
