"""From a call's arguments to its request, in which each of them stays data."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

import httpx2

from enactor._errors import ToolError
from enactor.tools._contract import Arguments, glimpse
from enactor.tools._openapi.access import Access, basic_auth
from enactor.tools._openapi.operations import (
    BODY,
    FORM,
    PLACEHOLDER,
    Body,
    Operation,
    Parameter,
    essence,
    is_json,
    path_of,
    without_query,
)
from enactor.tools._openapi.routes import Route, rival

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}
_IN_COOKIE = "!#$&'()*+/:<=>?@[]^`{|}"
_IN_PATH = "/%:@!$&'()*+,;="


class _Refused(ToolError):
    def __init__(self, why: str) -> None:
        super().__init__(f"Nothing was sent: {why}")


class Requests:
    def __init__(self, access: Access, routes: list[tuple[str, str, str]]) -> None:
        """`routes` are the method, server's path and path of every operation, usable or not."""
        self._access, self._routes = access, [Route(*route) for route in routes]

    def of(self, operation: Operation, arguments: Arguments) -> httpx2.Request:
        try:
            return self._request(operation, arguments)
        except UnicodeEncodeError:
            raise _Refused("an argument has text that cannot be written as UTF-8.") from None
        except httpx2.InvalidURL as error:
            raise _Refused(self._access.secrets.hide(f"{error}.")) from None

    def _request(self, operation: Operation, arguments: Arguments) -> httpx2.Request:
        given: dict[str, list[tuple[Parameter, Any]]] = {}
        for key, parameter in operation.parameters.items():
            if (value := arguments.get(key)) is not None:
                value = _json(value) if parameter.is_json else value
                given.setdefault(parameter.place, []).append((parameter, value))
        server, (template, own_query) = operation.server, without_query(operation.path)
        path = path_of(server) + _path(template, given.get("path", []))
        pairs = [server.query.decode(), quote(own_query, _IN_PATH, errors="replace")]
        pairs += self._pairs(operation, given.get("query", []))
        target = "?".join(filter(None, (path, "&".join(filter(None, pairs)))))
        headers = {"accept": operation.accepts}
        headers |= {each.name.lower(): _header(each, v) for each, v in given.get("header", [])}
        headers |= basic_auth(server) | self._access.headers
        content = None
        if operation.body and BODY in arguments:
            # The user's header may name a dialect of JSON, but it does not make a form JSON.
            kind, own = operation.body.media_type, headers.get("content-type", "")
            if essence(own) != essence(kind) and not (is_json(own) and is_json(kind)):
                headers["content-type"] = kind
            content = _content(operation.body, arguments[BODY]).encode()
        if cookies := list(self._pairs(operation, given.get("cookie", []))):
            headers["cookie"] = "; ".join(filter(None, (headers.get("cookie"), *cookies)))
        url = server.copy_with(raw_path=target.encode(), userinfo=b"", fragment=None)
        if "path" in given:  # last, since a URL's length is limited
            route = Route(operation.method, path_of(server), template)
            if other := rival(route, path, self._routes):
                raise _Refused(
                    f"with these arguments, the path is that of another operation, "
                    f"{other.method} {other.path}."
                )
        return httpx2.Request(operation.method, url, headers=headers, content=content)

    def _pairs(self, operation: Operation, given: list[tuple[Parameter, Any]]) -> Iterator[str]:
        """An object's keys become names, but never another parameter's or a credential's."""
        for parameter, value in given:
            place = parameter.place
            others = {each.name for each in operation.parameters.values() if each.place == place}
            own = parameter.name.partition("[")[0]
            for name, text in _named(parameter, value):
                stem = name.partition("[")[0]
                is_another = name != parameter.name and name in others
                is_another |= stem != own and stem in others
                if is_another or self._access.is_fixed(place, name):
                    raise _Refused(f"{parameter.name} cannot have the key {glimpse(name)}.")
                yield f"{quote(name, '')}={text}"


