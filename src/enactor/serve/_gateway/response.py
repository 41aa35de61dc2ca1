"""A response as Anthropic's API spells it: whole, or as server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

from enactor.serve._gateway.blocks import CodeResult, Sent, Text, as_json
from enactor.serve._gateway.containers import LiveContainer
from enactor.serve._gateway.state import Draft
from enactor.serve._http.errors import ApiError


def as_message(draft: Draft, model: str, container: LiveContainer | None) -> dict[str, Any]:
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


_PING_SECONDS = 15


class EventStream:
    """Events are held until the model has said something, so that an earlier failure can still
    be an HTTP error, which the SDK retries.
    """

    def __init__(self, model: str) -> None:
        self.started = asyncio.Event()
        self._model = model
        self._unsent: list[str] = []
        self._has_news = asyncio.Event()
        self._index = 0  # of the stream's next block
        self._followed = 0  # how many of the draft's blocks it has
        self._has_begun = self._is_in_text = self._has_ended = self._is_abandoned = False

    def follow(self, draft: Draft) -> None:
        """Add the blocks that the draft has gained."""
        if not self._has_begun:
            self._has_begun = True
            self._add("message_start", message=as_message(Draft(id=draft.id), self._model, None))
        gained, self._followed = draft.blocks[self._followed :], len(draft.blocks)
        if self._is_in_text:
            self._is_in_text = False
            self._stop_block()
            if gained and isinstance(gained[0], Text):  # else the text proved to be reasoning
                del gained[0]
        for block in gained:
            self._add_block(block)

    def add_text(self, text: str) -> None:
        """Part of the draft's next block."""
        if self._is_abandoned:  # this ends the model's request, and so its cost
            raise ApiError(499, "The client has gone.")
        if not self._is_in_text:
            self._is_in_text = True
            self._start_block({"type": "text", "text": ""})
        self._add_delta(type="text_delta", text=text)
        self.start()

    def start(self) -> None:
        self.started.set()

    def finish(self, draft: Draft, message: dict[str, Any]) -> None:
        self.follow(draft)
        delta = {name: message[name] for name in ("stop_reason", "stop_sequence", "container")}
        self._add("message_delta", delta=delta, usage=message["usage"])
        self._add("message_stop")
        self._has_ended = True

    def fail(self, error: ApiError) -> None:
        self._add("error", error=error.body()["error"])
        self._has_ended = True

    async def events(self) -> AsyncIterator[str]:
        try:
            while self._unsent or not self._has_ended:
                try:
                    async with asyncio.timeout(_PING_SECONDS):
                        await self._has_news.wait()
                except TimeoutError:
                    self._add("ping")
                self._has_news.clear()
                events, self._unsent = self._unsent, []
                yield "".join(events)
        finally:
            self._is_abandoned = True

    def _add_block(self, block: Sent) -> None:
        whole = vars(block)
        if isinstance(block, CodeResult):
            self._start_block(whole)
        elif isinstance(block, Text):
            self._start_block(whole | {"text": ""})
            self._add_delta(type="text_delta", text=block.text)
        else:
            self._start_block(whole | {"input": {}})
            self._add_delta(type="input_json_delta", partial_json=as_json(block.input))
        self._stop_block()

    def _start_block(self, block: dict[str, Any]) -> None:
        self._add("content_block_start", index=self._index, content_block=block)

    def _add_delta(self, **delta: str) -> None:
        self._add("content_block_delta", index=self._index, delta=delta)

    def _stop_block(self) -> None:
        self._add("content_block_stop", index=self._index)
        self._index += 1

    def _add(self, kind: str, **fields: Any) -> None:
        self._unsent.append(f"event: {kind}\ndata: {as_json({'type': kind, **fields})}\n\n")
        self._has_news.set()
