"""What the journal holds of a container beside its actions and calls."""

import json
from dataclasses import dataclass, field
from typing import Literal

from pydantic import TypeAdapter

from enactor.journal import ContainerRecord, Journal
from enactor.models import Usage
from enactor.serve._gateway.blocks import Sent, as_json, new_id

_COLUMNS = ("owner", "expires")
StopReason = Literal["end_turn", "stop_sequence", "tool_use", "max_tokens", "refusal", "pause_turn"]


@dataclass
class Draft:
    """A response, as far as it has got. A request that is sent again goes on with it."""

    request: str = ""  # a digest of what it answers
    id: str = field(default_factory=lambda: new_id("msg"))
    blocks: list[Sent] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    stop_reason: StopReason | None = None
    stop_sequence: str | None = None


@dataclass
class ContainerState:
    owner: str
    expires: float
    draft: Draft  # the latest
    # Each server_tool_use that has no result: its id and its code. The first may be open.
    to_run: list[tuple[str, str]] = field(default_factory=list)
    step: int = 1  # the place in the journal of the first of those
    waiting: dict[str, str] = field(default_factory=dict)  # paused calls' ids, with their tools

    def as_record(self, run_id: str) -> ContainerRecord:
        progress = {name: value for name, value in vars(self).items() if name not in _COLUMNS}
        return ContainerRecord(run_id, self.owner, self.expires, as_json(progress))


_STATE = TypeAdapter(ContainerState)


def stored_state(journal: Journal, run_id: str) -> ContainerState | None:
    """None if the run is not a container's."""
    for record in journal.find(ContainerRecord, run=run_id):
        columns = {name: getattr(record, name) for name in _COLUMNS}
        return _STATE.validate_python(json.loads(record.progress) | columns)
    return None
