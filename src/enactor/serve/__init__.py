"""The front ends that are servers: REST, the gateway, MCP and the viewer."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
