"""The `mcpServers` files of other clients. No message quotes a value, which may be a secret."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, unquote, urlsplit

from enactor._errors import UsageError
from enactor._text import meant_key, nearest
from enactor._user_text import NotText, RepeatedKey, decode_text, syntax_hint, without_repeats
from enactor.tools._headers import header_fault
from enactor.tools._mcp.oauth_settings import OAuthSettings, read_oauth
from enactor.tools._secrets import Secrets, is_secret_name
from enactor.tools._tool import Options, is_duration

# An unclosed string or comment matches to the end, so that no text is scanned twice.
_STRING = r'"(?>(?:[^"\\]++|\\.?)*)"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])", re.DOTALL)


def parse_jsonc(text: str) -> Any:
    """JSON with comments and trailing commas. They become spaces, so an error's place is true."""
    plain = _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))
    return json.loads(plain, object_pairs_hook=_object)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Only keys that stand in for comments may be repeated."""
    without_repeats([pair for pair in pairs if not pair[0].startswith(("//", "#", "_comment"))])
    return dict(pairs)


def _blank(match: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", match[0]) if match[1] else match[0]


_REFERENCE = re.compile(r"\$\{(?:(env|input):(?!-))?([A-Za-z_][\w-]*)(?::-([^}]*))?\}")


def expand(text: str, places: Mapping[str, str], secrets: Secrets) -> str:
    """`places` are the variables that name folders, and are no secret."""

    def value_of(match: re.Match[str]) -> str:
        scope, name, default = match.groups()
        if scope == "input":
            raise UsageError(f"only an editor can ask for {match[0]}. Use a ${{VARIABLE}} instead.")
        if name in places:
            return places[name]
        value = os.environ.get(name)
        if not value and default is not None:
            return str(default)
        if value is None:
            raise UsageError(f"the environment variable {name} is not set. Set it.")
        secrets.note(name, value)
        return value

    return _REFERENCE.sub(value_of, text)


Given: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

# Those whose misspelling would change what a server is given, or what it may do.
_VITAL_KEYS = (
    *("command", "args", "env", "cwd", "sandbox", "url", "headers", "oauth", "disabled", "enabled"),
    *("trustAnnotations", "trust_annotations"),
    *("disabledTools", "excludeTools", "enabledTools", "includeTools"),
)
ENTRY_KEYS = (*_VITAL_KEYS, "type", "timeout", "transport", "httpUrl", "serverUrl", "auth")
# Those of `tool` that hold a tool back. In an entry, they would look like a protection.
_TOOL_OPTIONS = {
    name.replace("_", "") for name in Options.__annotations__.keys() - {"timeout", "examples"}
}
_SHAPE = '{"mcpServers": {"NAME": {"command": ...}}}'
_JSON_SLIPS = {
    r"(^|[\s,{\[])#": "Start a comment with //.",
    r"[{\[:,]\s*'|^\s*'": "Use double quotes.",
}
_CALL_SECONDS, _START_SECONDS = 60, 30
_MOST_SECONDS = 3600  # some clients count in milliseconds, so a larger number is that


@dataclass(frozen=True, repr=False)
class Program:
    command: list[str]
    env: dict[str, str]
    cwd: Path
    sandbox: list[str] | None  # the paths that it may read, if it is to be confined


@dataclass(frozen=True, repr=False)
class Endpoint:
    url: str
    headers: dict[str, str]
    is_sse: bool
    oauth: OAuthSettings | None  # None if the entry has another way in


@dataclass(frozen=True)
class ServerConfig:
    name: str
    address: Program | Endpoint
    trust_annotations: bool
    call_seconds: float
    start_seconds: float
    secrets: Secrets
    excluded: list[str]
    included: list[str] | None  # None for all
    source: tuple[str, ...] = ()  # the flag that names its file, if it has one

    def offers(self, definition: object) -> bool:
        name = _name_in(definition)
        is_excluded = any(_excludes(glob, name) for glob in self.excluded)
        return not is_excluded and (self.included is None or name in self.included)

    def slips(self, definitions: list[Any]) -> Iterator[str]:
        """A misspelt exclusion leaves its tool on offer. One that is like no tool is only stale."""
        names = [*map(_name_in, definitions)]
        for glob in self.excluded:
            if not any(_excludes(glob, name) for name in names):
                for near in nearest(glob, map(_name_in, filter(self.offers, definitions))):
                    yield f"has no tool {glob!r} to leave out, and offers {near!r}."


def _name_in(definition: object) -> str:
    name = definition.get("name") if isinstance(definition, Mapping) else None
    return name if isinstance(name, str) else ""


def _excludes(glob: str, name: str) -> bool:
    return name == glob or fnmatchcase(name, glob)


@dataclass
class ServerList:
    """The servers of one or more configs, and the entries that cannot be used."""

    folder: Path = field(default_factory=Path.cwd)  # where a server with no `cwd` starts
    trust_annotations: bool = True
    timeout: float | None = None
    servers: list[ServerConfig] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def read(self, config: Given, base: Path | None = None, toml: Path | None = None) -> None:
        """`base` is the folder that a dict's relative `cwd` starts from, and `toml` its file."""
        source = ("--config", str(toml)) if toml else ()
        if isinstance(config, Mapping):
            entries = _entries(config, "The MCP config")
        elif isinstance(config, str | os.PathLike):
            path = Path(config).expanduser()
            entries, base = _entries(_load(path), f"The MCP file {path}"), path.absolute().parent
            source = ("--mcp", str(path.absolute()))
        else:
            raise UsageError(f"The MCP config must be a path or a dict, not {_kind(config)}.")
        for name, entry in entries.items():
            try:
                if not isinstance(entry, Mapping):
                    raise UsageError(f"its entry must be an object, not {_kind(entry)}.")
                reader = _EntryReader(entry, self.folder, base or self.folder)
                if not reader.flag("disabled", False) and reader.flag("enabled", True):
                    self.servers.append(self._server(str(name), reader, source))
            except UsageError as error:
                self.faults.append(f"The MCP server {name!r} cannot be used: {error}")

    def _server(self, name: str, reader: "_EntryReader", source: tuple[str, ...]) -> ServerConfig:
        reader.refuse_tool_options()
        reader.refuse_misspelt_keys()
        is_trusted = all(reader.flag(k, True) for k in ("trustAnnotations", "trust_annotations"))
        seconds = reader.timeout() or self.timeout
        return ServerConfig(
            name,
            reader.address(),
            self.trust_annotations and is_trusted,
            seconds or _CALL_SECONDS,
            seconds or _START_SECONDS,
            reader.secrets,
            excluded=reader.names("disabledTools", "excludeTools") or [],
            included=reader.names("enabledTools", "includeTools"),
            source=source,
        )


