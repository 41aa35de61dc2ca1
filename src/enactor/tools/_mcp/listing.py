"""Every page of a server's tool list."""

from typing import Any

from mcp import Client

from enactor._errors import ToolError
from enactor.tools._contract import glimpse
from enactor.tools._mcp.salvage import AS_SENT

MAX_TOOLS = 50_000
MAX_PAGES = 5_000


async def all_definitions(client: Client) -> list[Any]:
    """The definitions as the server sent them, none of them checked."""
    definitions: list[Any] = []
    cursor, seen = None, set[str]()
    while True:
        page = await client.list_tools(cursor=cursor)
        definitions += (page.meta or {})[AS_SENT]
        if len(definitions) > MAX_TOOLS or len(seen) >= MAX_PAGES:
            raise ToolError(
                f"its tool list goes on past {MAX_TOOLS:,} tools or {MAX_PAGES:,} pages."
            )
        if not (cursor := page.next_cursor):
            return definitions
        if cursor in seen:
            raise ToolError(f"its tool list never ends: it repeats the cursor {glimpse(cursor)}.")
        seen.add(cursor)
