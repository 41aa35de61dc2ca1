"""What the server was started with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from enactor.gate import Budget, Policy
from enactor.sandbox import Container, Limits
from enactor.serve._api.limits import ServerLimits
from enactor.tools import ToolSearch
from enactor.workspace import WorkspaceLike


@dataclass(frozen=True, kw_only=True)
class Settings:
    journal: str  # the real path of a file
    model: str | None = None  # without one, a request to the gateway names `provider:name`
    base_url: str | None = None
    mode: str = "auto"
    text_actions: bool = False
    context_tokens: int | None = None
    tools: Sequence[object] = ()  # the server's own; their connections are shared
    limits: Limits = field(default_factory=Limits)  # of each sandbox
    policy: Policy = field(default_factory=Policy)
    budget: Budget = field(default_factory=Budget)
    search: ToolSearch = field(default_factory=ToolSearch)
    backend: str | Container = "auto"
    preload: Sequence[str] = ()
    workspace: WorkspaceLike | None = None
    remembered: Mapping[str, Any] = field(default_factory=dict)  # for `enactor resume`
    server: ServerLimits = field(default_factory=ServerLimits)

    def session_options(self) -> dict[str, Any]:
        """The keyword arguments that `Setup` and `Agent` share."""
        names = ("limits", "policy", "budget", "search", "backend", "preload", "workspace")
        return {name: getattr(self, name) for name in names} | {"approver": None}