def _load(path: Path) -> Any:
    if str(path).lstrip().startswith("{"):
        raise UsageError("The MCP config is JSON text. Pass its file's path, or parse it first.")
    try:
        if (text := decode_text(path.read_bytes())).strip():
            return parse_jsonc(text)
        fault = f"is empty. It must look like {_SHAPE}."
    except OSError as error:
        fault = f"cannot be read: {error.strerror}. Check the path."
    except NotText as error:
        fault = f"{error}. Save it as UTF-8."
    except RepeatedKey as error:
        fault = f"is ambiguous: {error}. Rename or remove one."
    except json.JSONDecodeError as error:
        fault = f"is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}."
        fault += syntax_hint(text, error.lineno, _JSON_SLIPS)
    except (ValueError, RecursionError):
        fault = "is nested too deeply, or has a number that is too long."
    raise UsageError(f"The MCP file {path} {fault}")


def _entries(document: object, subject: str) -> Mapping[str, Any]:
    root = document if isinstance(document, Mapping) else {}
    tables = [root[key] for key in ("servers", "mcpServers") if key in root]
    if not tables or not all(isinstance(table, Mapping) for table in tables):
        raise UsageError(f"{subject} must look like {_SHAPE}.")
    return {name: entry for table in tables for name, entry in table.items()}


def _kind(value: object) -> str:
    return type(value).__name__


def _is_tool_option(key: object) -> bool:
    return re.sub("[-_]", "", str(key).lower()) in _TOOL_OPTIONS


