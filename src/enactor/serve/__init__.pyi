from ._http.limits import ServerLimits as ServerLimits
from ._mcp.server import ToolServer as ToolServer
from ._mcp.transports import HttpTransport as HttpTransport
from ._mcp.transports import StdioTransport as StdioTransport
from ._rest.server import ListeningSocket as ListeningSocket
from ._rest.server import RestServer as RestServer
from ._viewer.server import Viewer as Viewer
