"""`openapi_tools`: the operations of an HTTP service, from its OpenAPI specification."""

import os
from collections.abc import Mapping
from typing import Any

from enactor.tools._overrides import ToolOptions
from enactor.tools._sources import ToolSource


def openapi_tools(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    *,
    base_url: str | None = None,
    headers: Mapping[str, str] | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
) -> ToolSource:
    """A tool for each operation of an OpenAPI 3.0 or 3.1 specification, for `tools=[...]`.

    The specification is read now. GET and HEAD are reads, and the rest are writes.

    Args:
        spec: The path or URL of its JSON or YAML, or its content as a dict.
        base_url: Where the service is. By default, where the specification says.
        headers: Sent with each request, such as `Authorization`. They stay on the host.
        options: Options of `tool` by tool name or glob, like `{"get_*": {"untrusted": True}}`.

    Example:
        ```python
        from enactor import Session, openapi_tools

        spec = {"openapi": "3.1.0", "paths": {"/pets": {"get": {"operationId": "list_pets"}}}}
        with Session([openapi_tools(spec, base_url="http://localhost:8000")]) as session:
            print(session.run("callable(list_pets)").value)  # True
        ```
    """
    from enactor.tools._openapi.source import OpenApiTools

    checked = None if options is None else ToolOptions(options)
    return OpenApiTools(spec, base_url, {} if headers is None else headers, checked)
