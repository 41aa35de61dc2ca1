"""`mcp_tools` describes servers. The SDK is loaded only when a session or an agent connects."""

from collections.abc import Mapping
from typing import Any

from enactor._errors import UsageError
from enactor.tools._mcp.config import Given, ServerList
from enactor.tools._overrides import ToolOptions
from enactor.tools._sources import Confine, Connected, ToolSource
from enactor.tools._tool import checked_timeout


class McpTools(ToolSource):
    """The tools of some MCP servers. Put it in `tools=[...]`."""

    def __init__(self, server_list: ServerList, options: ToolOptions | None = None) -> None:
        if server_list.faults and not server_list.servers:
            raise UsageError("\n".join(server_list.faults))
        self._server_list, self._options = server_list, options

    def _connect(self, confine: Confine | None = None) -> Connected:
        from enactor.tools._mcp.client import ConnectedServers

        return ConnectedServers(self._server_list, confine)

    def __repr__(self) -> str:
        return f"<MCP tools of {[server.name for server in self._server_list.servers]}>"


def mcp_tools(
    config: Given,
    *,
    trust_annotations: bool = True,
    timeout: float | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
) -> McpTools:
    """The tools of the servers in an `mcpServers` file or dict, for `tools=[...]`.

    The `Session` or `Agent` that is given them opens the connections, and closes them.

    Args:
        config: The file's path, or its content as a dict.
        trust_annotations: If false, every tool is a write, even one that says `readOnlyHint`.
        timeout: The seconds that a server may take to start (by default 30) and to answer a
            call (60), unless its entry has a `timeout`.
        options: Options of `tool` by tool name or glob, like `{"get_*": {"untrusted": True}}`.

    Example:
        ```python
        import sys

        from enactor import Session, mcp_tools

        server = {"command": sys.executable, "args": ["-m", "mcp_server_time"]}
        with Session(mcp_tools({"mcpServers": {"time": server}})) as session:
            print(session.run("get_current_time(timezone='UTC')['timezone']").value)  # UTC
        ```
    """
    if not isinstance(trust_annotations, bool):
        raise UsageError(f"trust_annotations must be True or False, not {trust_annotations!r}.")
    if timeout is not None:
        checked_timeout(timeout)
    server_list = ServerList(trust_annotations=trust_annotations, timeout=timeout)
    server_list.read(config)
    return McpTools(server_list, None if options is None else ToolOptions(options))
