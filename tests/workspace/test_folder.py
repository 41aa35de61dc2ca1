import os
import stat
import sys

import pytest

from enactor import Session, UsageError, Workspace
from tests.support import workspaces
from tests.support.workspaces import BOTH_TIERS, ONE_TIER, value

server, folder, work = workspaces.server, workspaces.folder, workspaces.work
MB = 2**20


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_files_are_kept_with_their_modes_and_odd_names(work, folder):
    (old := folder / "résumé 1.txt").write_text("a")
    old.chmod(0o640)
    (folder / "csv.py").write_text("raise SystemExit('the wrong csv')")
    (folder / "mine.py").write_text("x = 3")
    previous = os.umask(0o027)
    try:
        session = work()
    finally:
        os.umask(previous)
    value(session, "print('b', file=open('résumé 1.txt', 'a')); open('-né\\nw', 'w').close()")
    session.close()
    assert (old.read_text(), mode(old), mode(folder / "-né\nw")) == ("ab\n", 0o640, 0o640)
    code = "import csv, mine; next(csv.reader(open('résumé 1.txt'))), mine.x"
    assert value(work(), code) == (["ab"], 3)


def test_a_read_only_workspace_and_what_links_lead_to_stay_as_they_are(work, folder, tmp_path):
    (outside := tmp_path / "outside").write_text("secret")
    (folder / "link").symlink_to(outside)
    (folder / "a").write_text("a")
    before = mode(outside), mode(folder / "a")
    session = work(read_only=True)
    assert value(session, "import os; open('a').read()") == "a"
    for code in ("open('a', 'w')", "open('b', 'w')", "os.remove('a')", "open('link')"):
        assert session.run(code).status == "error"
    session.run("os.chmod('a', 0o777)")
    session = work()
    session.run("open('link', 'w')")  # with mounts, the same path is in the sandbox's own /tmp
    session.run("import os; os.chmod('link', 0o777)")
    assert (outside.read_text(), (folder / "a").read_text()) == ("secret", "a")
    assert (mode(outside), mode(folder / "a")) == before


def test_modes_and_times_can_be_set_and_are_kept_by_an_edit(work, folder):
    (script := folder / "a.sh").write_text("echo old")
    script.chmod(0o664)
    session = work()
    command = "sed -i s/old/new/ a.sh && chmod u+x a.sh && ./a.sh"
    assert value(session, f"run_shell({command!r})")["stdout"] == "new\n"
    value(session, "import os, shutil; os.utime('a.sh', (5, 7)); shutil.copy2('a.sh', 'b')")
    assert (mode(folder / "b"), (folder / "b").stat().st_mtime) == (0o764, 7)
    assert "FileNotFoundError" in session.run("os.chmod('missing', 0o600)").error
    for code in ("os.chmod('b', 0o4755)", "os.open('c', os.O_CREAT, 0o4755)"):
        assert "PermissionError" in session.run(code).error


@BOTH_TIERS
def test_new_files_belong_to_the_folders_owner(work, folder):
    if os.geteuid() == 0:
        os.chown(folder, 1234, 4321)
    value(work(), "open('new', 'w').close()")
    made, owner = (folder / "new").stat(), folder.stat()
    assert (made.st_uid, made.st_gid) == (owner.st_uid, owner.st_gid)


def test_a_full_workspace_loses_only_what_the_action_made(work, folder):
    (folder / "big").write_bytes(b"x" * 3 * MB)
    (folder / "old").write_text("old")
    session = work(disk_mb=2)
    value(session, "import os; open('big', 'ab').write(b'y'); open('earlier', 'w').write('e')")
    full = session.run(
        "os.rename('old', 'moved')\nfor n in range(12): open(f'part{n}', 'wb').write(bytes(2**19))"
    )
    assert full.status == "crashed"
    assert "workspace is full" in full.error
    assert sum(path.stat().st_size for path in folder.glob("part*")) <= 2 * MB
    assert (folder / "big").stat().st_size == 3 * MB + 1
    assert [(folder / name).read_text() for name in ("moved", "earlier")] == ["old", "e"]
    value(session, "run_shell('rm part*'); open('big', 'wb').write(bytes(4 * 2**20))")


@BOTH_TIERS
def test_a_file_that_was_there_is_never_cut_and_code_can_delete_it(work, folder):
    for name in "ab":
        (folder / name).write_text(name)
    session = work(disk_mb=1)
    full = session.run("for name in 'ab': open(name, 'ab').write(bytes(900_000))")
    assert "workspace is full" in full.error
    assert (folder / "b").read_bytes().startswith(b"b\0")
    value(session, "import os; os.remove('a'); os.remove('b')")
    assert "is full" in session.run("open('c', 'wb').write(bytes(3 * 2**20))").error


@BOTH_TIERS
def test_what_the_user_adds_between_actions_is_not_growth(work, folder, tmp_path):
    (tmp_path / "moved").write_bytes(b"x" * 2 * MB)
    session = work(disk_mb=1)
    value(session, "1")
    (tmp_path / "moved").rename(folder / "moved")
    value(session, "with open('moved', 'ab') as file: file.write(b'y')")
    (folder / "theirs").write_bytes(b"x" * 3 * MB)
    value(session, "open('theirs', 'ab').write(b'y')")
    assert (folder / "theirs").stat().st_size == 3 * MB + 1


def test_code_cannot_change_what_the_host_imports(work, server, folder, monkeypatch):
    (library := folder / "project" / "lib").mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [*sys.path, str(library)])
    if server.find_best_tier() == "namespaced":
        session = work()
        for code in ("open('project/lib/x.py', 'w')", "import os; os.rename('project', 'other')"):
            assert session.run(code).status == "error"
        value(session, "open('project/notes', 'w').close()")
    else:
        with pytest.raises(UsageError, match=r"host imports from.*read_only"):
            work()
    sys.path.append(str(folder))
    with pytest.raises(UsageError, match="is a place that the host imports from"):
        work()
    assert value(work(read_only=True), "1") == 1


@ONE_TIER
def test_folders_that_cannot_be_a_workspace(work, folder, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="does not exist"):
        Workspace(folder / "missing")
    with pytest.raises(UsageError, match="holds the journal"):
        Session(workspace=Workspace(tmp_path, read_only=True))
    with pytest.raises(UsageError, match="whole machine"):
        Session(workspace="/")
    with pytest.raises(UsageError, match="lies in"):
        Session(workspace=os.path.dirname(pytest.__file__))
    with pytest.raises(UsageError, match="is the skills folder"):
        work(skills=folder)
    (folder / "link").symlink_to(tmp_path / "elsewhere")
    monkeypatch.setattr(sys, "path", [*sys.path, str(folder / "link" / "lib")])
    with pytest.raises(UsageError, match="link, a place that the host imports from"):
        work()
    with pytest.raises(UsageError, match="needs the native backend or a container"):
        Session(workspace=folder, backend="monty")
