"""A real engine and image for the container backend. Nothing is pulled."""

import fcntl
import functools
import glob
import hashlib
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from enactor import Container

_PYTHON = "/usr/bin/python3"
_PROGRAMS = ("sh", "cat", "echo", "sleep", "ls", "true")
_FOR_WORKSPACES = ("bash", "cp", "env", "git", "grep", "mkdir", "mv", "rm")
# Podman's own defaults are above what root may set on a machine without CAP_SYS_RESOURCE, and
# crun refuses hybrid cgroups.
_SETTINGS = Path(__file__).with_name("containers.conf")


@functools.cache
def container_backend() -> Container:
    """Podman, with an image of the system's own Python. The image is built once."""
    assert shutil.which("podman"), "These tests need Podman: apt-get install podman runc python3"
    os.environ.setdefault("CONTAINERS_CONF", str(_SETTINGS))
    return Container(engine="podman", image=build_image(_python_files()))


@functools.cache
def workspace_backend() -> Container:
    """The same, with git and the usual programs."""
    container_backend()
    files = [*_python_files(*_FOR_WORKSPACES), "/bin/bash", "/usr/share/git-core/templates"]
    return Container(engine="podman", image=build_image(files))


def podman(*arguments, check=True):
    done = subprocess.run(["podman", *arguments], capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout.strip()


def build_image(files, *changes):
    """The tag of an image that holds `files` of this machine."""
    stamps = [(file, os.stat(file).st_mtime) for file in files]
    digest = hashlib.sha256(repr((stamps, changes)).encode()).hexdigest()
    tag = f"localhost/enactor-test:{digest[:12]}"
    with _SETTINGS.open() as lock, tempfile.NamedTemporaryFile(suffix=".tar") as archive:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a second worker's import would move the tag
        if not podman("images", "--quiet", tag):
            with tarfile.open(archive.name, "w", dereference=True) as tar:
                for file in files:
                    tar.add(file, filter=_without_bulk)
            options = [f"--change={change}" for change in ("ENV PATH=/usr/bin:/bin", *changes)]
            podman("import", *options, archive.name, tag)
    return tag


def _python_files(*more):
    library = _output(_PYTHON, "-c", "import os; print(os.path.dirname(os.__file__))").strip()
    programs = [_PYTHON, "/bin/sh", *(f"/usr/bin/{name}" for name in (*_PROGRAMS, *more))]
    linked = _output("ldd", *programs, *glob.glob(f"{library}/lib-dynload/*.so"))
    shared = set(re.findall(r"(/\S+) \(0x", linked))
    shared |= {*glob.glob("/lib/*/libgcc_s.so.1"), *glob.glob("/usr/share/zoneinfo")}
    return [library, *programs, *sorted(shared)]


def _without_bulk(member):
    return None if re.search(r"/(test|config-3[^/]*|posix|right)$", member.name) else member


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
