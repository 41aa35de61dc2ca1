"""`http_get` and `http_send`: the built-in tools that each request of the code's becomes."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from enactor._errors import ToolError, UsageError
from enactor.gate import Refusal
from enactor.sandbox import Backend
from enactor.tools import Entry, FunctionTool, Options, Provenance, Tool
from enactor.workspace import (
    GET,
    MAX_REQUEST,
    SEND,
    TOKEN,
    Failed,
    Refused,
    Rules,
    Upstream,
    Workspace,
    is_read,
)


def egress_tools(workspace: Workspace, backend: Backend) -> list[Tool]:
    """The rules are part of validation, so nobody is asked about a request that they refuse."""
    if backend in ("monty", "ray"):
        raise UsageError(
            f"The {backend} backend cannot confine code to the hosts in `egress`. Use the native "
            "backend or a container, or remove `egress` and give the code a tool that fetches."
        )
    rules = Rules(workspace.egress, workspace.credentials)
    upstream = Upstream(rules)
    listed = _rule(lambda url: str(rules.check(url)))

    def fetch(method: str, url: str, headers: dict[str, str], body: bytes) -> dict[str, Any]:
        try:
            return upstream.request(method, url, headers, body)
        except (Refused, Failed) as error:
            raise ToolError(str(error)) from None

    def get(
        method: Literal["GET", "HEAD"],
        url: Annotated[str, listed],
        headers: Annotated[dict[str, str], _rule(_headers_of_a_read)],
    ) -> dict[str, Any]:
        """An HTTP request that only reads."""
        return fetch(method, url, headers, b"")

    def send(
        method: Annotated[str, _rule(_method)],
        url: Annotated[str, listed],
        headers: Annotated[dict[str, str], _rule(_headers)],
        body: Annotated[str | bytes, _rule(_body)],
    ) -> dict[str, Any]:
        """An HTTP request that may write."""
        return fetch(method, url, headers, _as_bytes(body))

    # Others write the responses. That counts only in a run that has an untrusted tool of its own.
    shared = Options(allowed_callers=["code"], untrusted=True, destinations=["url"])
    provenance = Provenance(opens=("url", "headers", "body"), exposes=True)
    return [
        FunctionTool(get, GET, shared | {"effect": "read"}, provenance),
        FunctionTool(send, SEND, shared | {"effect": "write"}, provenance),
    ]


def refuse_clashes(entries: Iterable[Entry]) -> None:
    for entry in entries:
        if {entry.name, entry.python_name, entry.api_name} & {GET, SEND}:
            raise UsageError(
                f"With `egress`, {GET} and {SEND} are Enactor's own. Rename the tool {entry.name}."
            )


def _rule(check: Callable[[Any], Any]) -> AfterValidator:
    def validate(value: Any) -> Any:
        try:
            return check(value)
        except Refused as error:
            raise Refusal("denied", str(error), by="egress") from None

    return AfterValidator(validate)


def _method(method: str) -> str:
    method = method.upper()
    if not TOKEN.fullmatch(method) or method in ("CONNECT", "TRACE", "TRACK"):
        raise Refused("this method is not passed on")  # a tunnel, or an echo of the credentials
    return method


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not TOKEN.fullmatch(name) or not re.fullmatch(r"[\t -~\x80-\xff]*", value):
            raise Refused("a header is malformed")
    return {name.lower(): value.strip(" \t") for name, value in headers.items()}


def _headers_of_a_read(headers: dict[str, str]) -> dict[str, str]:
    if not is_read("GET", headers := _headers(headers)):
        raise Refused("a read cannot override its method")
    return headers


def _body(body: str | bytes) -> str | bytes:
    if len(_as_bytes(body)) > MAX_REQUEST:
        raise Refused(f"the body is larger than {MAX_REQUEST // 2**20} MB")
    return body


def _as_bytes(body: str | bytes) -> bytes:
    return body.encode() if isinstance(body, str) else body
