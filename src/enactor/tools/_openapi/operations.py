"""What a specification says of each operation: its name, its arguments and its result."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

import httpx2

from enactor.tools._contract import Arguments, InvalidArguments, Schema, clip, glimpse
from enactor.tools._headers import HEADER_NAME
from enactor.tools._json_schema import SchemaContract
from enactor.tools._openapi.access import Access, address
from enactor.tools._openapi.document import Document, Unusable, is_set, listed, mapping
from enactor.tools._openapi.schemas import Schemas, unused

BODY = "body"
FORM = "application/x-www-form-urlencoded"
READS = ("GET", "HEAD")
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
# By place, with the default first. An earlier place keeps a name that a later one has too.
_STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}


@dataclass(frozen=True)
class Parameter:
    name: str
    place: str
    style: str
    explodes: bool
    is_json: bool


@dataclass(frozen=True)
class Body:
    media_type: str
    fields: dict[str, Parameter]  # those of a form that have an `encoding`


@dataclass(frozen=True, repr=False)
class Operation:
    name: str
    method: str
    path: str
    server: httpx2.URL
    parameters: dict[str, Parameter]  # by argument
    body: Body | None
    accepts: str
    contract: SchemaContract


class _Contract(SchemaContract):
    @staticmethod
    def _adopt(given: Any, role: str) -> Any:
        return given  # `Schemas` makes only valid ones

    def check(self, arguments: Arguments) -> tuple[Arguments, Sequence[Any], Arguments]:
        """`None` leaves out what is optional, unless the schema gives it a meaning."""
        try:
            return super().check(arguments)
        except InvalidArguments:
            nones = [
                k for k, v in arguments.items() if v is None and self.parameters.get(k) is False
            ]
            if not nones:
                raise
        kept = {key: value for key, value in arguments.items() if key not in nones}
        if BODY in nones:
            with contextlib.suppress(InvalidArguments):
                return super().check(kept | {BODY: None})
        return super().check(kept)


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def without_query(template: str) -> tuple[str, str]:
    """Some specifications tell operations on one path apart by a query or a fragment."""
    path, _, query = template.partition("#")[0].partition("?")
    return path, query


def path_of(server: httpx2.URL) -> str:
    return server.raw_path.decode().partition("?")[0].rstrip("/")


class Operations:
    """Those that can be used, and why each of the others cannot."""

    def __init__(self, document: Document, access: Access, url: httpx2.URL | None) -> None:
        """`url` is where the document was found, if it was fetched."""
        self._document, self._access, self._url = document, access, url
        self._requests = Schemas(document, without="readOnly")
        self._responses = Schemas(document, without="writeOnly")
        self.usable: list[Operation] = []
        self.faults: list[tuple[str, str]] = []  # what is left out, and why
        found = list(self._each())
        self.routes = [(method, self._prefix(item, op), path) for method, path, item, op in found]
        names = [_given_name(given) for *_, given in found]
        taken, seen = set(names), {""}
        for name, (method, path, item, given) in zip(names, found, strict=True):
            # A name that the specification gives is never lost to one that is derived.
            own = unused(name or _derived_name(method, path), taken) if name in seen else name
            seen.add(name)
            with self._left_out_if_unusable(f"The operation {own!r} ({method} {path})"):
                self.usable.append(self._operation(own, method, path, item, given))

    @contextlib.contextmanager
    def _left_out_if_unusable(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Unusable as error:
            self.faults.append((clip(subject, 300), str(error)))
        except RecursionError:
            self.faults.append((clip(subject, 300), "it is nested too deeply."))

    def _each(self) -> Iterator[tuple[str, str, dict[str, Any], Any]]:
        for path, given in mapping(self._document.root.get("paths"), "its `paths`").items():
            item = {}
            if not path.startswith("x-"):
                with self._left_out_if_unusable(f"The path {path}"):
                    item = self._document.resolved(given, "it")
            yield from ((key.upper(), path, item, item[key]) for key in item if key in _METHODS)

    def _operation(
        self, name: str, method: str, path: str, item: dict[str, Any], given: Any
    ) -> Operation:
        given = mapping(given, "it")
        if not path.startswith("/"):
            raise Unusable("its path does not start with /.")
        if method == "TRACE":
            raise Unusable("TRACE would echo the credentials.")
        server = self._server(given.get("servers") or item.get("servers"))
        body, body_schema, needs_body = self._body(given.get("requestBody"))
        parameters, properties, required = {}, {}, []
        declared = self._declared(path, item, given)
        taken, seen = {each["name"] for each in declared} | {BODY}, {BODY} if body else set()
        for each in declared:
            key = _portable(each["name"])
            if each["name"] in seen:
                key = unused(f"{key[:50]}_{each['in']}", taken)
            elif key != each["name"]:
                key = unused(key, taken)
            seen.add(each["name"])
            parameters[key], properties[key] = _parameter(each)
            if key != each["name"]:
                properties[key] = {"description": f"Sent as {each['name']}."} | properties[key]
            required += [key] if each["in"] == "path" or is_set(each.get("required")) else []
        if body:
            properties = {BODY: body_schema} | properties
            required += [BODY] if needs_body else []
        takes = self._requests.of_arguments(properties, required)
        accepts, gives = self._result(method, given)
        contract = _Contract(_description(method, path, item, given), takes, gives)
        return Operation(name, method, path, server, parameters, body, accepts, contract)

    def _prefix(self, item: dict[str, Any], given: Any) -> str:
        """An operation that is left out is still served, most likely beside the others."""
        own = (given.get("servers") if isinstance(given, dict) else None) or item.get("servers")
        for servers in (own, None):
            with contextlib.suppress(Unusable):
                return path_of(self._server(servers))
        return ""

    def _server(self, own: Any) -> httpx2.URL:
        if self._access.base_url:
            return self._access.base_url
        servers = listed(own or self._document.root.get("servers"), "`servers`")
        server = mapping(servers[0] if servers else None, "a server")
        variables = mapping(server.get("variables"), "a server's `variables`")

        def default(match: re.Match[str]) -> str:
            if (value := mapping(variables.get(match[1]), "a variable").get("default")) is None:
                raise Unusable(f"its server's {match[0]} has no default. Pass base_url.")
            return str(value)

        url = PLACEHOLDER.sub(default, str(server.get("url") or "/"))
        with contextlib.suppress(ValueError):
            url = urljoin(str(self._url or ""), url)
        if not (found := address(url)):
            raise Unusable("it does not say at which http or https address it is. Pass base_url.")
        self._access.check_server(found)
        return found

    def _declared(self, path: str, *levels: dict[str, Any]) -> list[dict[str, Any]]:
        """The parameters that are the caller's to give. An operation's replace its path's."""
        found: dict[tuple[str, str], dict[str, Any]] = {
            ("path", name): {"name": name, "in": "path", "schema": {"type": ["string", "integer"]}}
            for name in PLACEHOLDER.findall(path)
        }
        for level in levels:
            for given in listed(level.get("parameters"), "its `parameters`"):
                each = self._document.resolved(given, "a parameter")
                name, place = each.get("name"), each.get("in")
                if not name or not isinstance(name, str) or place not in tuple(_STYLES):
                    raise Unusable(
                        f"its parameter {glimpse(name)} needs a `name`, and an `in` that is "
                        "path, query, header or cookie."
                    )
                key = (str(place), name.lower() if place == "header" else name)
                if key in found or (place != "path" and not self._access.is_fixed(*key)):
                    found[key] = each
        return sorted(found.values(), key=lambda each: list(_STYLES).index(each["in"]))

    def _body(self, given: Any) -> tuple[Body | None, Any, bool]:
        request = self._document.resolved(given, "its `requestBody`")
        if not (content := mapping(request.get("content"), "its body's `content`")):
            return None, None, False
        usable = [kind for kind in content if is_json(kind) or essence(kind) == "*/*"]
        usable += [kind for kind in content if essence(kind) == FORM]
        usable += [kind for kind in content if essence(kind).startswith("text/")]
        if not (usable := [kind for kind in usable if kind.isascii() and kind.isprintable()]):
            kinds = clip(", ".join(content), 200)
            raise Unusable(f"its body is {kinds}. Only JSON, URL-encoded forms and text are sent.")
        kind = min(usable, key=lambda kind: essence(kind) != "application/json")
        media = mapping(content[kind], "its body")
        if "*" in kind:
            kind = "text/plain" if kind.startswith("text/") else "application/json"
        schema = (
            media.get("schema") if is_json(kind) or essence(kind) == FORM else {"type": "string"}
        )
        fields = {
            name: _parameter(mapping(how, "an encoding") | {"name": name, "in": "query"})[0]
            for name, how in mapping(media.get("encoding"), "its body's `encoding`").items()
        }
        return Body(kind.strip(), fields), _worded(schema, request), is_set(request.get("required"))

    def _result(self, method: str, given: dict[str, Any]) -> tuple[str, Schema | None]:
        """What to ask for, and its schema. Results are not checked, so a fault costs only that."""
        accepts, shapes, is_open = "*/*", list[Any](), False
        if method == "HEAD":
            return accepts, {"type": "object", "additionalProperties": {"type": "string"}}
        with contextlib.suppress(Unusable, RecursionError):
            responses = mapping(given.get("responses"), "")
            successes = [status for status in responses if status.startswith("2")]
            for status in successes or responses.keys() & {"default"}:
                content = mapping(self._document.resolved(responses[status], "").get("content"), "")
                shape: Any = {"type": "null"} if status in ("204", "205") else {}
                if kind := next((k for k in content if is_json(k) or k == "*/*"), None):
                    shape = mapping(content[kind], "").get("schema") or {}
                    if re.fullmatch(r"[\w.+-]+/[\w.+-]+", essence(kind), re.ASCII):
                        accepts = f"{essence(kind)}, */*;q=0.1"
                elif content and all(kind.startswith("text/") for kind in content):
                    shape = {"type": "string"}
                is_open |= bool(content) and not shape
                shapes += [shape] if shape and shape not in shapes else []
            if shapes and not is_open:
                whole = shapes[0] if len(shapes) == 1 else {"anyOf": shapes}
                return accepts, self._responses.of_result(whole)
        return accepts, None


