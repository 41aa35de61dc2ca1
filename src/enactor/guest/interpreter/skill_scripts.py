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
from pathlib import Path
from typing import Any

from ..wire.skills import LOAD_FILES
from .tools import Toolbox

_WORD = re.compile(r"""(\bcd\s+)?((?:"[^"]*"|'[^']*'|\\.|[^\s;|&<>()"'\\])+)""")
_HERE_DOCUMENT = re.compile(
    r"""(?<!<)<<-?[ \t]*['"\\]?(\w+)[^\n]*\n(?P<text>.*?)^\t*\1$""", re.DOTALL | re.MULTILINE
)
_SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".R")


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

        from .replay.commands import as_before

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
            resolved, taken = _with_paths(command, files, root)
            done = subprocess.run(
                [
                    "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh",
                    *("-c", "--", _python_alias() + resolved),
                ],
                cwd=root if in_skill_folder else None,
                env=_environment(root),
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                check=False,
            )
            if not in_skill_folder:
                done.stderr += _keep_output(taken, files, root)
        # The copy is gone, and in a replay it may have another path.
        stdout, stderr = (
            as_before(command, text.replace(root, "$SKILL_DIR"))
            for text in (done.stdout, done.stderr)
        )
        if done.returncode and not in_skill_folder and any(f"'{p}'" in stderr for p in files):
            stderr += "Hint: if it expects to run in the skill's folder, pass in_skill_folder=True."
        status = done.returncode if done.returncode >= 0 else 128 - done.returncode
        return {"exit_status": status, "stdout": stdout, "stderr": stderr}


def _unpack(files: Mapping[str, bytes], root: str) -> None:
    for path, data in files.items():
        os.makedirs(os.path.dirname(target := os.path.join(root, path)), exist_ok=True)
        with open(target, "xb", opener=lambda name, flags: os.open(name, flags, 0o700)) as file:
            file.write(_as_run(path, data))


def _as_run(path: str, data: bytes) -> bytes:
    """A shell takes the CR of a Windows line for part of a word."""
    is_shell = path.endswith(".sh")
    return data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n") if is_shell else data


def _environment(root: str) -> dict[str, str]:
    first = {"PATH": os.path.dirname(sys.executable), "PYTHONPATH": root}  # `python` is this one
    paths = {k: os.pathsep.join(filter(None, [v, os.environ.get(k)])) for k, v in first.items()}
    return {**os.environ, **paths, "SKILL_DIR": root, "PYTHONDONTWRITEBYTECODE": "1"}


def _python_alias() -> str:
    """Some systems have only `python3`, and a sandbox may forbid a link to it."""
    if os.path.exists(os.path.join(os.path.dirname(sys.executable), "python")):
        return ""
    return f'python() {{ {shlex.quote(sys.executable)} "$@"; }}; '


def _with_paths(command: str, files: Mapping[str, bytes], root: str) -> tuple[str, list[str]]:
    """The command, and the paths in it that were taken for the skill's but may be its output.

    The first script is the skill's. Of other paths, the user's own come first.
    """
    has_script = has_moved = False
    written: set[str] = set()
    taken: list[str] = []
    texts = [range(*found.span("text")) for found in _HERE_DOCUMENT.finditer(command)]

    def resolved(word: re.Match[str]) -> str:
        nonlocal has_script, has_moved
        try:
            [given] = shlex.split(word[2])
        except ValueError:
            return word[0]
        if any(word.start() in text for text in texts):
            return word[0]
        path, lead = os.path.normpath(given), word[1] or ""
        before = command[: word.start()].rstrip(" ")[-1:]
        has_script |= given == "-m" or "SKILL_DIR" in given
        has_moved |= bool(lead)
        if before == ">":
            written.add(path)
        # A bare word such as `assets` is more likely to be an option's value than a folder.
        is_folder = (lead or "/" in given) and any(p.startswith(f"{path}/") for p in files)
        if path in written or not (path in files or is_folder):
            return word[0]
        is_script = bool(lead or path.endswith(_SCRIPTS) or _interpreter(files.get(path, b"")))
        if (has_script or not is_script) and os.path.lexists(given):
            return word[0]
        has_script |= is_script
        if not has_moved and f"SKILL_DIR/{path}" not in command:
            taken.append(path)
        if before in "\n;|&(" and not is_folder:
            lead = _interpreter(files[path])
        return lead + shlex.quote(os.path.join(root, path) + "/" * given.endswith("/"))

    return _WORD.sub(resolved, command), taken


def _keep_output(paths: list[str], files: Mapping[str, bytes], root: str) -> str:
    """`--out README.md` meant the working directory. Returns what could not be put there."""
    problems = ""
    for given in paths:
        top = Path(root, given)
        for file in filter(Path.is_file, [top, *sorted(top.rglob("*"))]):
            path = str(file.relative_to(root))
            try:
                data = file.read_bytes()
                is_new = path not in files or data != _as_run(path, files[path])
                if is_new and not os.path.lexists(path):
                    Path(path).parent.mkdir(parents=True, exist_ok=True)
                    Path(path).write_bytes(data)
            except OSError as error:
                problems += f"{path} was not written: {error.strerror}.\n"
    return problems


def _interpreter(script: bytes) -> str:
    """From its #! line, since scratch space may forbid programs."""
    line = script[:200].decode("utf-8-sig", "replace").partition("\n")[0].strip()
    return f"{line[2:]} " if line.startswith("#!") else ""
