from ._api.limits import ServerLimits as ServerLimits
from ._api.server import ListeningSocket as ListeningSocket
from ._api.server import RestServer as RestServer
from ._mcp.http import HttpTransport as HttpTransport
from ._mcp.server import ToolServer as ToolServer
from ._mcp.stdio import StdioTransport as StdioTransport
from ._viewer.server import Viewer as Viewer
