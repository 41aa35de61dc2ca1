"""The `Model` behind a `provider:name`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from enactor.models._endpoint import Endpoint
from enactor.models._steering import Steering
from enactor.models._types import Reply, Request

if TYPE_CHECKING:
    from enactor.models._adapter.client import Client


class ProviderModel:
    """A model at an endpoint, usable from any thread and any event loop."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._client: Client | None = None

    async def respond(
        self, request: Request, on_text: Callable[[str], None] | None = None
    ) -> Reply:
        return await (await self.client()).respond(request, on_text)

    async def steered(
        self, request: Request, on_text: Callable[[str], None] | None, steering: Steering
    ) -> Reply:
        return await (await self.client()).respond(request, on_text, steering)

    async def client(self) -> Client:
        # Loading an SDK takes about a second, which only a request should have to pay.
        from enactor.models._adapter.client import Client
        from enactor.models._adapter.pool import pool_of_running_loop

        pool = await pool_of_running_loop()
        client = self._client
        if client is None or client.pool is not pool:
            client = self._client = Client(self.endpoint, pool)
        return client