def _path(template: str, given: list[tuple[Parameter, Any]]) -> str:
    """Many servers decode a path before they route it, so escapes alone do not suffice."""
    parts = PLACEHOLDER.split(template)
    values = {parameter.name: _in_path(parameter, value) for parameter, value in given}
    for name in parts[1::2]:
        if {"", ".", ".."} & {*re.split(r"[/\\]", unquote(values.get(name, "")))}:
            raise _Refused(
                f"{name} is part of a path, so neither it nor a piece of it between slashes "
                "can be empty, '.' or '..'."
            )
    return "".join(
        values[part] if at % 2 else quote(part, _IN_PATH) for at, part in enumerate(parts)
    )


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else _json(value)


def _items(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [_text(each) for pair in value.items() for each in pair]
    return [_text(each) for each in (value if isinstance(value, list) else [value])]


def _pieces(parameter: Parameter, value: Any, items: list[str]) -> list[str]:
    if isinstance(value, dict) and parameter.explodes:
        return [f"{key}={held}" for key, held in zip(items[::2], items[1::2], strict=True)]
    return items


def _in_path(parameter: Parameter, value: Any) -> str:
    pieces = _pieces(parameter, value, [quote(item, "") for item in _items(value)])
    if parameter.style == "simple":
        return ",".join(pieces)
    if parameter.style == "label":
        return "." + ("." if parameter.explodes else ",").join(pieces)
    name = f";{quote(parameter.name, '')}="
    if not parameter.explodes:
        return name + ",".join(pieces)
    return "".join((";" if isinstance(value, dict) else name) + piece for piece in pieces)


def _header(parameter: Parameter, value: Any) -> str:
    _refuse_delimiter(parameter, value, ",")
    text = ",".join(_pieces(parameter, value, _items(value)))
    if not (text.isascii() and text.isprintable()):
        raise _Refused(f"{parameter.name} is a header, so it must be one line of ASCII text.")
    return text.strip()


def _refuse_delimiter(parameter: Parameter, value: Any, delimiter: str) -> None:
    if isinstance(value, list | dict) and any(delimiter in item for item in _items(value)):
        raise _Refused(
            f"{delimiter!r} separates the items of {parameter.name}, so none can hold it."
        )


def _named(parameter: Parameter, value: Any) -> list[tuple[str, str]]:
    """The names that a value has in a query, a cookie or a form, each with its escaped text."""
    safe = _IN_COOKIE if parameter.place == "cookie" else ""
    if parameter.style == "deepObject":
        pairs = list(_nested(parameter.name, value))
    elif parameter.explodes and isinstance(value, dict):
        pairs = [
            (key, item)
            for key, held in value.items()
            for item in (held if isinstance(held, list) else [held])
            if item is not None
        ]
    elif parameter.explodes:
        pairs = [(parameter.name, item) for item in _items(value)]
    else:
        delimiter = _DELIMITERS.get(parameter.style, ",")
        _refuse_delimiter(parameter, value, delimiter)
        items = [quote(item, safe) for item in _items(value)]
        return [(parameter.name, quote(delimiter, ",").join(items))] if items else []
    return [(name, quote(_text(item), safe)) for name, item in pairs]


def _nested(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict | list):
        yield name, value
        return
    for key, held in value.items() if isinstance(value, dict) else enumerate(value):
        if "[" in str(key) or "]" in str(key):
            raise _Refused(f"a key in {glimpse(name)} cannot hold a square bracket.")
        yield from _nested(f"{name}[{key}]", held)


def _content(body: Body, value: Any) -> str:
    if is_json(body.media_type):
        return _json(value)
    if essence(body.media_type) != FORM:
        return _text(value)
    if not isinstance(value, dict | None):
        raise _Refused("the body is a form, so it must be an object.")
    pairs = []
    for name, held in (value or {}).items():
        if held is not None:
            field = body.fields.get(name)
            held = _json(held) if not field and isinstance(held, dict) else held
            pairs += _named(field or Parameter(name, "query", "form", True, False), held)
    return "&".join(f"{quote(name, '')}={text}" for name, text in pairs)
