"""A specification, read once, as a source of tools for any number of sessions."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from enactor._errors import UsageError
from enactor.tools._contract import Arguments, clip
from enactor.tools._openapi.access import Access, address, origin
from enactor.tools._openapi.document import MAX_BYTES, Document, Unusable
from enactor.tools._openapi.exchange import Connections, fetch
from enactor.tools._openapi.operations import READS, Operation, Operations
from enactor.tools._openapi.requests import Requests
from enactor.tools._overrides import ToolOptions
from enactor.tools._sources import Confine, Connected, ToolSource
from enactor.tools._tool import Options, Provenance, Tool


class OpenApiTools(ToolSource):
    """The tools of an OpenAPI service. Put it in `tools=[...]`."""

    def __init__(
        self, spec: Any, base_url: object, headers: Mapping[str, str], options: ToolOptions | None
    ) -> None:
        subject, url = _subject(spec), address(spec) if isinstance(spec, str) else None
        access = Access(base_url, headers, url)
        try:
            content, found_at = fetch(url, access) if url else (_content(spec), None)
            document = Document(content)
            access.note_schemes(document)
            operations = Operations(document, access, found_at)
            if not operations.usable:
                raise Unusable(_why_none(operations.faults))
        except Unusable as error:
            raise UsageError(
                f"{subject} cannot be used: {access.secrets.hide(str(error))}"
            ) from None
        self._options, self._secrets = options, access.secrets
        self._name, self._operations = _name(document), operations.usable
        self._requests = Requests(access, operations.routes)
        self._warnings = [
            access.secrets.hide(f"{what} of the service {self._name!r} is left out: {why}")
            for what, why in operations.faults
        ]

    def _connect(self, confine: Confine | None = None) -> Connected:
        connections = Connections(self._secrets)
        tools = [self._tool(operation, connections) for operation in self._operations]
        return _Service(tools, self._warnings, connections)

    def _tool(self, operation: Operation, connections: Connections) -> Tool:
        async def call(arguments: Arguments) -> Any:
            return await connections.result_of(self._requests.of(operation, arguments))

        options = Options(effect="read" if operation.method in READS else "write")
        return Tool(
            operation.name, call, operation.contract, options, Provenance(server=self._name)
        )

    def __repr__(self) -> str:
        return f"<OpenAPI tools of {self._name!r}>"


class _Service:
    instructions = ""

    def __init__(self, tools: list[Tool], warnings: list[str], connections: Connections) -> None:
        self.tools, self.warnings, self._connections = tools, warnings, connections

    def close(self) -> None:
        self._connections.close()


def _subject(spec: object) -> str:
    """A URL is shown without its password and its query."""
    subject = "The OpenAPI specification"
    if isinstance(spec, Mapping):
        return subject
    if not isinstance(spec, str | os.PathLike):
        raise UsageError(f"{subject} must be a path, a URL or a dict, not {type(spec).__name__}.")
    if isinstance(spec, str) and (url := address(spec)):
        return f"{subject} {origin(url)}{url.path}"
    if (text := str(spec).strip()).startswith("{") or "\n" in text:
        raise UsageError(f"{subject} is given as text. Pass its file's path, or parse it first.")
    if "://" in text:
        raise UsageError(f"{subject} has a URL that is not a valid http or https address.")
    return f"{subject} {clip(text, 300)}"


def _content(spec: Any) -> bytes | Mapping[str, Any]:
    if isinstance(spec, Mapping):
        return spec
    try:
        with Path(spec).expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Unusable(f"it cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise Unusable(f"it is over {MAX_BYTES:,} bytes.")
    return data


def _why_none(faults: list[tuple[str, str]]) -> str:
    if not faults:
        return "it has no operations under `paths`."
    what, why = faults[0]
    if len(faults) > 1 and all(each == why for _, each in faults):
        return why
    return f"no operation is usable. {what}: {why}"


def _name(document: Document) -> str:
    """What goes in front of a tool's name that another tool has too."""
    info = document.root.get("info")
    title = str(info.get("title") or "") if isinstance(info, dict) else ""
    return "_".join(re.findall(r"[a-z0-9]+", title.lower()))[:30].rstrip("_") or "api"
