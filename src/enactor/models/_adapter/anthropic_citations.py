"""Anthropic's `search_result` blocks, which the library does not send."""

from typing import Any

from pydantic_ai.messages import ToolReturnPart
from pydantic_ai.models.anthropic import AnthropicModel


class CitingAnthropicModel(AnthropicModel):
    """A result's `metadata`, if it has any, is the sources to send in place of its content."""

    async def _map_tool_return_part(self, part: ToolReturnPart, map_context: Any) -> Any:
        block: Any = await super()._map_tool_return_part(part, map_context)
        if part.metadata:
            block["content"] = [
                {
                    "type": "search_result",
                    "source": source["source"],
                    "title": source["title"],
                    "content": [{"type": "text", "text": source["text"]}],
                    "citations": {"enabled": True},
                }
                for source in part.metadata
            ]
        return block
