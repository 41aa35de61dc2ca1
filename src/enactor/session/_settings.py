"""Options as plain data: `Settings` is the shape that the config file and the journal share."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

from enactor._errors import JournalError, UsageError
from enactor.gate import Budget, Policy
from enactor.journal import RunRecord
from enactor.sandbox import Container, Limits
from enactor.session._options import DEFAULT_MAX_STEPS, Options, Style
from enactor.tools import ToolSearch
from enactor.workspace import Workspace


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class WorkspaceSettings(_Data):
    """Unlike a `Workspace`, it needs no folder yet, and its credentials may name variables."""

    path: Path | None = None
    read_only: bool = False
    packages: list[str] = []
    egress: list[str] = []
    expose: list[str] = []
    credentials: dict[str, dict[str, str]] = Field(default={}, repr=False)

    def workspace(self) -> Workspace | None:
        if self.path is None:
            return None
        credentials = {
            host: {name: _expanded(host, value) for name, value in headers.items()}
            for host, headers in self.credentials.items()
        }
        fields: dict[str, Any] = dict(self) | {"path": str(self.path), "credentials": credentials}
        return Workspace(**fields)


class Settings(_Data):
    model: str | None = None
    helper_model: str | None = None
    model_settings: dict[str, Any] = Field(default={}, repr=False)
    base_url: str | None = None
    mode: str = "auto"
    context_tokens: int | None = None
    backend: str = "auto"
    skills: Path | None = None
    preload: list[str] = []
    limits: Limits = Limits()
    policy: Policy = Policy()
    budget: Budget = Budget()
    search: ToolSearch = ToolSearch()
    workspace: WorkspaceSettings = Field(default_factory=WorkspaceSettings)
    container: Container = Container()  # it describes that backend, and does not choose it

    def options(self, **others: Any) -> Options:
        """`others` are added, and win: functions, and whatever else data cannot hold."""
        given = {name: getattr(self, name) for name in Settings.model_fields}
        container = given.pop("container")
        if "workspace" not in others:
            given["workspace"] = self.workspace.workspace()
        given |= others
        if given["backend"] == "container":
            given["backend"] = container
        return Options.of(**given)


class Launch(_Data):
    """The files that a command was given, and the folder in which it ran."""

    tools: list[Path] = []
    mcp: list[Path] = []
    config: Path | None = None
    folder: Path


class RunSpec(Settings):
    """What a run was started with. Of credentials, it knows only which hosts had any."""

    tools: list[str] = []
    tool_options: list[dict[str, dict[str, Any]]] = []  # tables by glob, in the order applied
    launch: Launch | None = Field(default=None, alias="cli")  # None if it was started from Python
    style: Style = "code"
    instructions: str | None = None
    run_instructions: str | None = None  # beside the agent's own
    server_instructions: str = ""  # of its MCP servers, as the model got them
    skill_listing: str = ""  # its Agent Skills, likewise
    max_steps: int = DEFAULT_MAX_STEPS
    # What it had that the journal cannot keep.
    rules: int = 0
    typed_answer: bool = False
    router: bool = False
    had_deps: bool = False

    @classmethod
    def of(cls, run: RunRecord) -> Self:
        try:
            stored = json.loads(run.options)
            return cls.model_validate({k: v for k, v in stored.items() if v is not None})
        except (AttributeError, TypeError, ValueError):
            raise JournalError(
                f"Cannot read the journal: the run {run.id} is damaged, in its options. "
                "Restore a copy of the journal, or start a new run."
            ) from None

    @property
    def is_routed(self) -> bool:
        return self.mode == "auto" and self.style == "hybrid"

    @field_validator("workspace", mode="before")
    @classmethod
    def _without_headers(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return stored | {"credentials": {host: {} for host in stored.get("credentials", ())}}


def _expanded(host: str, value: str) -> str:
    from enactor.tools import Secrets, expand

    try:
        return expand(value, {}, Secrets())
    except UsageError as error:
        raise UsageError(f"The workspace's credentials for {host}: {error}") from None
