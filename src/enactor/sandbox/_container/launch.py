"""Starting a container, and saying how it is confined or why it did not start."""

import functools
import json
import math
import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import msgpack

from enactor._errors import SandboxError, UsageError
from enactor.guest.wire import control
from enactor.sandbox._container.engine import (
    NOBODY,
    SCRATCH,
    Engine,
    caps,
    new_name,
    remedy,
    run_command,
    scratch_mb,
    stderr_tail,
)
from enactor.sandbox._container.image import survey
from enactor.sandbox._container.mounts import grant
from enactor.sandbox._container.options import Container
from enactor.sandbox._container.relay import ContainerProcess
from enactor.sandbox._contract import NOTHING, Access, Limits, Sandbox
from enactor.sandbox._processes import explaining_shortage
from enactor.sandbox._supervised.pipes import Pipes
from enactor.sandbox._supervised.sandbox import SupervisedSandbox

_AUTHORITY = "/dev/shm/.egress-ca.pem"  # the root is read-only, and code tidies /tmp
_GUEST = Path(control.__file__).parents[1]


def open_container(
    options: Container, limits: Limits, preload: tuple[str, ...], access: Access = NOTHING
) -> Sandbox:
    engine = Engine.find(options.engine)
    image = engine.pin(options.image)
    launcher = _Launcher(engine, image, options.runtime, limits, preload, access)
    return SupervisedSandbox(launcher.launch, limits, access.copying)


@dataclass(frozen=True)
class _Launcher:
    engine: Engine
    image: str
    runtime: str | None
    limits: Limits
    preload: tuple[str, ...]
    access: Access

    def launch(self) -> tuple[Pipes, dict[str, Any]]:
        if not self.access.egress:
            return self._launch(None)
        with explaining_shortage():
            ours, theirs = control.pair()
        with ours:
            pipes, config = self._launch(theirs)
            pipes.proxy = ours.detach(), self.access.egress
            return pipes, config

    def _launch(self, proxy: socket.socket | None) -> tuple[Pipes, dict[str, Any]]:
        try:
            pipes, process = self._start(proxy)
        except BaseException:
            if proxy:
                proxy.close()
            raise
        try:
            hello = answer = pipes.receive()
            if hello["kind"] == "hello" and (answer := pipes.receive())["kind"] == "ready":
                return pipes, self._config(hello)
        except BaseException:
            pipes.close()
            raise
        pipes.close()
        cause = stderr_tail(answer["cause"]) if "cause" in answer else process.stderr_tail
        if answer["kind"] == "bad_preload":
            raise UsageError(
                f"Cannot preload: {cause}. Install it in the image, or remove it from `preload`."
            )
        if answer["kind"] == "refused":
            raise SandboxError(f"{cause}.")
        advice = remedy(self.engine, self.image, self.runtime, cause)
        raise SandboxError(f"The container did not start: {cause}. {advice}")

    def _start(self, proxy: socket.socket | None) -> tuple[Pipes, ContainerProcess]:
        name, spec, access, user, mounts = new_name(), self._spec(), self.access, NOBODY, []
        if access.folder:
            image = survey(self.engine, self.image, self.runtime, self.preload)
            mounts, user = grant(spec, access, image), image.user_for(access.folder)
        if access.egress:
            from enactor.sandbox._supervised.proxy import authority

            spec["egress"], spec["authority"] = list(access.egress), authority().pem
            spec["authority_path"] = _AUTHORITY
        command = run_command(
            self.engine,
            name=name,
            image=self.image,
            runtime=self.runtime,
            limits=self.limits,
            program=boot_program(),
            user=user,
            mounts=mounts,
        )
        first_bytes = boot_payload(spec, self.preload)
        with explaining_shortage():
            pipes = Pipes()
            try:
                return pipes, ContainerProcess(
                    self.engine, name, command, first_bytes, pipes, proxy=proxy
                )
            except OSError:
                pipes.close()
                raise

    def _spec(self) -> control.Spec:
        first_core = int.from_bytes(os.urandom(2))  # so that sessions spread over the cores
        return control.Spec(
            tier="container",
            scratch=SCRATCH,
            seconds=self.limits.seconds,
            memory_mb=self.limits.memory_mb,
            cpus=[first_core + offset for offset in range(caps(self.limits)["cpus"])],
            processes=self.limits.processes,
            disk_mb=self.limits.disk_mb if self._writes_to_host else scratch_mb(self.limits),
        )

    @property
    def _writes_to_host(self) -> bool:
        return bool(self.access.folder) and not self.access.read_only

    def _config(self, hello: dict[str, Any]) -> dict[str, Any]:
        """No code has run yet, so what the container says of itself can be believed."""
        asked, found = caps(self.limits), hello["caps"]
        kept = {limit: cap for limit, cap in asked.items() if found.get(limit, math.inf) <= cap}
        return {
            "backend": "container",
            "tier": "container",
            "tables": hello["tables"],
            "engine": self.engine.name,
            "image": self.image,
            "runtime": self.runtime,
            "python": hello["python"],
            "guards": hello["guards"],
            # The caps on memory and processes are looser than the limits, which stay soft.
            "hard": [] if self._writes_to_host else ["disk_mb"],
            "caps": {**kept, "disk_mb": scratch_mb(self.limits)},
        }


def boot_program() -> str:
    return _sources()["_enactor_guest/container/boot.py"]


def boot_payload(spec: control.Spec, preload: tuple[str, ...]) -> bytes:
    """The first bytes of the container's input, as the boot program reads them."""
    body = json.dumps({"sources": _sources(), "arguments": {"spec": spec, "preload": preload}})
    return len(body).to_bytes(8) + body.encode()


@functools.cache
def _sources() -> dict[str, str]:
    # Without its compiled half, which suits only the host's Python, msgpack runs as pure Python.
    packages = {"_enactor_guest": _GUEST, "msgpack": Path(msgpack.__file__).parent}
    packages["cloudpickle"] = Path(cloudpickle.__file__).parent
    return {
        f"{package}/{file.relative_to(folder).as_posix()}": file.read_text(encoding="utf-8")
        for package, folder in packages.items()
        for file in folder.rglob("*.py")
    }
