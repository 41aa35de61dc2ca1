"""What the journal holds of a container beside its actions and calls, in its run's options."""

import json
from dataclasses import dataclass, field
from typing import Literal

from pydantic import TypeAdapter

from enactor.journal import RunRecord
from enactor.models import Usage
from enactor.serve._api.errors import ApiError
from enactor.serve._gateway.blocks import Sent, new_id

OPTION = "gateway"
_VERSION = 1  # also of the run's messages, each an `Original`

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
class State:
    owner: str
    expires: float
    draft: Draft  # the latest
    # Each server_tool_use that has no result: its id and its code. The first may be open.
    to_run: list[tuple[str, str]] = field(default_factory=list)
    step: int = 1  # the place in the journal of the first of those
    waiting: dict[str, str] = field(default_factory=dict)  # paused calls' ids, with their tools
    version: int = _VERSION


_STATE = TypeAdapter(State)


def stored_state(run: RunRecord) -> State | None:
    """None if the run is not a container's."""
    stored = json.loads(run.options).get(OPTION)
    if stored and stored["version"] > _VERSION:
        raise ApiError(409, "A newer Enactor made this container. Upgrade the server.")
    return _STATE.validate_python(stored) if stored else None
