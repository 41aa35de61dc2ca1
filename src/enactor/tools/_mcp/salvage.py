"""The SDK refuses a whole message for one bad item. This keeps the item's neighbours."""

from typing import Any

from mcp.client import ClientSession, MCPMessage, SendNext
from mcp_types.methods import validate_server_result

from enactor.tools._contract import glimpse

AS_SENT = "enactor/definitions"  # the key, in a page's `_meta`, of all its definitions


async def salvage(message: MCPMessage[ClientSession], call_next: SendNext) -> dict[str, Any]:
    result = await call_next(message)

    def is_valid(key: str, item: object) -> bool:
        version = message.context.protocol_version or ""
        try:
            validate_server_result(message.method, version, {**result, key: [item]})
        except ValueError:
            return False
        return True

    def readable(part: object) -> object:
        if isinstance(part, dict):  # we read neither, so a fault in them must not cost the part
            part = {key: part[key] for key in part.keys() - {"annotations", "_meta"}}
        return part if is_valid("content", part) else _note(part)

    if message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
        valid = [tool for tool in tools if is_valid("tools", tool)]
        return {**result, "tools": valid, "_meta": {AS_SENT: tools}}
    if message.method == "tools/call" and result.keys() & {"content", "structuredContent"}:
        # Servers in Go and Java write null for what they have not set.
        result = {key: value for key, value in result.items() if value is not None}
        if isinstance(parts := result.get("content", []), list):
            return {**result, "content": [readable(part) for part in parts]}
    return result


def _note(part: object) -> dict[str, str]:
    kind = part.get("type") if isinstance(part, dict) else None
    return {"type": "text", "text": f"[A part of type {glimpse(kind)} could not be read.]"}
