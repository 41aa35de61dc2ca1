"""enactor.toml: read, and checked so that no misspelt setting is silently ignored."""

import contextlib
import dataclasses
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from enactor._errors import UsageError
from enactor._spelling import meant_key
from enactor._user_text import syntax_hint
from enactor.cli._files import read_config_text
from enactor.gate import Budget, Policy
from enactor.sandbox import Container, Limits
from enactor.serve import ServerLimits
from enactor.session import Settings, WorkspaceSettings
from enactor.tools import ToolSearch

_FILE_NAME = "enactor.toml"
_MISNAMED = re.compile(r"\.?enactor\.toml(\.txt|\.toml)?\s*", re.IGNORECASE)
_TOML_SLIPS = {
    r"(^|\s)//|^\s*;": "Start a comment with #.",
    r"^\s*[\w-]+\s*:": "Write key = value.",
    r",\s*}": "Remove the comma before the }.",
    r"=\s*\[?\s*(?!true\b|false\b)[A-Za-z/~.*]": "Put text in quotes.",
}


class Config(Settings):
    path: Path | None = None
    mcp: list[str] = Field(default=[])  # relative to the file
    servers: dict[str, Any] = Field(default={}, repr=False)
    serve: ServerLimits = ServerLimits()


@dataclass(frozen=True)
class _Kind:
    description: str
    fits: Callable[[Any], bool]


_TABLE = _Kind("a table", lambda value: isinstance(value, dict))
_TEXT = _Kind("text in quotes", lambda value: isinstance(value, str))
_FOLDER = _Kind("a folder's path in quotes", lambda value: isinstance(value, str) and value != "")
_NUMBER = _Kind("a number", lambda value: type(value) in (int, float))
_NAMES = _Kind(
    'a list of names, like ["a", "b"]',
    lambda value: isinstance(value, list) and all(map(_TEXT.fits, value)),
)
_COUNTS = _Kind(
    "a table of whole numbers, like { send_notice = 5 }",
    lambda value: isinstance(value, dict) and all(type(most) is int for most in value.values()),
)
_SERVERS = _Kind(
    "a table for each server, like [servers.NAME]",
    lambda value: isinstance(value, dict) and all(map(_TABLE.fits, value.values())),
)
_SWITCH = _Kind("true or false", lambda value: isinstance(value, bool))
_HEADERS = _Kind(
    'a table of headers for each host, like { "api.example.com" = { X-Key = "${KEY}" } }',
    lambda value: (
        isinstance(value, dict)
        and all(
            _TABLE.fits(each) and all(map(_TEXT.fits, each.values())) for each in value.values()
        )
    ),
)
_KEYS: dict[tuple[str, ...], _Kind] = {
    **{(name,): _TEXT for name in ("model", "base_url", "mode", "backend")},
    ("skills",): _FOLDER,
    ("context_tokens",): _NUMBER,
    ("preload",): _NAMES,
    ("mcp",): _NAMES,
    ("servers",): _SERVERS,
    ("limits",): _TABLE,
    **{("limits", limit.name): _NUMBER for limit in dataclasses.fields(Limits)},
    ("policy",): _TABLE,
    **{("policy", decision): _NAMES for decision in ("allow", "ask", "deny")},
    ("budget",): _TABLE,
    **{("budget", cap): _NUMBER for cap in ("tokens", "cost")},
    ("budget", "calls"): _COUNTS,
    ("search",): _TABLE,
    ("search", "budget_tokens"): _NUMBER,
    ("search", "embeddings"): _TEXT,
    ("workspace",): _TABLE,
    ("workspace", "path"): _FOLDER,
    ("workspace", "read_only"): _SWITCH,
    **{("workspace", name): _NAMES for name in ("packages", "egress", "expose")},
    ("workspace", "credentials"): _HEADERS,
    ("container",): _TABLE,
    **{("container", choice.name): _TEXT for choice in dataclasses.fields(Container)},
    ("serve",): _TABLE,
    **{("serve", limit.name): _NUMBER for limit in dataclasses.fields(ServerLimits)},
}


