from ._api.limits import ServerLimits as ServerLimits
from ._api.server import Listener as Listener
from ._api.server import Server as Server
from ._mcp.http import McpListener as McpListener
from ._mcp.server import ToolServer as ToolServer
from ._mcp.stdio import Wire as Wire
from ._viewer.server import Viewer as Viewer
