"""The `Model` behind a `provider:name`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from enactor.models._endpoint import Endpoint
from enactor.models._errors import ContextOverflow
from enactor.models._steering import Steering
from enactor.models._types import Reply, Request

if TYPE_CHECKING:
    from enactor.models._adapter.client import Client

_BYTES_PER_TOKEN = 4


class ProviderModel:
    """A model at an endpoint, usable from any thread and any event loop."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.served_window: int | None = None  # in tokens, once the server has said
        self._client: Client | None = None

    async def respond(
        self, request: Request, on_text: Callable[[str], None] | None = None
    ) -> Reply:
        client = await self.client()
        reply = await client.respond(request, on_text)
        if self.endpoint.is_ollama:
            await self._require_whole(request, client)
        return reply

    async def steered(
        self, request: Request, on_text: Callable[[str], None] | None, steering: Steering
    ) -> Reply:
        return await (await self.client()).respond(request, on_text, steering)

    async def _require_whole(self, request: Request, client: Client) -> None:
        """Ollama drops what does not fit and answers anyway. It can tell once a model is loaded."""
        self.served_window = self.served_window or await client.loaded_window()
        if self.served_window and _tokens_in(request) > self.served_window:
            raise ContextOverflow(
                f"{self.endpoint.spec}: the conversation is too long (the server's maximum context "
                f"length is {self.served_window} tokens). Raise its OLLAMA_CONTEXT_LENGTH."
            )

    async def client(self) -> Client:
        # Loading an SDK takes about a second, which only a request should have to pay.
        from enactor.models._adapter.client import Client
        from enactor.models._adapter.pool import pool_of_running_loop

        pool = await pool_of_running_loop()
        client = self._client
        if client is None or client.pool is not pool:
            client = self._client = Client(self.endpoint, pool)
        return client


def _tokens_in(request: Request) -> int:
    texts = [request.instructions, *(f"{t.description}{t.parameters}" for t in request.tools)]
    for message in request.messages:
        calls = message.calls if isinstance(message, Reply) else ()
        texts += [message.text, *(call.arguments for call in calls)]
    return sum(len(text.encode(errors="replace")) for text in texts) // _BYTES_PER_TOKEN
