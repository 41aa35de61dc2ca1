"""`run_skill`: a command of an Agent Skill, run on a copy of its files that came through the gate.

So it needs no mount, works on any machine, and a replay gets the files from the journal. Each
command has a copy of its own: what it does to that is lost.
"""

import os
import re
import shlex
import sys
import threading
from collections.abc import Mapping
from typing import Any

from ..wire.skills import LOAD_FILES
from .tools import Toolbox

_WORD = re.compile(r"""(\bcd\s+)?((?:"[^"]*"|'[^']*'|\\.|[^\s;|&<>()"'\\])+)""")


class SkillScripts:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self.files: dict[str, Mapping[str, bytes]] = {}  # by skill
        self.begin_action()

    def begin_action(self) -> None:
        self._loading = threading.Lock()  # a thread that a rollback ended may hold the old one

    def run_skill(
        self, name: str, command: str, *, stdin: str = "", in_skill_folder: bool = False
    ) -> dict[str, Any]:
        """Run a skill's shell command. Returns its exit_status, stdout and stderr.

        It runs in the working directory, and a word that names a file of the skill means that
        file. $SKILL_DIR is the skill's folder. With in_skill_folder=True it runs there instead,
        and what it writes there is lost.
        """
        import subprocess
        import tempfile

        if not (isinstance(name, str) and isinstance(command, str)):
            raise TypeError(
                'run_skill takes two str, as in run_skill("pdf", "python scripts/x.py")'
            )
        with self._loading:  # one read for each skill, or a replay could differ
            if name not in self.files:
                self.files[name] = self._toolbox.call(LOAD_FILES, name=name)
        files = self.files[name]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            _unpack(files, root := os.path.join(scratch, name))
            done = subprocess.run(
                [
                    "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh",
                    *("-c", "--", _python_alias() + _with_paths(command, files, root)),
                ],
                cwd=root if in_skill_folder else None,
                env=_environment(root),
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                check=False,
            )
        # The copy is gone, and in a replay it may have another path.
        stdout, stderr = (text.replace(root, "$SKILL_DIR") for text in (done.stdout, done.stderr))
        if done.returncode and not in_skill_folder and any(f"'{p}'" in stderr for p in files):
            stderr += "Hint: if it expects to run in the skill's folder, pass in_skill_folder=True."
        status = done.returncode if done.returncode >= 0 else 128 - done.returncode
        return {"exit_status": status, "stdout": stdout, "stderr": stderr}


def _unpack(files: Mapping[str, bytes], root: str) -> None:
    for path, data in files.items():
        os.makedirs(os.path.dirname(target := os.path.join(root, path)), exist_ok=True)
        if path.endswith(".sh"):  # a shell takes the CR of a Windows line for part of a word
            data = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        with open(target, "xb", opener=lambda name, flags: os.open(name, flags, 0o700)) as file:
            file.write(data)


def _environment(root: str) -> dict[str, str]:
    first = {"PATH": os.path.dirname(sys.executable), "PYTHONPATH": root}  # `python` is this one
    paths = {k: os.pathsep.join(filter(None, [v, os.environ.get(k)])) for k, v in first.items()}
    return {**os.environ, **paths, "SKILL_DIR": root, "PYTHONDONTWRITEBYTECODE": "1"}


def _python_alias() -> str:
    """Some systems have only `python3`, and a sandbox may forbid a link to it."""
    if os.path.exists(os.path.join(os.path.dirname(sys.executable), "python")):
        return ""
    return f'python() {{ {shlex.quote(sys.executable)} "$@"; }}; '


def _with_paths(command: str, files: Mapping[str, bytes], root: str) -> str:
    """The first of the skill's paths is its script. Of the others, the user's own come first."""
    has_script = False

    def resolved(word: re.Match[str]) -> str:
        nonlocal has_script
        try:
            [given] = shlex.split(word[2])
        except ValueError:
            return word[0]
        path = os.path.normpath(given)
        # A bare word such as `assets` is more likely to be an option's value than a folder.
        is_folder = (word[1] or "/" in given) and any(p.startswith(f"{path}/") for p in files)
        if not (path in files or is_folder) or (has_script and os.path.lexists(given)):
            return word[0]
        has_script, lead = True, word[1] or ""
        if command[: word.start()].rstrip(" ")[-1:] in "\n;|&(" and not is_folder:
            lead = _interpreter(files[path])
        return lead + shlex.quote(os.path.join(root, path))

    return _WORD.sub(resolved, command)


def _interpreter(script: bytes) -> str:
    """From its #! line, since scratch space may forbid programs."""
    line = script[:200].decode("utf-8-sig", "replace").partition("\n")[0].strip()
    return f"{line[2:]} " if line.startswith("#!") else ""
