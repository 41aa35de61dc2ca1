"""A command line that runs a program with the confinement that code has."""

import json
import os
import shutil
import sys
from collections.abc import Sequence

from enactor._errors import SandboxError, UsageError
from enactor.sandbox._contract import Limits

_NO_DEADLINE = 1e9  # a server lives as long as its session; each of its calls has a timeout


def confine(command: Sequence[str], readable: Sequence[str], limits: Limits) -> list[str]:
    """It may read its own file and `readable`, besides what code may. It has no network."""
    if sys.platform != "linux":
        raise SandboxError("Only Linux can start a program in the sandbox. Start it on the host.")
    from enactor.sandbox._native.booting import BOOT, package_folders
    from enactor.sandbox._native.fork_server import new_spec, shared_server

    program = shutil.which(command[0])
    if program is None:
        raise UsageError(f"There is no program {command[0]!r} to start in the sandbox.")
    paths = [os.path.abspath(os.path.expanduser(path)) for path in (program, *readable)]
    for path in paths:
        if not os.path.exists(path):
            raise UsageError(f"The sandbox cannot be given {path}, which does not exist.")
    spec = new_spec(limits, shared_server(()).find_best_tier(), first_core=os.getpid())
    settings = {
        "spec": spec | {"seconds": _NO_DEADLINE},
        "readable": paths,
        "packages": package_folders(),
    }
    boot = os.path.join(os.path.dirname(BOOT), "boot_program.py")
    return [sys.executable, "-I", "-S", boot, json.dumps(settings), paths[0], *command[1:]]
