"""Options, the command line and refusals, against scripts that stand in for an engine."""

import csv
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from enactor import Container, Limits, SandboxError, UsageError
from enactor.guest.container.cell import cgroup_caps
from enactor.sandbox import Access, Image, open_sandbox
from enactor.sandbox._container.engine import DEFAULT_IMAGE, Engine, Mount, run_command
from enactor.sandbox._container.launch import open_container
from enactor.sandbox._container.mounts import grant

ID = "ab" * 32
HAS_IMAGE = f"echo '{json.dumps([{'Id': ID}])}'"


def command(is_podman=True, runtime=None, **limits):
    engine = Engine("engine", is_podman)
    return run_command(
        engine, name="n", image="image", runtime=runtime, limits=Limits(**limits), program="pass"
    )


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a script the only engine on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("ENACTOR_CONTAINER_IMAGE", raising=False)

    def write(inspect=HAS_IMAGE, run="exit 1", version="Docker version 28"):
        cases = f"--version) echo {version};; image) {inspect};; run) {run};;"
        (tmp_path / "docker").write_text(f"#!/bin/sh\ncase $1 in {cases} esac\n")
        (tmp_path / "docker").chmod(0o755)
        return Engine.find(None)

    return write


@pytest.mark.parametrize("field", ["image", "engine", "runtime"])
@pytest.mark.parametrize("value", ["", "--privileged", " -v", "a\n", "a\0", "a=b", 3])
def test_a_bad_option_is_refused(field, value):
    with pytest.raises(UsageError, match=field):
        Container(**{field: value})


@seed(3)
@given(st.text("-=a/: \n", max_size=6))
def test_no_image_can_be_read_as_a_flag(text):
    try:
        Container(image=text)
    except UsageError:
        return
    assert text.split() == [text.lstrip("-")]


@pytest.mark.parametrize("is_podman", [True, False])
def test_the_command_confines_and_shares_nothing(is_podman):
    words = command(is_podman, runtime="crun", memory_mb=100)
    flags = words[2 : words.index("image")]
    assert {
        *("--network=none", "--read-only", "--user=65534:65534", "--cap-drop=ALL", "--rm"),
        *("--security-opt=no-new-privileges", "--log-driver=none", "--pull=never", "--cpus=1"),
        *("--memory=456m", "--memory-swap=456m", "--pids-limit=131", "--runtime=crun"),
        "--http-proxy=false" if is_podman else "--env=https_proxy=",
    } <= set(flags)
    assert not [flag for flag in flags if flag.startswith(("--volume", "--mount", "--device"))]
    # With no value, an engine takes a variable from the host.
    assert all(flag.count("=") >= 2 for flag in flags if flag.startswith("--env="))


def test_a_path_stays_one_field_of_its_mount():
    path = '/a,"b",readonly=false'
    (fields,) = csv.reader([Mount(path, "/c").flag.removeprefix("--mount=")])
    assert fields == ["type=bind", f"source={path}", "target=/c", "readonly"]


def image(**facts):
    usual = {"engine": Engine("engine", True), "name": "n", "runtime": None, "python": "3.12.1"}
    usual |= {"executable": "/opt/python/bin/python3", "machine": "x86_64", "libc": ""}
    usual |= {"installed": [], "modules": [], "runs_from": [], "id_maps": ["", ""]}
    usual["boot_id"] = Path("/proc/sys/kernel/random/boot_id").read_text()
    return Image(**usual | facts)


@pytest.mark.parametrize(
    ("id_map", "user"),
    [
        ("0 0 4294967295", "501:20"),
        ("0 501 1\n1 100000 65536", "0:0"),  # rootless
        ("0 1 501\n501 0 1\n502 502 65035", "501:501"),  # rootless, with keep-id
        ("0 231072 65536", None),  # Docker's userns-remap
    ],
)
def test_code_runs_as_whoever_is_the_user_outside(tmp_path, monkeypatch, id_map, user):
    monkeypatch.setattr("os.geteuid", lambda: 501)
    monkeypatch.setattr("os.getegid", lambda: 20)
    if user:
        assert image(id_maps=[id_map] * 2).user_for(str(tmp_path)) == user
    else:
        with pytest.raises(SandboxError, match=r"would not be yours\. Use a rootless engine"):
            image(id_maps=[id_map] * 2).user_for(str(tmp_path))


@pytest.mark.parametrize("read_only", [False, True])
def test_a_workspace_cannot_cover_what_the_container_runs(tmp_path, read_only):
    access = Access(folder=str(tmp_path), read_only=read_only)
    with pytest.raises(UsageError, match=r"needs its own .*/venv/bin\. Move the files"):
        grant({}, access, image(runs_from=[f"{tmp_path}/venv/bin"]))


def test_gvisor_has_room_for_its_own_threads():
    assert "--pids-limit=1128" in command(runtime="runsc", processes=10)


@pytest.mark.parametrize(("disk_mb", "size"), [(8, "size=8m"), (256, "size=64m")])
def test_the_tmpfs_is_at_most_64_mb(disk_mb, size):
    assert [word for word in command(disk_mb=disk_mb) if word.endswith(size)]


def test_images_are_pinned(install, monkeypatch):
    engine = install()
    assert engine.pin(None) == DEFAULT_IMAGE
    assert engine.pin("mine:latest") == f"sha256:{ID}"
    monkeypatch.setenv("ENACTOR_CONTAINER_IMAGE", "cd" * 32)
    assert engine.pin(None) == "cd" * 32
    monkeypatch.setenv("ENACTOR_CONTAINER_IMAGE", "--privileged")
    with pytest.raises(UsageError):
        engine.pin(None)


def test_podman_is_known_under_any_name(install):
    assert install(version="podman version 5").name == "podman"


@pytest.mark.parametrize(
    ("script", "remedy"),
    [
        ({"inspect": "echo No such image >&2; exit 1"}, f"docker pull {DEFAULT_IMAGE}"),
        ({"inspect": "echo Cannot connect >&2; exit 1"}, "Cannot connect. Start its service"),
        ({"inspect": """echo '[{"Id": "a", "Config": {"Volumes": {"/v": {}}}}]'"""}, "VOLUME"),
        ({"run": "echo Unknown option: -P >&2; exit 2"}, "Python 3.11 or later"),
        ({"run": "echo mounts denied >&2; exit 125"}, "share the workspace, TMPDIR"),
        ({"run": "echo no cpu controller >&2; exit 125"}, "no cpu controller. Check that"),
    ],
)
def test_a_refusal_gives_the_remedy(install, script, remedy):
    install(**script)
    with pytest.raises(SandboxError, match=remedy):
        open_container(Container(), Limits(), ())


@pytest.mark.usefixtures("install")
@pytest.mark.parametrize(
    ("platform", "remedy"), [("linux", "Install Podman"), ("darwin", "Docker"), ("win32", "WSL 2")]
)
def test_no_engine_or_windows(monkeypatch, platform, remedy):
    monkeypatch.setattr(sys, "platform", platform)
    with pytest.raises(SandboxError, match=remedy):
        open_sandbox(Container(), Limits(), ())


@pytest.mark.parametrize(
    ("files", "caps"),
    [
        (
            {"memory.max": "2097152", "pids.max": "9", "cpu.max": "200000 100000"},
            {"memory_mb": 2, "processes": 9, "cpus": 2},
        ),
        ({"memory.max": "max", "pids.max": "max", "cpu.max": "max 100000"}, {}),
        ({}, {}),
    ],
)
def test_caps_are_read_from_the_cgroup(tmp_path, files, caps):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cgroup_caps(str(tmp_path)) == caps
