"""The suites of workspaces, packages and egress, in real Podman. Turns are scripted."""

import contextlib
import os
import subprocess
import sys

import pytest

from enactor import Limits, SandboxError, Session, UsageError, Workspace
from enactor.guest.wire.protection import Protection
from enactor.sandbox._container import launch
from enactor.sandbox._container.engine import Mount
from enactor.workspace import PackageCache
from tests.resume.test_nothing_silent import Office
from tests.support.containers import workspace_backend
from tests.support.workspaces import value
from tests.workspace import (
    test_detours,
    test_egress,
    test_folder,
    test_handoffs,
    test_large_files,
    test_packages,
    test_protection,
)

network, serve, index = test_egress.network, test_egress.serve, test_packages.index
room_taken = test_large_files.room_taken
slow = pytest.mark.slow


@pytest.fixture
def backend(monkeypatch):
    """Also what a session gets that asks for no backend, or for the native one."""
    chosen = workspace_backend()
    monkeypatch.setattr("enactor.session._options.resolve_backend", lambda _: chosen)
    return chosen


@pytest.fixture
def folder(tmp_path, monkeypatch, backend):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (path := tmp_path / 'my "données", 1').mkdir()
    return path


@pytest.fixture
def work(folder):
    with contextlib.ExitStack() as stack:

        def start(read_only=False, expose=(), **limits):
            workspace = Workspace(folder, read_only=read_only, expose=expose)
            return stack.enter_context(Session(workspace=workspace, limits=Limits(**limits)))

        yield start


def without(monkeypatch, function):
    """The guest finds that its kernel lacks this."""
    module, name = function.split(".")
    sources = dict(launch._sources())
    sources[f"_enactor_guest/confine/{module}.py"] += f"\ndef {name}(*_, **__): raise OSError\n"
    monkeypatch.setattr(launch, "_sources", lambda: sources)


def named(test):
    return test.__name__.removeprefix("test_")


@slow
@pytest.mark.parametrize(
    "test",
    [
        test_protection.test_what_the_users_programs_run_cannot_be_changed,
        test_protection.test_git_and_whole_folder_commands_work_beside_guarded_files,
        test_protection.test_expose_opens_only_what_it_names,
        test_folder.test_new_files_belong_to_the_folders_owner,
        test_folder.test_a_full_workspace_loses_only_what_the_action_made,
    ],
    ids=named,
)
def test_files(test, work, folder):
    test(work, folder)


@slow
def test_what_the_user_adds_is_not_growth(work, folder, tmp_path):
    test_folder.test_what_the_user_adds_between_actions_is_not_growth(work, folder, tmp_path)


@slow
def test_a_read_only_workspace_hides_its_secrets_too(work, folder):
    test_protection.test_secrets_cannot_be_read_by_any_route(work, folder, read_only=True)


@slow
@pytest.mark.parametrize(
    "test",
    [
        lambda *given: test_protection.test_secrets_cannot_be_read_by_any_route(*given, False),
        test_protection.test_the_supervisor_lends_code_none_of_its_own_reach,
    ],
    ids=["secrets", "supervisor"],
)
def test_files_are_guarded_without_landlock(test, work, folder, monkeypatch):
    without(monkeypatch, "landlock.abi")
    test(work, folder)


@slow
def test_a_secret_behind_a_link_outside_is_refused(work, folder):
    test_detours.link_outside(folder)
    with pytest.raises(UsageError, match=test_detours.REFUSAL):
        work()


@slow
def test_a_runtime_that_cannot_guard_files_is_refused(work, monkeypatch):
    without(monkeypatch, "seccomp.install")
    with pytest.raises(SandboxError, match=r"^A workspace's secrets.*seccomp.*Use runc or crun"):
        work()


@slow
def test_a_workspace_behind_a_link_of_the_image_is_refused(folder, tmp_path, monkeypatch):
    (workspace := folder / "work").mkdir()
    (of_image := tmp_path / "image").mkdir()
    (of_image / "work").symlink_to("/tmp/elsewhere")
    grant, link = launch.grant, Mount(str(of_image), str(folder))
    monkeypatch.setattr(launch, "grant", lambda *given: [link, *grant(*given)])
    with pytest.raises(SandboxError, match=r"^A link in the image .* to /tmp/elsewhere.*Move"):
        Session(workspace=workspace)


@slow
def test_another_folder_of_the_same_path_is_refused(work, folder, tmp_path, monkeypatch):
    (other := tmp_path / "other").mkdir()
    os.utime(other, (0, 0))
    grant, theirs = launch.grant, Mount(str(other), str(folder), is_writable=True)
    monkeypatch.setattr(launch, "grant", lambda *given: [theirs, *grant(*given)[1:]])
    with pytest.raises(SandboxError, match=r"^The engine has another folder.*the same path"):
        work()


@slow
def test_code_cannot_change_what_the_host_imports(work, folder, monkeypatch):
    (library := folder / "project" / "lib").mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [*sys.path, str(library)])
    attempts = ["write('project/lib/x.py')", "os.rename('project', 'a')", "write('project/notes')"]
    assert test_protection.allowed(work(expose=["**"]), *attempts) == attempts[2:]
    sys.path.append(str(folder))
    with pytest.raises(UsageError, match="is a place that the host imports from"):
        work()


