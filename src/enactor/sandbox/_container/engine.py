"""Podman or Docker: finding it, asking it about an image, and all that it is to enforce."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from enactor._errors import SandboxError
from enactor.sandbox._container.options import Container
from enactor.sandbox._contract import Limits
from enactor.sandbox._processes import GUEST_ENVIRONMENT

# python:3.12-slim, for every platform.
DEFAULT_IMAGE = (
    "docker.io/library/python"
    "@sha256:aa943ce411423c7582288f18707ff66eddcbaeb510502d747a72aeb34f30d159"
)
_PINNED = re.compile(r"(.+@sha256:|sha256:)?[0-9a-f]{64}")
_NO_SUCH_IMAGE = re.compile(r"no such (image|object)|image not known", re.IGNORECASE)
_NO_PYTHON = re.compile(r"python3.*(not found|no such file)|unknown option: -P", re.IGNORECASE)
_NO_MOUNT = re.compile(r"statfs|bind source path|mounts denied|not shared", re.IGNORECASE)
_ANSWER_SECONDS = 20.0

SCRATCH = "/tmp"
NOBODY = "65534:65534"
_MAX_SCRATCH_MB = 64
_OWN_MEMORY_MB = 192  # the relay, the supervisor and what it preloads
_OWN_PROCESSES = 3  # the relay, the supervisor and the parked checkpoint
_FEWEST_PROCESSES = 16  # a runtime needs threads of its own to start a container
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY", "NO_PROXY")

_ISOLATION = (
    "--network=none",
    "--read-only",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    "--ipc=private",
    "--shm-size=1m",  # enough for the semaphores of `multiprocessing`
)
_LIFETIME = ("--rm", "--pull=never", "--init=false", "--no-healthcheck", "--stop-timeout=0")
_TRANSPORT = ("--interactive", "--log-driver=none")  # a log would keep every tool's result
_PODMAN = (
    "--read-only-tmpfs=false",  # or /run and /var/tmp would be writable, with no cap
    "--pid=private",
    "--no-hosts",
    "--env-host=false",
    "--http-proxy=false",
    "--detach-keys=",  # or two bytes in a tool's result would detach it
)
# Docker copies each proxy, password and all, from its own settings unless it is given a value.
_DOCKER = tuple(f"--env={name}=" for proxy in _PROXIES for name in (proxy, proxy.lower()))


class Mount(NamedTuple):
    source: str
    target: str
    is_writable: bool = False

    @property
    def flag(self) -> str:
        """Both engines read it as a row of CSV, so a path may hold any character."""
        fields = ["type=bind", f"source={self.source}", f"target={self.target}"]
        fields += [] if self.is_writable else ["readonly"]
        return "--mount=" + ",".join('"' + field.replace('"', '""') + '"' for field in fields)


@dataclass(frozen=True)
class Engine:
    path: str
    is_podman: bool

    @classmethod
    def find(cls, wanted: str | None) -> "Engine":
        names = [wanted] if wanted else ["podman", "docker"]
        path = next(filter(None, map(shutil.which, names)), None)
        if path is None:
            raise SandboxError(
                f"The container backend cannot find {' or '.join(names)}. Install Podman or "
                "Docker, or choose backend='native'."
            )
        # Not by its name: `docker` is often a script that runs Podman.
        return cls(path, is_podman="podman" in _ask(path, "--version").stdout.lower())

    @property
    def name(self) -> str:
        return "podman" if self.is_podman else "docker"

    def pin(self, wanted: str | None) -> str:
        """A name for a local image that can never come to mean another."""
        image = wanted or os.environ.get("ENACTOR_CONTAINER_IMAGE") or DEFAULT_IMAGE
        Container(image=image)  # the variable gets the same check as the argument
        answer = _ask(self.path, "image", "inspect", image)
        if answer.returncode and _NO_SUCH_IMAGE.search(answer.stderr):
            raise SandboxError(
                f"The image {image} is not here, and Enactor never pulls one. "
                f"Run: {self.name} pull {image}"
            )
        try:
            (facts,) = json.loads(answer.stdout)
            digits = facts["Id"].removeprefix("sha256:")
            volumes = (facts.get("Config") or {}).get("Volumes")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise SandboxError(
                f"{self.name} does not work: {stderr_tail(answer.stderr)}. Start its service, "
                f"and check that `{self.name} info` succeeds for this user."
            ) from None
        if volumes:
            raise SandboxError(
                f"The image {image} declares volumes ({', '.join(volumes)}), which would let code "
                "fill the host's disk. Use an image without VOLUME."
            )
        return image if _PINNED.fullmatch(image) else f"sha256:{digits}"

    def remove(self, container: str) -> None:
        _ask(self.path, "rm", "--force", container)

    def run_once(
        self,
        image: str,
        runtime: str | None,
        program: Sequence[str],
        seconds: float,
        *,
        user: str,
        mounts: Sequence[Mount] = (),
    ) -> subprocess.CompletedProcess[str]:
        """A fixed program of our own and its arguments, in a container like a session's."""
        name = new_name()
        command = run_command(
            self,
            name=name,
            image=image,
            runtime=runtime,
            limits=Limits(),
            program=program[0],
            user=user,
            mounts=mounts,
        )
        try:
            return _ask(*command, *program[1:], seconds=seconds)
        except BaseException:
            with contextlib.suppress(SandboxError):
                self.remove(name)
            raise


