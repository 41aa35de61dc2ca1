"""A runtime for the actions of LLM agents: typed tool calls and sandboxed Python, one gate.

The names here and in `enactor.models` are the public interface. Every other module is private.
"""

import importlib
from typing import TYPE_CHECKING

from enactor._errors import (
    EnactorError,
    JournalError,
    ModelError,
    SandboxError,
    ToolError,
    UsageError,
)

if TYPE_CHECKING:
    from enactor.agent._agent import Agent
    from enactor.agent._events import Event
    from enactor.agent._router.custom import RouterView
    from enactor.agent._run import Run, Step
    from enactor.gate._budget import Budget
    from enactor.gate._call import Call
    from enactor.gate._idempotency import idempotency_key
    from enactor.gate._policy import Policy
    from enactor.models import Model, Usage
    from enactor.sandbox._container_options import Container
    from enactor.sandbox._limits import Limits
    from enactor.session._files.artifacts import Artifact
    from enactor.session._result import Result
    from enactor.session._session import Session
    from enactor.tools._file import File
    from enactor.tools._mcp.source import mcp_tools
    from enactor.tools._search.options import ToolSearch
    from enactor.tools._tool import Tool, tool
    from enactor.workspace._workspace import Workspace

__all__ = [
    "Agent",
    "Artifact",
    "Budget",
    "Call",
    "Container",
    "EnactorError",
    "Event",
    "File",
    "JournalError",
    "Limits",
    "Model",
    "ModelError",
    "Policy",
    "Result",
    "RouterView",
    "Run",
    "SandboxError",
    "Session",
    "Step",
    "Tool",
    "ToolError",
    "ToolSearch",
    "Usage",
    "UsageError",
    "Workspace",
    "idempotency_key",
    "mcp_tools",
    "tool",
]

# Loaded on first use, so that a program pays only for what it uses.
_LAZY = {
    "Agent": "enactor.agent._agent",
    "Event": "enactor.agent._events",
    "RouterView": "enactor.agent._router.custom",
    "Run": "enactor.agent._run",
    "Step": "enactor.agent._run",
    "Budget": "enactor.gate._budget",
    "idempotency_key": "enactor.gate._idempotency",
    "Workspace": "enactor.workspace._workspace",
    "Call": "enactor.gate._call",
    "Policy": "enactor.gate._policy",
    "Container": "enactor.sandbox._container_options",
    "Limits": "enactor.sandbox._limits",
    "Artifact": "enactor.session._files.artifacts",
    "Result": "enactor.session._result",
    "Session": "enactor.session._session",
    "mcp_tools": "enactor.tools._mcp.source",
    "File": "enactor.tools._file",
    "Tool": "enactor.tools._tool",
    "ToolSearch": "enactor.tools._search.options",
    "tool": "enactor.tools._tool",
    "Model": "enactor.models",
    "Usage": "enactor.models",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'enactor' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_LAZY[name]), name)
        return value


def __dir__() -> list[str]:
    return __all__
