"""What the journal holds of a container beside its actions and calls."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

from pydantic import TypeAdapter

from enactor.guest.wire.values import decode, encode
from enactor.journal import ContainerRecord, Journal
from enactor.models import Reply, Usage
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


_MOST = 512


@dataclass
class Original:
    """A model's reply as its provider gave it.

    A client's history has no place for reasoning and signatures, which providers want back.
    """

    reply: Reply
    block_ids: dict[str, str]  # the id of each block that the client got, with its call's
    refusals: dict[str, str]  # for the calls that it did not get

    @property
    def key(self) -> str:
        return next(iter(self.block_ids))


_ORIGINAL = TypeAdapter(Original)


def to_stored(original: Original) -> bytes:
    return encode(asdict(original))


def from_stored(body: bytes) -> Original:
    return _ORIGINAL.validate_python(decode(body))


class Originals:
    """The latest, of all conversations. A container also keeps its own in the journal."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], Original] = {}

    def keep(self, owner: str, original: Original) -> None:
        self._latest[owner, original.key] = original
        if len(self._latest) > _MOST:
            del self._latest[next(iter(self._latest))]

    def recall(self, owner: str, key: str) -> Original | None:
        return self._latest.get((owner, key))
