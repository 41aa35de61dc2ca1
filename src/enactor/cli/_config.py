"""enactor.toml: read, and checked so that no misspelt setting is silently ignored."""

import contextlib
import dataclasses
import functools
import json
import operator
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, cast, get_args, get_origin, get_type_hints

from pydantic import (
    BaseModel,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_core import ErrorDetails

from enactor._errors import UsageError
from enactor._text import meant_key
from enactor._user_text import syntax_hint
from enactor.cli._files import read_config_text
from enactor.serve import ServerLimits
from enactor.session import Settings, WorkspaceSettings
from enactor.tools import ToolOptions, ToolSearch

_FILE_NAME = "enactor.toml"
_MISNAMED = re.compile(r"\.?enactor\.toml(\.txt|\.toml)?\s*", re.IGNORECASE)
_TOML_SLIPS = {
    r"^\s*\[tools\.[^\"']*[*?]": 'Put a glob in quotes, as in [tools."get_*"].',
    r"(^|\s)//|^\s*;": "Start a comment with #.",
    r"^\s*[\w-]+\s*:": "Write key = value.",
    r",\s*}": "Remove the comma before the }.",
    r"=\s*\[?\s*(?!true\b|false\b)[A-Za-z/~.*]": "Put text in quotes.",
}
_TOO_BIG = "It is nested too deeply, or has a number that is too long."
# What a person is told to write, by the type of the setting.
_EXPECTED: dict[Any, str] = {
    str: "text in quotes",
    bool: "true or false",
    int: "a number",
    float: "a number",
    Path: "a folder's path in quotes",
    **dict.fromkeys((list[str], Sequence[str]), 'a list of names, like ["a", "b"]'),
    Mapping[str, int]: "a table of whole numbers, like { send_notice = 5 }",
    dict[str, Any]: "a table, like [model_settings]",
    dict[str, dict[str, Any]]: "a table for each server, like [servers.NAME]",
    Mapping[str, dict[str, Any]]: (
        'a table for each tool or glob, like [tools."get_*"] (a tools file goes in --tools)'
    ),
    dict[str, dict[str, str]]: (
        'a table of headers for each host, like { "api.example.com" = { X-Key = "${KEY}" } }'
    ),
}
_MAY_BE_SECRET = (("model_settings",), ("servers",), ("workspace",), ("workspace", "credentials"))
_NOT_SETTINGS = (("path",), ("recalled",), ("policy", "rules"))

Key = tuple[str, ...]


def _beside_file(path: object, info: ValidationInfo) -> Path:
    if not (isinstance(path, str) and path):
        raise ValueError("not a path")
    return Path(cast(Path, info.context), os.path.expanduser(path))


_Folder = Annotated[Path | None, PlainValidator(_beside_file)]


class _WorkspaceTable(WorkspaceSettings):
    path: _Folder = None


class Config(Settings):
    """The settings of enactor.toml. Those of a table are described by the table's class.

    Attributes:
        model: The model, as `provider:name`.
        helper_model: A model that code can call, with `ask_model` and `delegate`. If its provider
            is that of `model`, it shares `base_url`.
        model_settings: Pydantic AI's settings for the model, such as `max_tokens` and
            `temperature`.
        base_url: The model's server, if it is not the provider's own. Its key is in
            `$ENACTOR_MODEL_API_KEY`. It is not used if `--model` names another provider.
        mode: How the model acts: `direct`, `code`, `hybrid` or `auto`.
        context_tokens: The size of the model's context window, for a model whose window Enactor
            cannot look up.
        backend: The kind of sandbox: `auto`, `native`, `container`, `monty` or `ray`.
        skills: A folder of Agent Skills, where code also saves functions. It is relative to this
            file.
        preload: Modules to import once, before any sandbox starts. Code then does not wait for
            them.
        limits: Limits on a session's code, over all the processes that it starts.
        policy: Which calls run, ask or are denied. The strictest match wins. If nothing matches, a
            tool with `effect="write"` asks and the rest run.
        budget: Caps on one run, however often it is paused and resumed.
        search: How a model finds its tools when there are too many to send.
        workspace: A folder of yours as the code's working directory. `path` is relative to this
            file, and `--workspace` replaces it. A credential may name a variable, as in
            `${API_TOKEN}`.
        container: How containers are made. It is used only if `backend` is `container`.
        mcp: Files of MCP servers, relative to this file.
        servers: MCP servers that are described in place. Each `[servers.NAME]` table has the keys
            of an entry in an MCP file, such as `command` or `url`.
        tools: Options for the tools that a name or a glob matches, as in `[tools."get_*"]`. They
            apply to every tool that a command loads.
        serve: The limits of `enactor serve`. They apply to `/v1/messages` too.
    """

    skills: _Folder = None
    workspace: _WorkspaceTable = Field(default_factory=_WorkspaceTable)
    mcp: list[str] = Field(default=[])  # relative to the file
    servers: dict[str, dict[str, Any]] = Field(default={}, repr=False)
    tools: Mapping[str, dict[str, Any]] = {}  # options of `tool`, by glob
    serve: ServerLimits = ServerLimits()
    path: Path | None = None  # of the file itself
    # Tables like `tools`, from a stored run.
    recalled: list[dict[str, dict[str, Any]]] = Field(default=[])

    @field_validator("path", "recalled", mode="before")
    @classmethod
    def _is_no_setting(cls, _: object) -> None:
        raise ValueError("not a setting")

    @field_validator("search")
    @classmethod
    def _model_beside_file(cls, search: ToolSearch, info: ValidationInfo) -> ToolSearch:
        """A model's folder is looked for beside the file, wherever the command is run."""
        if isinstance(model := search.embeddings, str):
            folder = cast(Path, info.context) / model
            if folder.is_dir():
                return dataclasses.replace(search, embeddings=folder)
        return search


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
        config = _validate(table, path.absolute().parent)
        _check_servers(config.servers)
        ToolOptions(config.tools)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    # A server's numbers become arguments and variables, so 1.0 must stay as it was written.
    return config.model_copy(update={"path": path.absolute(), "servers": table.get("servers", {})})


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
        raise UsageError(_TOO_BIG) from None


def _validate(table: dict[str, Any], folder: Path) -> Config:
    """As JSON, in which strict mode takes a table for a dataclass, and still no "1" for a 1."""
    try:
        # No setting takes a date, nor the [null] that stands for one.
        written = json.dumps(table, default=lambda _: [None])
        plain = json.dumps(json.loads(written, parse_float=_whole_if_exact))
        return Config.model_validate_json(plain, strict=True, extra="forbid", context=folder)
    except ValidationError as errors:
        raise UsageError(_explain(errors.errors()[0], table)) from None
    except (RecursionError, ValueError):
        raise UsageError(_TOO_BIG) from None


def _whole_if_exact(text: str) -> float:
    """1e4 is a fair way to write a count."""
    return int(number) if (number := float(text)).is_integer() else number


def _explain(error: ErrorDetails, table: dict[str, Any]) -> str:
    """Pydantic's own message would echo secrets, and speak of Python's types."""
    if isinstance(cause := error.get("ctx", {}).get("error"), UsageError):
        return str(cause)
    if not error["loc"]:
        return _TOO_BIG
    types, key = _types(Config), tuple(map(str, error["loc"][:2]))
    if types.get(key[:1]) in _EXPECTED:  # the rest is a place inside the value
        key = key[:1]
    if key not in types:
        return _no_such_setting(key, list(types))
    value: Any = functools.reduce(operator.getitem, key, table)
    expected = _EXPECTED.get(types[key], "a table")
    if types[key] is int and isinstance(value, float):
        expected = "a positive whole number"
    given = "" if key in _MAY_BE_SECRET else f", not {value!r}"
    return f"{_spelled(key)} must be {expected}{given}."


@functools.cache
def _types(table: type, parent: Key = ()) -> dict[Key, Any]:
    """Every setting and its type. Of a union, the first is the one that TOML can spell."""
    hints = get_type_hints(table)
    is_model = issubclass(table, BaseModel)
    types = {}
    for name in cast(BaseModel, table).model_fields if is_model else hints:
        if (key := (*parent, name)) not in _NOT_SETTINGS:
            is_union = get_origin(hint := hints[name]) in (Union, UnionType)
            types[key] = get_args(hint)[0] if is_union else hint
            if types[key] not in _EXPECTED:
                types |= _types(types[key], key)
    return types


def _check_servers(servers: Mapping[str, Mapping[str, Any]]) -> None:
    """Refuse slips and misplaced settings. Other keys may have come with a copied entry."""
    for name, entry in servers.items():
        from enactor.tools import ENTRY_KEYS

        table = f"servers.{name}"
        known = [*((table, key) for key in ENTRY_KEYS), *_types(Config)]
        for typed in entry:
            if typed not in ENTRY_KEYS and meant_key(typed, [key[-1] for key in known], 0.8):
                raise UsageError(_no_such_setting((table, typed), known))


def _no_such_setting(key: Key, keys: list[Key]) -> str:
    # Of two keys with one name, the first is meant, unless the other is in the table at hand.
    siblings = [known for known in keys if known[:-1] == key[:-1]]
    by_name = {known[-1]: known for known in (*reversed(keys), *siblings)}
    advice = f"Use one of: {', '.join(known[-1] for known in siblings)}."
    if close := meant_key(key[-1], by_name):
        meant = by_name[close]
        is_table = meant in (("servers",), ("tools",)) or any(known[:-1] == meant for known in keys)
        place = ", above the first table" if len(meant) < len(key) and not is_table else ""
        advice = f"Did you mean {_spelled(meant)}{place}?"
    return f"There is no setting {_spelled(key)}. {advice}"


def _spelled(key: Key) -> str:
    return f"`{key[-1]}`" + "".join(f" in [{table}]" for table in key[:-1])