@slow
def test_a_file_is_handed_to_a_tool_and_back(folder):
    tools = [test_handoffs.inspect, test_handoffs.export]
    with Session(tools, workspace=folder) as session:
        result = session.run("open(path := export('a.txt', 'a'), 'a').write('b'); inspect(path)")
    assert tuple(result.value) == ("a.txt", b"ab")
    assert [artifact.path for artifact in result.artifacts] == ["a.txt"]


@slow
def test_a_plan_and_a_resume_fill_a_stand_in_and_the_run_is_undone(folder):
    (folder / "big").write_bytes(test_large_files.DATA)
    test_large_files.test_a_replayed_write_stays_in_the_copy_and_the_run_is_undone(Office(folder))


@slow
def test_listed_and_requested_packages_come_compiled(index, folder, backend):
    test_packages.test_packages_are_read_only_and_come_first_in_child_pythons_too(
        index, folder, backend
    )
    assert list(PackageCache().root.glob("*/alpha/__pycache__/*.pyc"))


@slow
def test_packages_are_readable_under_a_strict_umask(index, folder, request):
    if os.geteuid() == 0:
        os.chown(folder, 1234, 1234)
    usual = os.umask(0o077)
    request.addfinalizer(lambda: os.umask(usual))
    workspace = Workspace(folder, packages=["alpha"])
    with Session(workspace=workspace, policy=test_packages.ALLOW) as session:
        assert value(session, "import alpha\ninstall_packages(['gamma'])") == ["gamma==1.0"]
        assert value(session, "import gamma\ngamma.VERSION") == "1.0"


class OtherImage:
    python, executable, machine, libc = "3.13.2", "/usr/local/bin/python3", "aarch64", "glibc 2.41"
    installed = ("beta-1.0.dist-info",)

    def compile(self, folder):
        pass


@pytest.mark.parametrize(
    ("libc", "system"), [("glibc 2.41", "manylinux_2_28"), ("", "musllinux_1_2")]
)
@pytest.mark.parametrize("backend", [None])
def test_packages_are_for_the_images_python_and_platform(index, libc, system):
    index.add("beta", "2.0")
    entry_points = {"delta-1.0.dist-info/entry_points.txt": "[console_scripts]\ndelta = delta:main"}
    tags = [f"cp313-cp313-{each}_aarch64" for each in ("manylinux_2_28", "musllinux_1_2")]
    for tag in (*tags, "cp313-cp313-manylinux_2_28_x86_64", "py3-none-any"):
        index.add("delta", needs=["beta"], files={"delta/tag": tag, **entry_points})
        (index.path / "delta-1.0-py3-none-any.whl").rename(index.path / f"delta-1.0-{tag}.whl")
    (image := OtherImage()).libc = libc
    pins = PackageCache(image).resolve(["delta"])
    assert pins == ["beta==1.0", "delta==1.0"]
    installed = PackageCache(image).folder_of(pins)
    assert (installed / "delta" / "tag").read_text() == f"cp313-cp313-{system}_aarch64"
    assert image.executable in (installed / "bin" / "delta").read_text()
    assert (PackageCache().folder_of(pins) / "delta" / "tag").read_text() == "py3-none-any"


@slow
@pytest.mark.parametrize(
    "test",
    [
        test_egress.test_refusals_name_the_rule,
        test_egress.test_the_kernel_refuses_a_child_that_goes_round_the_proxy,
        test_egress.test_a_write_pauses_and_a_replay_sends_nothing_again,
        test_egress.test_egress_outlives_a_rollback,
    ],
    ids=named,
)
def test_egress_rules(test, folder, serve):
    test(folder, serve)


@slow
def test_many_large_requests_cross_the_tunnel_whole_and_get_their_credential(folder, serve):
    server, body = serve(tls=True), bytes(range(256)) * 1000
    server.socket.listen(64)
    code = f"""{test_egress.OPEN}
from concurrent.futures import ThreadPoolExecutor
post = lambda _: urlopen('{server.url}', bytes(range(256)) * 1000).read()
with ThreadPoolExecutor(40) as pool:
    answers = set(pool.map(post, range(40)))
answers, len(urlopen('{server.url}/bomb').read()), urlopen('{server.url}/echo').read().decode()
"""
    workspace = test_egress.workspace(folder, server)
    with Session(workspace=workspace, approver=lambda call: True) as session:
        answers, size, echo = value(session, code)
    assert ([*answers], size) == ([b"hello"], 2**20)
    assert [sent for method, _, _, sent in server.seen if method == "POST"] == [body] * 40
    assert all(test_egress.SECRET in seen[2]["Authorization"] for seen in server.seen)
    assert "[redacted]" in echo
    assert test_egress.SECRET not in echo


def test_a_name_is_guarded_in_each_spelling_that_a_mac_takes_for_it(tmp_path):
    (tmp_path / "clé").touch()
    (tmp_path / ".env").symlink_to("clé")
    protection = Protection(str(tmp_path), kept=[".venv"])
    protection.survey()
    assert all(map(protection.hides, [".ENV", ".e\u200cnv", "CLÉ", "cle\u0301", "a.\u212aey"]))
    assert all(map(protection.protects, [".VENV/x.pth", ".G\u200dIT/Hooks/pre-commit"]))
    assert not any(map(protection.protects, ["cle", ".venv2"]))


@slow
def test_a_simulated_mac(folder, backend, index, serve):
    server = serve()
    given = [backend.image, str(folder), server.host]
    command = [sys.executable, "-m", "tests.support.mac", *given]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
    assert done.stderr.count("For full Python, install Docker Desktop or Podman") == 1
    assert [seen[2]["X-Key"] for seen in server.seen] == ["canary-31f7"]
