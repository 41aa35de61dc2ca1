"""A tools file. Each effect is a line in a file, and variables say when its process is to die."""

import errno
import functools
import itertools
import os
import signal
import threading

from enactor import idempotency_key, tool
from enactor.journal import _contents

_steps = 0


def _step():
    """KILL is "step delay": SIGKILL comes that many seconds after that step."""
    global _steps
    step, delay = os.environ.get("KILL", "-1 0").split()
    if _steps == int(step):
        threading.Timer(float(delay), os.kill, [os.getpid(), signal.SIGKILL]).start()
    _steps += 1


def _append(name, line):
    with open(name, "a") as file:
        file.write(f"{line}\n")


@tool(effect="write")
def pay(number: int) -> str:
    _step()
    _append("keys", idempotency_key())
    _append("effects", number)
    if name := os.environ.get("SIGNAL_IN_PAY"):
        os.kill(os.getpid(), signal.Signals[name])
        threading.Event().wait()
    if pipe := os.environ.get("HOLD_IN_PAY"):
        with open(pipe) as held:
            held.read()
    return f"receipt {number}"


@tool
def bump() -> None:
    _append("effects", "bump")


@tool(effect="read")
def look(number: int) -> int:
    _step()
    _append("reads", number)
    if name := os.environ.get("SIGNAL_IN_LOOK"):
        os.kill(os.getpid(), signal.Signals[name])
        threading.Event().wait()
    return number * 10


_step()


def _fail_at(step, how):
    """At that one of the host's changes to the folder `work`, be killed or find the disk full."""
    steps, folder = itertools.count(), os.path.realpath("work")

    def interposed(stock, *args, **options):
        fd = options.get("dir_fd", options.get("src_dir_fd", args[0]))
        where = os.path.realpath(f"/proc/self/fd/{fd}") if isinstance(fd, int) else ""
        writes = stock is not os_open or args[1] & os.O_CREAT
        if writes and f"{where}/".startswith(f"{folder}/") and next(steps) == int(step):
            _append("faults", how)
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return stock(*args, **options)

    os_open = os.open
    for name in ("open", "fsync", "mkdir", "rename", "unlink", "rmdir"):
        setattr(os, name, functools.partial(interposed, getattr(os, name)))


if fault := os.environ.get("FAULT"):
    _fail_at(*fault.split())
if os.environ.get("KEEP_NOTHING"):  # as for files that are too large
    _contents.MAX_FILE_BYTES = 0
