"""The `Model` protocol, the messages that it takes and gives, and a scripted model."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

# The public names. The stub has more, for the rest of Enactor.
__all__ = [
    "Image",
    "Message",
    "Model",
    "Reply",
    "Request",
    "ScriptedModel",
    "ToolCall",
    "ToolResult",
    "ToolSpec",
    "Usage",
    "UserMessage",
]
