"""What passes between the driver and a node: bytes of plain data, never a pickle."""

import dataclasses
import queue
from typing import Any

from enactor._errors import EnactorError, SandboxError, UsageError
from enactor.guest.wire.images import Picture
from enactor.guest.wire.values import decode, encode
from enactor.sandbox._contract import Outcome


class Mailbox:
    """Keeps its messages in order. Those that gather during one trip share the next."""

    def __init__(self) -> None:
        self._messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # safe in a signal handler

    def put(self, *fields: object) -> None:
        self._messages.put(encode(list(fields)))

    def take(self, timeout: float) -> bytes:
        """All that is there, for `unbatch`; or nothing, after `timeout`."""
        try:
            first = self._messages.get(timeout=timeout)
        except queue.Empty:
            return b""
        return encode([first, *(self._messages.get() for _ in range(self._messages.qsize()))])


def unbatch(batch: bytes) -> list[list[Any]]:
    return [decode(message) for message in decode(batch)] if batch else []


def fields_of(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def pack_outcome(outcome: Outcome) -> dict[str, Any]:
    return fields_of(outcome) | {"pictures": [list(picture) for picture in outcome.pictures]}


def unpack_outcome(fields: dict[str, Any]) -> Outcome:
    pictures = [Picture(*row) for row in fields.pop("pictures")]
    return Outcome(**fields, pictures=pictures)


def pack_error(error: Exception) -> tuple[bool, str]:
    text = str(error) if isinstance(error, EnactorError) else f"{type(error).__name__}: {error}"
    return isinstance(error, UsageError), text


def unpack_error(node: str, is_usage: bool, text: str) -> EnactorError:
    return (UsageError if is_usage else SandboxError)(f"On {node}: {text}")
