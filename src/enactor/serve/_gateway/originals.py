"""The model's replies as its provider gave them.

A client's history has no place for reasoning and signatures, which providers want back.
"""

from dataclasses import asdict, dataclass

from pydantic import TypeAdapter

from enactor.guest.wire.values import decode, encode
from enactor.models import Reply

_MOST = 512


@dataclass
class Original:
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
