"""Starting a container, and saying how it is confined or why it did not start."""

import functools
import json
import math
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import msgpack

from enactor._errors import SandboxError, UsageError
from enactor.guest.wire import control
from enactor.sandbox._container.engine import (
    SCRATCH,
    Engine,
    caps,
    run_command,
    scratch_mb,
    stderr_tail,
)
from enactor.sandbox._container.options import Container
from enactor.sandbox._container.relay import ContainerProcess
from enactor.sandbox._contract import Limits, Sandbox
from enactor.sandbox._processes import explaining_shortage
from enactor.sandbox._supervised.pipes import Pipes
from enactor.sandbox._supervised.sandbox import SupervisedSandbox

_NO_PYTHON = re.compile(r"python3.*(not found|no such file)|unknown option: -P", re.IGNORECASE)

_GUEST = Path(control.__file__).parents[1]


def open_container(options: Container, limits: Limits, preload: tuple[str, ...]) -> Sandbox:
    if sys.platform != "linux":
        raise SandboxError(
            "The container backend needs a Linux host. Run Enactor in WSL 2 or a Linux VM, or "
            "choose backend='monty'."
        )
    engine = Engine.find(options.engine)
    launcher = _Launcher(engine, engine.pin(options.image), options.runtime, limits, preload)
    return SupervisedSandbox(launcher.launch, limits)


@dataclass(frozen=True)
class _Launcher:
    engine: Engine
    image: str
    runtime: str | None
    limits: Limits
    preload: tuple[str, ...]

    def launch(self) -> tuple[Pipes, dict[str, Any]]:
        pipes, process = self._start()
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
        raise SandboxError(f"The container did not start: {cause}. {self._remedy(cause)}")

    def _start(self) -> tuple[Pipes, ContainerProcess]:
        name = f"enactor-{os.urandom(8).hex()}"
        command = run_command(
            self.engine,
            name=name,
            image=self.image,
            runtime=self.runtime,
            limits=self.limits,
            program=boot_program(),
        )
        first_bytes = boot_payload(self._spec(), self.preload)
        with explaining_shortage():
            pipes = Pipes()
            try:
                return pipes, ContainerProcess(self.engine, name, command, first_bytes, pipes)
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
            disk_mb=scratch_mb(self.limits),
        )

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
            "hard": ["disk_mb"],
            "caps": {**kept, "disk_mb": scratch_mb(self.limits)},
        }

    def _remedy(self, cause: str) -> str:
        engine = self.engine.name
        if _NO_PYTHON.search(cause):
            return "Use an image that has Python 3.11 or later on its PATH, as `python3`."
        if self.runtime and self.runtime in cause:
            return f"Check that the runtime {self.runtime} is installed and set up for {engine}."
        trial = f"{engine} run --rm --cpus=1 --memory=256m {self.image} python3 -V"
        return f"Check that this works: {trial}"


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
