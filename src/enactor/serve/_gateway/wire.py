"""A response as Anthropic's API spells it."""

from datetime import UTC, datetime
from typing import Any

from enactor.serve._gateway.container import LiveContainer
from enactor.serve._gateway.state import Draft


def message(draft: Draft, model: str, container: LiveContainer | None) -> dict[str, Any]:
    usage = draft.usage
    return {
        "id": draft.id,
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": draft.blocks,
        "stop_reason": draft.stop_reason,
        "stop_sequence": draft.stop_sequence,
        "container": container and {"id": container.id, "expires_at": _expiry(container)},
        "usage": {
            # Unlike ours, this count leaves out the tokens of the cache.
            "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
        },
    }


def _expiry(container: LiveContainer) -> str:
    return datetime.fromtimestamp(container.state.expires, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
