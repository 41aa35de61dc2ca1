"""Options, the command line and refusals, against scripts that stand in for an engine."""

import json
import sys

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from enactor import Container, Limits, SandboxError, UsageError
from enactor.guest.container.cell import cgroup_caps
from enactor.sandbox import open_sandbox
from enactor.sandbox._container.engine import DEFAULT_IMAGE, Engine, run_command
from enactor.sandbox._container.launch import open_container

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
