"""IPython's syntax, which models bring from notebooks. What only sets up a display is ignored.

The rest is explained, and nothing runs. Only a line that Python's parser rejects is looked at, so
a `%` in a string or before an operand is safe.
"""

import re
from collections.abc import Container

from enactor._text import clip
from enactor.session._preflight import faulty_line, refusal, source_lines

_MAGIC = re.compile(
    r"""[ \t]*+ (?:[\w, ]++=[ \t]*+)?
    (?: %%?(?P<name>[A-Za-z]\w*+) | !++(?!=) | (?=(?:pip3?|conda|python3?\ -m\ pip)\ install\ ) )
    [ \t]*+ (?P<rest>[^\r\n]*+)""",
    re.VERBOSE,
)
_SUSPECT = re.compile(rf"(?<![^\r\n]){_MAGIC.pattern}", re.VERBOSE)
_IDLE = re.compile(
    r"""([ \t]*+) (% (?: matplotlib | autoreload | aimport | xmode | colors | pprint | autosave
    | config\ ++(?:Inline|Completer|IPCompleter)\w*+
    | (?:re)?load_ext\ ++(?:autoreload|(?:lab_|nb_|jupyter_)black)
    ) \b [^;]*+)""",
    re.VERBOSE,
)
_INSTALL = re.compile(r"(?:\S++ -m |uv )?(?:pip3?|conda|mamba) install\b")
_MOST_IGNORED = 20  # each costs a parse

_SHELLS = ("bash", "sh", "script", "system", "sx")
_COMMANDS = ("pip", "conda", "mamba", "uv", "ls", "cat", "cp", "mv", "rm", "mkdir")
_IN_PYTHON = {
    **dict.fromkeys(("time", "timeit"), "Read time.perf_counter() before and after the code."),
    **dict.fromkeys(("writefile", "file"), "Use pathlib.Path(name).write_text(text)."),
    **dict.fromkeys(("env", "set_env"), "Use os.environ."),
    **dict.fromkeys(("who", "whos"), "Use dir()."),
    "capture": "Remove the line, or use contextlib.redirect_stdout.",
    "cd": "Use os.chdir(path).",
    "pwd": "Use os.getcwd().",
    "run": "Use runpy.run_path(path).",
    "sql": "Use sqlite3, or a tool.",
}


def without_idle_magics(code: str) -> str:
    """`code`, with lines such as `%matplotlib inline` as comments. No line moves."""
    for _ in range(_MOST_IGNORED):
        if "%" not in code or not (found := _first_magic(code)):
            break
        lines, number = source_lines(code), found[0]
        if not (idle := _IDLE.fullmatch(lines[number - 1])):
            break
        lines[number - 1] = f"{idle[1]}{'pass  ' if idle[1] else ''}# {idle[2]}"
        code = "".join(lines)
    return code


def refuse_magics(code: str, functions: Container[str], installer: str | None) -> str | None:
    """The error to show in place of running `code`, with what this session has instead."""
    if not (found := _first_magic(code)):
        return None
    number, magic = found
    name, command = magic["name"], magic["rest"].strip()
    if name in _COMMANDS:
        name, command = None, f"{name} {command}".strip()
    if name in _SHELLS:
        name, command = None, ""
    if name:
        advice = _IN_PYTHON.get(name, "Remove the line, or write it in Python.")
    elif _INSTALL.match(command):
        advice = "Remove the line, and import the package. "
        advice += f"If it is missing, call {installer}([name])." if installer else _NO_INSTALLER
    elif "run_shell" in functions:
        argument = repr(command) if 0 < len(command) < 200 else "command"
        advice = f"Use run_shell({argument}), which returns exit_status, stdout and stderr."
    else:
        advice = "Use Python's own functions, or the tools."
    subject = f"%{clip(name, 40)} is a notebook's magic" if name else "this is a shell command"
    return refusal(code, number, f"SyntaxError: {subject}, and only Python runs here. {advice}")


_NO_INSTALLER = "None can be installed in this session."


def _first_magic(code: str) -> tuple[int, re.Match[str]] | None:
    if not (suspect := _SUSPECT.search(code)):
        return None
    # What follows a cell's magic need not be Python, and the parser may blame that.
    is_first = not code[: suspect.start()].strip()
    number = len(source_lines(code[: suspect.start()])) if is_first else faulty_line(code)
    lines = source_lines(code)
    magic = _MAGIC.match(lines[number - 1]) if 0 < number <= len(lines) else None
    return (number, magic) if magic else None