class _EntryReader:
    """Keys that are unlike any that it knows are other clients' settings, and are passed over."""

    def __init__(self, entry: Mapping[str, Any], folder: Path, base: Path) -> None:
        self.secrets = Secrets()
        self._entry = {key: value for key, value in entry.items() if value is not None}
        self._folder, self._base = folder, base
        workspace = base.parent if base.name in (".vscode", ".cursor") else base
        self._places = {"workspaceFolder": str(workspace), "userHome": os.path.expanduser("~")}

    def refuse_tool_options(self) -> None:
        advice = 'Use [tools."GLOB"] in enactor.toml, or mcp_tools(options=...).'
        if key := next(filter(_is_tool_option, self._entry), None):
            raise UsageError(f"its `{key}` is an option of tools, and is not read here. {advice}")
        if isinstance(table := self._entry.get("options"), Mapping):
            inner = (key for each in table.values() if isinstance(each, Mapping) for key in each)
            if any(map(_is_tool_option, (*table, *inner))):
                raise UsageError(f"its `options` is not read. {advice}")

    def refuse_misspelt_keys(self) -> None:
        for key in map(str, self._entry):
            if key in ENTRY_KEYS:
                continue
            meant = "sandbox" if "sandbox" in key.lower() else meant_key(key, _VITAL_KEYS, 0.8)
            is_moot = meant == "sandbox" and self._entry.get(key) is False
            if meant and meant not in self._entry and not is_moot:
                raise UsageError(f"its `{key}` is not read. Did you mean `{meant}`?")

    def flag(self, key: str, default: bool) -> bool:
        if not isinstance(value := self._entry.get(key, default), bool):
            raise UsageError(f"its `{key}` must be true or false.")
        return value

    def names(self, *spellings: str) -> list[str] | None:
        lists = {key: self._entry[key] for key in spellings if key in self._entry}
        for key, names in lists.items():
            if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
                raise UsageError(f"its `{key}` must be a list of tools' names.")
        return [name for names in lists.values() for name in names] if lists else None

    def timeout(self) -> float | None:
        if "timeout" not in self._entry:
            return None
        number: float = self._entry["timeout"]
        if not is_duration(number):
            raise UsageError("its `timeout` must be a positive number of seconds.")
        return number / 1000 if number > _MOST_SECONDS else number

    def address(self) -> Program | Endpoint:
        entry = self._entry
        url_key = next((key for key in ("url", "httpUrl", "serverUrl") if key in entry), None)
        if ("command" in entry) == bool(url_key):
            raise UsageError("it must have either a `command` or a `url`.")
        kind = re.sub("[-_]", "", str(entry.get("type", entry.get("transport", ""))).lower())
        if kind not in (("", "http", "streamablehttp", "sse") if url_key else ("", "stdio")):
            raise UsageError('its `type` must be "stdio" for a command; "http" or "sse" for a url.')
        return self._endpoint(url_key, kind) if url_key else self._program()

    def _program(self) -> Program:
        entry = self._entry
        if "envFile" in entry:
            raise UsageError("its `envFile` is not read. List the variables under `env`.")
        if not isinstance(args := entry.get("args", []), list | tuple):
            raise UsageError("its `args` must be a list.")
        command = [os.path.expanduser(self._text("command", entry["command"]))]
        command += [self._text("args", arg) for arg in args]
        for before, word in pairwise(command):
            name, _, value = (word if "=" in word else f"{before}={word}").partition("=")
            if is_secret_name(name) and not os.path.exists(name):
                self.secrets.note(name, value)
        cwd = self._folder
        if "cwd" in entry:
            cwd = self._base / os.path.expanduser(self._text("cwd", entry["cwd"]))
        return Program(command, self._table("env"), cwd, self._sandbox(cwd))

    def _sandbox(self, cwd: Path) -> list[str] | None:
        match self._entry.get("sandbox", False):
            case bool(is_wanted):
                return [] if is_wanted else None
            case {"read": [*paths], **others} if not others:
                return [str(cwd / os.path.expanduser(self._text("sandbox", p))) for p in paths]
        raise UsageError('its `sandbox` must be true, false or {"read": ["PATH", ...]}.')

    def _endpoint(self, key: str, kind: str) -> Endpoint:
        if self._entry.get("sandbox", False) is not False:
            raise UsageError("only a server with a `command` can be put in the sandbox.")
        url = self._text(key, self._entry[key])
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise UsageError(f"its `{key}` must be an address that starts with http or https.")
        self.secrets.note("url", url)
        for name, value in (("password", unquote(parts.password or "")), *parse_qsl(parts.query)):
            self.secrets.note(name, value)
        headers = {name: value.strip() for name, value in self._table("headers").items()}
        for name, value in headers.items():
            if fault := header_fault(name, value):
                raise UsageError(f"its header {fault}")
            self.secrets.note(name, value.rpartition(" ")[2])  # the token, without its scheme
        is_sse = kind == "sse" or (not kind and parts.path.rstrip("/").endswith("/sse"))
        has_own_way = "authorization" in map(str.lower, headers) or "@" in parts.netloc
        oauth = None if has_own_way else read_oauth(self._entry, self._text)
        if oauth and oauth.client_secret:
            self.secrets.note_credential(oauth.client_secret)
        return Endpoint(url, headers, is_sse, oauth)

    def _table(self, key: str) -> dict[str, str]:
        if not isinstance(given := self._entry.get(key, {}), Mapping):
            raise UsageError(f"its `{key}` must be an object of names and values.")
        table = {str(name): self._text(f"{key}.{name}", value) for name, value in given.items()}
        for name, value in table.items():
            self.secrets.note(name, value)
        return table

    def _text(self, key: str, value: object) -> str:
        if isinstance(value, int | float):
            return json.dumps(value)
        if not isinstance(value, str | os.PathLike):
            raise UsageError(f"its `{key}` must hold text, not {_kind(value)}.")
        return expand(os.fspath(value), self._places, self.secrets)
