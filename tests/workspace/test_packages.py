"""Packages, from wheels that the tests build. The model's turns are scripted."""

import json
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pytest

from enactor import Agent, Policy, Session, UsageError, Workspace
from enactor.journal import open_journal
from enactor.models import Reply, ScriptedModel, ToolCall
from enactor.workspace import PackageCache

ALLOW = Policy(allow=["install_packages"])


class Index:
    def __init__(self, path):
        self.path = path
        path.mkdir()

    def add(self, name, version="1.0", needs=(), files=None):
        info = f"{name}-{version}.dist-info"
        requires = "".join(f"Requires-Dist: {each}\n" for each in needs)
        contents = {
            f"{name}/__init__.py": f"VERSION = {version!r}",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            + requires,
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            **(files or {}),
        }
        contents[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in contents)
        with zipfile.ZipFile(self.path / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for path, text in contents.items():
                wheel.writestr(path, text)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def index(tmp_path, monkeypatch, folder):
    index = Index(tmp_path / "wheels")
    (tmp_path / "uv.toml").write_text("no-index = true")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_FIND_LINKS", str(index.path))
    index.add("alpha", needs=["beta"])
    index.add("beta")
    index.add("gamma", needs=["beta"])
    return index


def code(source):
    return Reply(calls=[ToolCall.of("run_python", code=source)])


@pytest.mark.parametrize("backend", ["native", "native:landlock"])
def test_packages_are_read_only_and_come_first_in_child_pythons_too(index, folder, backend):
    index.add("rich", "0.0.1")
    workspace = Workspace(folder, packages=["alpha", "rich"])
    with Session(workspace=workspace, backend=backend, policy=ALLOW) as session:
        assert session.run("install_packages(['gamma'])").value == ["gamma==1.0"]
        assert session.run("import alpha, beta, gamma, rich\nrich.VERSION").value == "0.0.1"
        child = "[sys.executable, '-c', 'import gamma, rich; print(rich.VERSION)']"
        printed = session.run(f"import subprocess, sys\nsubprocess.check_output({child})")
        assert printed.value == b"0.0.1\n"
        for name in ("alpha", "gamma"):
            error = session.run(f"open({name}.__file__, 'a')").error
            assert "Read-only file system" in error or "Permission denied" in error


def test_cached_packages_need_no_index_and_are_made_once_by_racing_threads(index, folder):
    with ThreadPoolExecutor(3) as pool:
        made = set(pool.map(PackageCache().folder_of, [["beta==1.0"]] * 3))
    assert len(made) == 1
    assert not list(PackageCache().root.glob("draft-*"))
    PackageCache().resolve(["beta"])
    shutil.rmtree(index.path)
    with Session(workspace=Workspace(folder, packages=["beta"])) as session:
        assert session.run("import beta\nbeta.VERSION").value == "1.0"


def test_an_unknown_package_is_one_clear_error(index, folder):
    with pytest.raises(UsageError, match=r"^Cannot install 'nonesuch': .*nonesuch.*Check") as error:
        Session(workspace=Workspace(folder, packages=["nonesuch"]))
    assert "\n" not in str(error.value)


def test_no_code_of_a_package_runs_on_the_host(index, folder, tmp_path):
    mark = tmp_path / "ran"
    leave_mark = f"import os; os.mkdir({str(mark)!r})"
    with zipfile.ZipFile(index.path / "unbuilt-1.0.zip", "w") as source:
        source.writestr("unbuilt-1.0/setup.py", leave_mark)
    names = ("eager.pth", "sitecustomize.py", "compileall.py", "eager/__init__.py")
    index.add("eager", files=dict.fromkeys(names, leave_mark))
    with Session(workspace=Workspace(folder, packages=["eager"]), policy=ALLOW) as session:
        assert "with a wheel" in session.run("install_packages(['unbuilt'])").error
    assert not mark.exists()


def test_only_names_are_taken(index, folder):
    refused = ["-e .", "./beta", "beta @ file:///beta", "beta.whl", "beta\n--no-index", "", "a;b"]
    with Session(workspace=folder, policy=ALLOW) as session:
        for name in refused:
            assert "does not name a package" in session.run(f"install_packages([{name!r}])").error


def test_a_workspace_that_holds_the_cache_gets_no_packages(index, tmp_path):
    with pytest.raises(UsageError, match="holds the package cache"):
        Session(workspace=Workspace(tmp_path, packages=["beta"]), journal=":memory:")


def test_a_preloaded_module_does_not_hide_a_pin_in_silence(index, folder):
    index.add("idna", "0.0.1")
    with pytest.raises(UsageError, match=f"imported the host's idna {version('idna')}"):
        Session(workspace=Workspace(folder, packages=["idna"]), preload=["idna"])


def test_a_request_asks_and_keeps_variables_and_versions(index, folder):
    with Session(workspace=Workspace(folder, packages=["beta"])) as session:
        index.add("beta", "2.0")
        assert "ModuleNotFoundError" in session.run("kept = 7\nimport gamma").error
        asked = session.run("install_packages(['gamma'])")
        assert "denied" in session.resume(deny=asked.pending).error
        assert "ModuleNotFoundError" in session.run("import gamma").error
        asked = session.run("install_packages(['gamma'])\nimport beta, gamma\nkept, beta.VERSION")
        assert session.resume(approve=asked.pending).value == (7, "1.0")
    with Session(workspace=folder) as other:
        assert "ModuleNotFoundError" in other.run("import gamma").error


def test_resume_and_replay_have_the_recorded_pins_at_the_recorded_points(
    index, folder, journal_path
):
    def agent(*turns):
        workspace = Workspace(folder, packages=["beta"])
        return Agent(ScriptedModel(turns), workspace=workspace, mode="code")

    on_demand = "try:\n    import gamma\nexcept ImportError:\n    install_packages(['gamma'])"
    last = "install_packages(['alpha'])\nimport alpha, beta, gamma\n"
    last += "final_answer([beta.VERSION, gamma.VERSION])"
    with agent(code(on_demand), code(last)) as first:
        run = first.run("Report the versions.")
        run = first.resume(run.id, approve=run.pending)
    index.add("beta", "2.0")
    index.add("gamma", "2.0")
    shutil.rmtree(PackageCache().root)
    with agent() as second:
        run = second.resume(run.id, approve=run.pending)
    assert (run.answer, run.warnings) == (["1.0", "1.0"], [])
    journal = open_journal(journal_path)
    assert json.loads(journal.run(run.id).pins) == ["beta==1.0"]
    journal.release()
    command = [sys.executable, "-m", "enactor", "replay", run.id]
    replayed = subprocess.run(command, capture_output=True, text=True)
    assert "replays the same" in replayed.stdout, replayed


def test_the_model_is_told_what_is_installed_in_the_same_words(index, folder):
    model = ScriptedModel(["Done."] * 2)
    for listed in (["alpha", "gamma"], ["gamma", "alpha"]):
        with Agent(model, workspace=Workspace(folder, packages=listed), mode="code") as agent:
            agent.run("Nothing.")
    first, second = (request.instructions for request in model.requests)
    assert first == second
    for words in ("alpha 1.0", f"pandas {version('pandas')}", "install_packages("):
        assert words in first


@pytest.mark.slow
def test_a_real_package(folder):
    with Session(workspace=Workspace(folder, packages=["humanize>=4"])) as session:
        assert session.run("import humanize\nhumanize.intcomma(12345)").value == "12,345"


def test_sandboxes_that_were_started_ahead_share_no_packages_and_no_stale_folder(index, folder):
    for number in range(4):
        if number == 3:
            folder.rename(folder.with_name("old"))
            folder.mkdir()
        (folder / "number").write_text(str(number))
        with Session(workspace=folder, preload=["idna"], policy=ALLOW) as session:
            assert session.run("int(open('number').read())").value == number
            assert "ModuleNotFoundError" in session.run("import beta").error
            assert session.run("install_packages(['beta'])\nimport beta").status == "ok"


def test_the_folders_of_a_killed_host_are_removed_by_the_next(folder, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    opens = f"import enactor, os\nsession = enactor.Session(workspace={str(folder)!r})\n"
    opens += "session.run('1')\n"
    subprocess.run([sys.executable, "-c", opens + "os.kill(os.getpid(), 9)"], check=False)
    assert list(temporary.glob("enactor-packages-*"))
    subprocess.run([sys.executable, "-c", opens + "session.close()"], check=True)
    assert not list(temporary.glob("enactor-packages-*"))