def new_name() -> str:
    return f"enactor-{os.urandom(8).hex()}"


def remedy(engine: Engine, image: str, runtime: str | None, cause: str) -> str:
    """For a container that did not start."""
    if _NO_PYTHON.search(cause):
        return "Use an image that has Python 3.11 or later on its PATH, as `python3`."
    if _NO_MOUNT.search(cause):
        return (
            f"A workspace needs {engine.name} to see this machine's folders: use a local engine, "
            "and share the workspace, TMPDIR and the package cache with its virtual machine."
        )
    if runtime and runtime in cause:
        return f"Check that the runtime {runtime} is installed and set up for {engine.name}."
    trial = f"{engine.name} run --rm --cpus=1 --memory=256m {image} python3 -V"
    return f"Check that this works: {trial}"


def stderr_tail(stderr: str) -> str:
    """The end of what an engine said, safe to show: a container may have written it."""
    lines = [line for line in stderr.splitlines() if line.strip()]
    text = "".join(filter(str.isprintable, " ".join(lines[-4:])))
    return text[-600:].rstrip(".") or "it gave no reason"


def _ask(
    engine: str, *arguments: str, seconds: float = _ANSWER_SECONDS
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [engine, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise SandboxError(f"{engine} does not answer. Restart its service.") from None
    except OSError as error:
        raise SandboxError(f"Cannot run {engine}: {error.strerror}. Reinstall it.") from None


def scratch_mb(limits: Limits) -> int:
    return min(limits.disk_mb, _MAX_SCRATCH_MB)


def caps(limits: Limits) -> dict[str, int]:
    """What the container needs in all for its code to have `limits`."""
    return {
        # A checkpoint may hold the old version of every page, and files are memory too.
        "memory_mb": 2 * limits.memory_mb + scratch_mb(limits) + _OWN_MEMORY_MB,
        "cpus": min(limits.cpus, os.cpu_count() or 1),
        "processes": limits.processes + _OWN_PROCESSES,
    }


def _pids_limit(processes: int, runtime: str | None) -> int:
    if runtime is None or os.path.basename(runtime) in ("runc", "crun"):
        return max(processes, _FEWEST_PROCESSES)
    # A runtime with its own kernel spends threads of the host under the same cap, several for
    # each process, and gVisor panics when it runs out. The watchdog keeps the exact limit.
    return 8 * processes + 1024


def run_command(
    engine: Engine,
    *,
    name: str,
    image: str,
    runtime: str | None,
    limits: Limits,
    program: str,
    user: str = NOBODY,
    mounts: Sequence[Mount] = (),
) -> list[str]:
    cap = caps(limits)
    megabytes = scratch_mb(limits)
    return [
        *(engine.path, "run", f"--name={name}"),
        *_ISOLATION,
        f"--user={user}",
        *_LIFETIME,
        *_TRANSPORT,
        *(_PODMAN if engine.is_podman else _DOCKER),
        *([f"--runtime={runtime}"] if runtime else []),
        f"--memory={cap['memory_mb']}m",
        f"--memory-swap={cap['memory_mb']}m",  # memory and swap together, so no swap
        f"--cpus={cap['cpus']}",
        f"--pids-limit={_pids_limit(cap['processes'], runtime)}",
        f"--tmpfs={SCRATCH}:rw,exec,nosuid,nodev,mode=1777,size={megabytes}m",
        *(mount.flag for mount in mounts),
        "--workdir=/",
        *(f"--env={variable}={value}" for variable, value in GUEST_ENVIRONMENT.items()),
        *("--entrypoint=python3", image, "-s", "-P", "-X", "utf8", "-c", program),
    ]
