"""The stdio framing: one JSON message a line, among whatever else a server prints."""

import json
import re
from collections.abc import Iterator
from typing import Any

from mcp import types
from mcp.shared.message import SessionMessage

MAX_MESSAGE_BYTES = 256 * 2**20

_DECODER = json.JSONDecoder()
_OBJECT_START = re.compile(r'\{\s*"')
_REPLY_START = re.compile(
    r'\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(\d{1,18})\s*,'
    r'\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"(?:result|error)"'
)
# The TypeScript SDK puts the id last.
_REPLY_END = re.compile(r'"jsonrpc"\s*:\s*"2.0"\s*,\s*"id"\s*:\s*(\d{1,18})\s*\}\s*$')
_MAX_FALSE_STARTS = 20  # each may cost a pass over the line


class LineTooLong(Exception):
    pass


class LineReader:
    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit = limit
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[SessionMessage]:
        first, *rest = data.split(b"\n")
        self._partial += first
        if len(self._partial) > self._limit:
            self._partial.clear()
            raise LineTooLong(f"it sent a line of more than {self._limit:,} bytes.")
        if not rest:
            return []
        lines = [bytes(self._partial), *rest[:-1]]
        self._partial = bytearray(rest[-1])
        return [SessionMessage(message) for line in lines for message in _messages(line)]


def as_line(message: SessionMessage) -> bytes:
    fields = message.message.model_dump(by_alias=True, exclude_unset=True)
    return f"{json.dumps(fields, separators=(',', ':'))}\n".encode()


def _messages(line: bytes) -> Iterator[types.JSONRPCMessage]:
    """Noise that lacks its own newline shares a line with a message, on either side of it."""
    if b'"jsonrpc"' not in line:
        return
    text, position, false_starts = line.decode(errors="replace"), 0, 0
    while false_starts < _MAX_FALSE_STARTS and (start := _OBJECT_START.search(text, position)):
        try:
            fields, position = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            if start.start() == 0 and (request := _replied_to(text)) is not None:  # not in a log
                yield _malformed(request)
            # Not back inside the broken object, whose data may look like a message.
            position = max(start.end(), getattr(error, "pos", len(text)))
            false_starts += 1
        else:
            if "jsonrpc" in fields and (message := _message(fields)):
                yield message


def _replied_to(text: str) -> int | None:
    """The id of a reply that cannot be parsed."""
    ending = text[-100:] if text.startswith('{"result"') else ""
    found = _REPLY_START.match(text) or _REPLY_END.search(ending)
    return int(found[1]) if found else None


def _message(fields: dict[str, Any]) -> types.JSONRPCMessage | None:
    try:
        return types.jsonrpc_message_adapter.validate_python(fields, by_name=False)
    except ValueError:
        match fields:
            case {"id": int(request) | str(request)} if "method" not in fields:
                return _malformed(request)
        return None


def _malformed(request: int | str) -> types.JSONRPCError:
    error = types.ErrorData(code=types.PARSE_ERROR, message="its reply is malformed")
    return types.JSONRPCError(jsonrpc="2.0", id=request, error=error)
