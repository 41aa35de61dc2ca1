"""A specification as JSON data, however it was saved, and the references within it."""

import datetime as dt
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from enactor._user_text import NotText, decode_text, syntax_hint
from enactor.tools._contract import clip, glimpse
from enactor.tools._schemas import referent

MAX_BYTES = 128 * 2**20
MAX_VALUES = 5_000_000  # with YAML's aliases written out
_MAX_DEPTH = 200
_TOO_DEEP = "it is nested too deeply, or contains itself. Use `$ref` for what recurs."


class Unusable(Exception):
    """Why a specification or an operation cannot be used, as a clause."""


class Document:
    def __init__(self, content: bytes | Mapping[str, Any]) -> None:
        try:
            root = _parsed(content) if isinstance(content, bytes) else _as_json(content)
        except RecursionError:
            raise Unusable(_TOO_DEEP) from None
        self.root = _of_known_version(root)
        self.is_3_0 = str(root["openapi"]).startswith("3.0")
        self._targets: dict[str, Any] = {}

    def target(self, reference: object) -> Any:
        if not isinstance(reference, str):
            raise Unusable(f"it has a `$ref` that is not text ({glimpse(reference)}).")
        if not reference.startswith("#"):
            raise Unusable(
                f"it refers to {clip(reference, 200)!r}, and no other file or URL is read. "
                "Bundle the specification into one file."
            )
        if reference not in self._targets:
            self._targets[reference] = referent(reference, self.root)
        if self._targets[reference] is None:
            raise Unusable(f"it refers to {clip(reference, 200)!r}, which does not exist.")
        return self._targets[reference]

    def resolved(self, value: Any, what: str) -> dict[str, Any]:
        """The object that `value` is or refers to. Keys beside a reference win."""
        for _ in range(_MAX_DEPTH):
            if "$ref" not in (value := mapping(value, what)):
                return dict(value)
            own = {key: held for key, held in value.items() if key != "$ref"}
            value = mapping(self.target(value["$ref"]), what) | own
        raise Unusable(f"the references of {what} go in a circle.")


def mapping(value: object, what: str) -> dict[str, Any]:
    """YAML writes an empty object as nothing, and PHP as `[]`."""
    if value is None or value == []:
        return {}
    if not isinstance(value, dict):
        raise Unusable(f"{what} must be an object, not {glimpse(value)}.")
    return value


def listed(value: object, what: str) -> list[Any]:
    if value and not isinstance(value, list):
        raise Unusable(f"{what} must be a list, not {glimpse(value)}.")
    return value if isinstance(value, list) else []


def is_set(flag: object) -> bool:
    """Where only a boolean can be meant, YAML 1.1's words are one."""
    return flag is True or (isinstance(flag, str) and flag.lower() in ("true", "yes", "on"))


def _of_known_version(root: Any) -> dict[str, Any]:
    if isinstance(root, dict) and "swagger" in root and "openapi" not in root:
        raise Unusable("it is Swagger 2. Convert it to OpenAPI 3, as with swagger2openapi.")
    if not isinstance(root, dict) or "openapi" not in root:
        raise Unusable('it has no `openapi` key with its version, such as "3.1.0".')
    if not re.match(r"3\.[01](\.|$)", str(root["openapi"])):
        raise Unusable(f"its version is {glimpse(root['openapi'])}. Only 3.0 and 3.1 are read.")
    return root


def _parsed(data: bytes) -> Any:
    try:
        text = decode_text(data)
    except NotText as error:
        raise Unusable(f"it {error}. Save it as UTF-8.") from None
    if not (start := text.lstrip()[:1]):
        raise Unusable("it is empty.")
    if start == "<":
        raise Unusable("it is a web page. Name the JSON or YAML itself, such as /openapi.json.")
    if start != "{":
        return _from_yaml(text)
    try:
        return json.loads(text, parse_constant=str)
    except json.JSONDecodeError as error:
        fault = f"it is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}."
        fault += syntax_hint(text, error.lineno, {})
    except ValueError:
        fault = "it has a number that is too long."
    try:
        return _from_yaml(text)  # which may start with a brace too
    except Unusable:
        raise Unusable(fault) from None


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """OpenAPI's YAML has only JSON's types: `no`, `12:30` and `2024-01-31` are text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        self.flatten_mapping(node)
        node.value = [
            (yaml.ScalarNode("tag:yaml.org,2002:str", key.value), value)
            if isinstance(key, yaml.ScalarNode)
            else (key, value)
            for key, value in node.value
        ]
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)|0x[0-9a-fA-F]+",
    "float": r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def _from_yaml(text: str) -> Any:
    try:
        depth = 0
        for event in yaml.parse(text, _Loader):  # libyaml's loader would overflow the C stack
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                raise Unusable(_TOO_DEEP)
        return _as_json(yaml.load(text, _Loader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise Unusable(f"it is not valid YAML: {error.problem}{where}.") from None
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise Unusable(f"it is not valid YAML: {clip(' '.join(str(error).split()), 200)}") from None


def _as_json(value: Any, count: Iterator[int] | None = None) -> Any:
    """A copy in which nothing is shared. A user's dict may have come from any YAML loader."""
    count = count or itertools.count(1)
    if next(count) > MAX_VALUES:
        raise Unusable(f"it has over {MAX_VALUES:,} values. Use `$ref` for what repeats.")
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): _as_json(held, count) for key, held in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item, count) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        return value
    return value.isoformat() if isinstance(value, dt.date) else str(value)