def _parameter(given: dict[str, Any]) -> tuple[Parameter, Any]:
    name, place, schema = given["name"], given["in"], given.get("schema")
    if (style := given.get("style") or _STYLES[place][0]) not in _STYLES[place]:
        raise Unusable(f"its {place} parameter {glimpse(name)} has the style {glimpse(style)}.")
    if place in ("header", "cookie") and not HEADER_NAME.fullmatch(name):
        raise Unusable(f"no {place} can be named {glimpse(name)}.")
    content = mapping(given.get("content"), "a parameter's `content`")
    if kind := next(iter(content), ""):
        schema = mapping(content[kind], "a parameter's `content`").get("schema")
    explodes = is_set(given.get("explode", style == "form"))
    return Parameter(name, place, style, explodes, is_json(kind)), _worded(schema, given)


def _portable(name: str) -> str:
    """Anthropic's API refuses a whole request if one tool has an argument such as `$top`."""
    if re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name):
        return name
    return "_".join(re.findall(r"[A-Za-z0-9_.-]+", name))[:60] or "parameter"


def _worded(schema: Any, holder: dict[str, Any]) -> Any:
    schema = schema if isinstance(schema, dict) else {}
    return schema | {"description": holder["description"]} if holder.get("description") else schema


def _given_name(operation: Any) -> str:
    name = operation.get("operationId") if isinstance(operation, dict) else None
    return str(name).strip() if isinstance(name, str | int) else ""


def _derived_name(method: str, path: str) -> str:
    return "_".join([method.lower(), *re.findall(r"[^\W_]+", PLACEHOLDER.sub(r"/by/\1/", path))])


def _description(method: str, path: str, item: dict[str, Any], given: dict[str, Any]) -> str:
    texts = [given.get(key) or item.get(key) for key in ("summary", "description")]
    parts = [text.strip() for text in texts if isinstance(text, str) and text.strip()]
    parts = [*dict.fromkeys(parts)] or [f"{method} {path}"]
    return "\n\n".join([*parts, "Deprecated."] if is_set(given.get("deprecated")) else parts)
