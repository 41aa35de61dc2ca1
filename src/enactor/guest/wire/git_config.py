"""Reading a git config, to tell the settings that are only data from those that may run something.

Git adds settings that run commands with most releases, so it is the harmless ones that are listed.
"""

import os
import re
import stat

MAX_BYTES = 1 << 20
Setting = tuple[str, str]  # as in `git config --list`, but with the value as it is written

_TOKEN = re.compile(
    r"""[ \t\r\n]++ | [#;][^\n]*+
    | \[ (?P<section>[A-Za-z0-9.-]++) (?:[ \t]++ "(?P<subsection>(?:[^"\\\n]|\\[^\n])*+)")? \]
    | (?P<key>[A-Za-z][A-Za-z0-9-]*+) [ \t]*+
      (?: = (?P<value>(?:[^"\\\n#;] | \\. | "(?:[^"\\\n]|\\.)*+")*+) (?=[\n#;]) | (?=\n) )""",
    re.VERBOSE | re.DOTALL,
)
_HARMLESS = re.compile(
    r"""core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|eol
        |precomposeunicode|autocrlf|safecrlf|quotepath|abbrev|whitespace|compression|longpaths)
    | (user|author|committer)\.(name|email) | (advice|color|status|log)\..+ | init\.defaultbranch
    | branch\..+\.(remote|pushremote|merge|rebase|description) | branch\.(sort|autosetup\w+)
    | remote\..+\.(url|pushurl|fetch|push|tagopt|prune|mirror) | fetch\.prune | safe\.directory
    | pull\.(rebase|ff) | push\.(default|autosetupremote|followtags) | merge\.(ff|conflictstyle)
    | (commit|tag)\.gpgsign | (gc|maintenance)\.auto | rebase\.auto(stash|squash)
    | diff\.(renames|algorithm) | rerere\.enabled | extensions\.(objectformat|refstorage)""",
    re.VERBOSE,
)
_ADDRESSES = ("remote", "pushremote", "url", "pushurl")
_NAMES_A_PROGRAM = re.compile(r"^-|::")  # an option for ssh, or a remote helper


def read(path: str) -> bytes:
    """Nothing, if there is no such file. Raises ValueError for one that cannot be a config."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except FileNotFoundError:
        return b""
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
            raise ValueError("not a git config")
        return os.read(fd, MAX_BYTES)
    finally:
        os.close(fd)


def commands(contents: bytes) -> list[Setting]:
    """The settings that are not known to be harmless. Raises ValueError if git might differ."""
    text = os.fsdecode(contents).removeprefix("\ufeff").replace("\r\n", "\n") + "\n"
    found, section, position = [], "", 0
    while position < len(text):
        if not (token := _TOKEN.match(text, position)) or "\0" in token[0]:
            raise ValueError("not a git config")
        position = token.end()
        if token["section"]:
            subsection = token["subsection"]
            section = token["section"].lower() + ("" if subsection is None else f".{subsection}")
        elif token["key"]:
            key, value = token["key"].lower(), (token["value"] or "").strip(" \t")
            is_program = key in _ADDRESSES and _NAMES_A_PROGRAM.search(_unquoted(value))
            if is_program or not _HARMLESS.fullmatch(f"{section}.{key}"):
                found.append((f"{section}.{key}", value))
    return found


def paths_named(config: str, depth: int = 0, repository: str = "") -> list[str]:
    """The hooks and the further configs to which this one sends git."""
    try:
        settings = commands(read(config))
    except (OSError, ValueError):
        return []
    repository, found = repository or os.path.dirname(config), []
    for name, value in settings:
        if name in ("core.hookspath", "core.fsmonitor") and value not in ("", "true", "false"):
            is_bare = os.path.basename(repository) != ".git"
            top = repository if is_bare else os.path.dirname(repository)
            found.append(os.path.join(top, _unquoted(value)))
        elif re.fullmatch(r"include(if\..*)?\.path", name) and depth < 3:
            included = os.path.join(os.path.dirname(config), _unquoted(value))
            found += [included, *paths_named(included, depth + 1, repository)]
    return found


def _unquoted(value: str) -> str:
    return value.replace("\\\n", "").replace('"', "").strip()