def find_config(folder: Path) -> Path | None:
    """The folder's enactor.toml. One that is misnamed is an error, or its policy would be lost."""
    if os.path.lexists(path := folder / _FILE_NAME):
        return path
    with contextlib.suppress(OSError):
        if misnamed := sorted(filter(_MISNAMED.fullmatch, os.listdir(folder))):
            raise UsageError(
                f"The file {folder / misnamed[0]} is not read under that name. "
                f"Rename it to {_FILE_NAME}, or pass it as --config."
            )
    return None


def load_config(path: Path | None) -> Config:
    """A file that is named must exist. The default one need not."""
    if not (path := path or find_config(Path())):
        return Config()
    text = read_config_text(path)
    try:
        table = _parse(text)
        _check(table)
        built = {"limits": Limits, "policy": Policy, "container": Container, "budget": Budget}
        table |= {name: kind(**table.get(name, {})) for name, kind in built.items()}
        table["search"] = _search(table.get("search", {}), path.absolute().parent)
        table["serve"] = ServerLimits(**table.get("serve", {}))
        workspace = table.get("workspace", {})
        if "path" in workspace:
            workspace["path"] = path.absolute().parent / os.path.expanduser(workspace["path"])
        table["workspace"] = WorkspaceSettings(**workspace)
        if "skills" in table:
            table["skills"] = path.absolute().parent / os.path.expanduser(table["skills"])
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return Config.model_construct(path=path.absolute(), **table)


def _search(table: dict[str, Any], folder: Path) -> ToolSearch:
    """A model's folder is looked for beside the file, wherever the command is run."""
    if (model := table.get("embeddings")) and (folder / model).is_dir():
        table = table | {"embeddings": folder / model}
    return ToolSearch(**table)


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        last_line = text.rstrip().count("\n") + 1
        cause = str(error).replace("end of document", f"line {last_line}, the end of the file")
        line = re.search(r"\(at line (\d+)", cause)
        hint = syntax_hint(text, int(line[1]), _TOML_SLIPS) if line else ""
        raise UsageError(f"This is not valid TOML: {cause}.{hint}") from None
    except (RecursionError, ValueError):
        raise UsageError("It is nested too deeply, or has a number that is too long.") from None


def _check(table: Mapping[str, Any], parents: tuple[str, ...] = ()) -> None:
    for name, value in table.items():
        key = (*parents, name)
        if key not in _KEYS:
            raise UsageError(
                f"There is no setting {_spelled(key)}. {_suggestion(key, list(_KEYS))}"
            )
        if not _KEYS[key].fits(value):
            may_be_secret = _KEYS[key] in (_SERVERS, _HEADERS) or key == ("workspace",)
            given = "" if may_be_secret else f", not {value!r}"
            raise UsageError(f"{_spelled(key)} must be {_KEYS[key].description}{given}.")
        if _KEYS[key] is _TABLE:
            _check(value, key)
        elif _KEYS[key] is _SERVERS:
            _check_servers(value)


def _check_servers(servers: Mapping[str, Mapping[str, Any]]) -> None:
    """Refuse slips and misplaced settings. Other keys may have come with a copied entry."""
    from enactor.tools import ENTRY_KEYS

    names = [*ENTRY_KEYS, *(key[-1] for key in _KEYS)]
    for name, entry in servers.items():
        for typed in entry:
            if typed not in ENTRY_KEYS and meant_key(typed, names, 0.8):
                table = f"servers.{name}"
                known = [*((table, key) for key in ENTRY_KEYS), *_KEYS]
                key = (table, typed)
                raise UsageError(f"There is no setting {_spelled(key)}. {_suggestion(key, known)}")


def _suggestion(key: tuple[str, ...], keys: list[tuple[str, ...]]) -> str:
    # Of two keys with one name, the first is meant, unless the other is in the table at hand.
    siblings = [known for known in keys if known[:-1] == key[:-1]]
    by_name = {known[-1]: known for known in (*reversed(keys), *siblings)}
    if close := meant_key(key[-1], by_name):
        meant = by_name[close]
        is_too_low = len(meant) < len(key) and _KEYS[meant] not in (_TABLE, _SERVERS)
        return f"Did you mean {_spelled(meant)}{', above the first table' if is_too_low else ''}?"
    return f"Use one of: {', '.join(known[-1] for known in siblings)}."


def _spelled(key: tuple[str, ...]) -> str:
    return f"`{key[-1]}`" + "".join(f" in [{table}]" for table in key[:-1])
