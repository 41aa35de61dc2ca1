"""`run_shell`, and what programs need to work in a workspace."""

import builtins
import contextlib
import os
import re
import subprocess
import sys
import time
from functools import wraps
from typing import Any

from .interpreter.replay import recorder
from .interpreter.replay.commands import as_before

# `git add` goes on past a tracked file that is hidden.
_GIT_SETTINGS = "[user]\nname = Enactor\nemail = enactor@sandbox.invalid\n[add]\nignoreErrors\n"
_GIT = re.compile(r"\bgit\b")


def install(workspace: str) -> None:
    """In a worker that is confined already."""
    os.environ.update(
        PATH=f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",  # `python` is this one
        PYTHONDONTWRITEBYTECODE="1",
        # git gives up on a file that it can see but not read.
        GIT_CONFIG_NOSYSTEM="1",
        GIT_ATTR_NOSYSTEM="1",
        GIT_CEILING_DIRECTORIES=os.path.dirname(workspace),
    )
    # At home, so that a repository's own identity wins.
    with contextlib.suppress(OSError), open(os.path.expanduser("~/.gitconfig"), "x") as settings:
        settings.write(_GIT_SETTINGS)

    _date_commits_of_subprocess()

    def run_shell(command: str, *, capture: bool = True) -> dict[str, Any]:
        """Run a shell command in the workspace. Returns its exit_status, stdout and stderr.

        With capture=False, the output is printed as it comes instead.
        """
        if not isinstance(command, str):
            raise TypeError(f"run_shell takes the command as a str, not {type(command).__name__}")
        sys.stdout.flush()
        done = subprocess.run(
            ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh", "-c", "--", command],
            cwd=workspace,
            env=_git_dates("git") | os.environ,
            stdin=subprocess.DEVNULL,
            capture_output=capture,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        # A signal is reported as a shell would.
        status = done.returncode if done.returncode >= 0 else 128 - done.returncode
        output = {"stdout": done.stdout, "stderr": done.stderr} if capture else {}
        return {"exit_status": status, **{k: as_before(command, v) for k, v in output.items()}}

    run_shell.__qualname__ = run_shell.__name__
    vars(builtins)["run_shell"] = run_shell


def _date_commits_of_subprocess() -> None:
    stock = subprocess.Popen.__init__

    @wraps(stock)
    def start(self: Any, args: Any, *rest: Any, **options: Any) -> None:
        given = os.environ if options.get("env") is None else options["env"]
        if not rest and _GIT.search(str(args)) and "GIT_COMMITTER_DATE" not in given:
            options["env"] = {**_git_dates("git subprocess"), **given}
        stock(self, args, *rest, **options)

    subprocess.Popen.__init__ = start  # type: ignore[method-assign]


def _git_dates(key: str) -> dict[str, str]:
    """From the tape, so that a replayed commit has the hash that it had."""
    now = int(time.time())
    date = f"@{recorder.tape.settle(key, now) if recorder.tape else now} {time.strftime('%z')}"
    return {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
