"""The bodies of requests and replies, as the OpenAPI document shows them.

Requests are checked against theirs. Replies are written as `--json` writes them.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from enactor.gate import Call, Plan
from enactor.journal import Standing
from enactor.models import Usage
from enactor.session import Status


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


_Metadata = Annotated[
    dict[str, Any], Field(description="Your own data, stored with it and never shown to a model.")
]
_Variables = Annotated[
    dict[str, Any], Field(description="Plain data to set as variables of the code.")
]


class NewSession(_Request):
    metadata: _Metadata = {}


class Code(_Request):
    code: str = Field(examples=["1 + 1"], description="The Python to run.")
    variables: _Variables = {}


class TypedCall(_Request):
    name: str = Field(description="The tool's name.")
    arguments: dict[str, Any] = Field({}, description="The tool's arguments, by name.")


class Decisions(_Request):
    approve: list[str] = Field(
        [], description="The ids of the pending or planned calls that may run, or of a plan."
    )
    deny: list[str] | dict[str, str] = Field(
        [], description="The ids of those that may not run, or a reason for each id."
    )
    by: str | None = Field(None, description="Who decided.")
    allow: dict[str, int] = Field({}, description="For each tool, how many calls need not ask.")


class Task(_Request):
    task: str = Field(min_length=1, description="What to do, in words.")
    after: str | None = Field(None, description="A finished run whose conversation it continues.")
    metadata: _Metadata = {}
    variables: _Variables = {}
    instructions: str | None = Field(None, description="Orders for the model, for this run alone.")


class Artifact(BaseModel):
    path: str
    media_type: str
    size: int
    sha256: str


class Result(BaseModel):
    status: Status
    value: Any
    stdout: str
    stderr: str
    error: str | None
    calls: list[Call]
    pending: list[Call]
    artifacts: list[Artifact]
    code: str | None
    plan: Plan | None


class Session(BaseModel):
    id: str
    status: Literal["idle", "running", "paused", "interrupted"]
    result: Result | None = Field(
        description="The result of its last action, unless one is running."
    )


class Step(BaseModel):
    number: int
    text: str
    results: list[Result]
    usage: Usage
    seconds: float
    mode: str
    reason: str


class Run(BaseModel):
    id: str
    status: Standing
    answer: Any
    error: str | None
    pending: list[Call]
    steps: list[Step]
    usage: Usage
    warnings: list[str]
    metadata: dict[str, Any]
    plan: Plan | None


class RunSummary(BaseModel):
    id: str
    status: Standing
    task: str
    started: float = Field(description="When it began, in seconds since 1970.")
    metadata: dict[str, Any]


class RunList(BaseModel):
    runs: list[RunSummary]


class Waiting(BaseModel):
    kind: Literal["session", "run"]
    id: str
    pending: list[Call]
    plan: Plan


class ApprovalList(BaseModel):
    approvals: list[Waiting]


class Health(BaseModel):
    status: Literal["ok"]


class Cause(BaseModel):
    type: str
    message: str


class Error(BaseModel):
    type: Literal["error"]
    error: Cause
