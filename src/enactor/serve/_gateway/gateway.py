"""The route itself: from an HTTP request to an exchange, and from that to a response."""

import asyncio
from collections.abc import Awaitable
from functools import lru_cache, partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from enactor._errors import UsageError
from enactor._threads import to_thread
from enactor.agent import size_of_request
from enactor.journal import Wish
from enactor.models import ProviderModel, resolve_endpoint
from enactor.serve._gateway.blocks import as_json
from enactor.serve._gateway.catalogue import Catalogue
from enactor.serve._gateway.containers import ContainerPool
from enactor.serve._gateway.exchange import Asked, Exchange, Shared
from enactor.serve._gateway.params import ToolParam, check_history, read_params, read_prompt
from enactor.serve._gateway.response import EventStream, as_message
from enactor.serve._gateway.state import Originals
from enactor.serve._gateway.transcript import transcript
from enactor.serve._http.capacity import Capacity
from enactor.serve._http.errors import ApiError, as_api_error
from enactor.serve._http.limits import ServerLimits
from enactor.serve._http.peers import Peers
from enactor.session import Toolbox

_CACHED = 64  # catalogues, and models
_IDLE_SHARE = 4  # one in so many live sessions may be a container that waits for nothing
_Outcome = dict[str, Any] | ApiError


class Gateway:
    def __init__(
        self, server: Toolbox, capacity: Capacity, peers: Peers, limits: ServerLimits
    ) -> None:
        containers = ContainerPool(
            server.journal, capacity, peers, limits.live_sessions // _IDLE_SHARE
        )
        self._server, self._options = server, server.options
        self._shared = Shared(limits.idle_seconds, containers, Originals())
        self._catalogues: dict[str, Catalogue] = {}  # the least recently used first
        self._model = lru_cache(_CACHED)(self._resolve_model)
        self._tasks: set[asyncio.Task[Any]] = set()

    async def messages(self, request: Request) -> Response:
        """Raises `ApiError`. The guard has set the request's `owner` and `json`."""
        params = read_params(request.state.json)
        catalogue = await self._catalogue(params.tools or [])
        catalogue.check_choice(params.choice)
        # The first use of a name may load a library.
        model = await to_thread(self._model, str(self._options.model or params.model))
        is_retry = request.headers.get("x-stainless-retry-count", "0") != "0"
        asked = Asked(request.state.owner, params, catalogue, model, is_retry)
        stream = EventStream(params.model) if params.stream else None
        exchange = Exchange(self._shared, asked, stream)
        # A task of its own, so that a dropped connection leaves no container in mid-step.
        task = self._track(asyncio.create_task(self._see_through(exchange, params.model, stream)))
        if stream:
            await stream.started.wait()
            if not (task.done() and isinstance(task.result(), ApiError)):
                headers = {"cache-control": "no-cache", "x-accel-buffering": "no"}
                return StreamingResponse(stream.events(), 200, headers, "text/event-stream")
        outcome = await asyncio.shield(task)
        if isinstance(outcome, ApiError):
            raise outcome
        return Response(as_json(outcome), media_type="application/json")

    async def count_tokens(self, request: Request) -> dict[str, int]:
        """An estimate, since few servers can count without answering."""
        prompt = read_prompt(request.state.json)
        catalogue = await self._catalogue(prompt.tools or [])
        catalogue.check_choice(prompt.choice)
        check_history(prompt.messages)
        recall = partial(self._shared.originals.recall, request.state.owner)

        def count() -> int:
            text_actions = self._options.text_actions
            messages = transcript(prompt.messages, catalogue, recall, text_actions=text_actions)
            return size_of_request(catalogue.request(prompt, messages))

        return {"input_tokens": await to_thread(count)}

    async def expire_idle(self, *, searches: bool) -> None:
        await self._shared.containers.expire(searches=searches)

    def grant(self, run_id: str, wish: Wish) -> Awaitable[None] | None:
        return self._shared.containers.grant(run_id, wish)

    async def close(self) -> None:
        """Paused containers stay in the journal, for the next server."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._shared.containers.close()

    async def _see_through(
        self, exchange: Exchange, model: str, stream: EventStream | None
    ) -> _Outcome:
        try:
            await exchange.complete()
            message = as_message(exchange.draft, model, exchange.container)
            if stream:
                stream.finish(exchange.draft, message)
            return message
        except Exception as failure:
            error = as_api_error(failure, can_be_repeated=True)
            if stream:
                stream.fail(error)
            return error
        finally:
            if stream:
                stream.start()
            if exchange.container and not exchange.container.is_paused:
                self._track(asyncio.create_task(self._shared.containers.trim()))

    def _track(self, task: asyncio.Task[Any]) -> asyncio.Task[Any]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _catalogue(self, tools: list[ToolParam]) -> Catalogue:
        key = as_json(tools)
        if key not in self._catalogues:
            self._catalogues[key] = await to_thread(Catalogue, tools, self._server)
        catalogue = self._catalogues[key] = self._catalogues.pop(key)
        if len(self._catalogues) > _CACHED:
            del self._catalogues[next(iter(self._catalogues))]
        return catalogue

    def _resolve_model(self, name: str) -> ProviderModel:
        try:
            url, settings = self._options.base_url, self._options.model_settings
            return ProviderModel(resolve_endpoint(name, url, settings=settings))
        except UsageError as error:
            cause = "The server has no --model, so the request must name one."
            raise ApiError(400, f"model: {cause} {error}") from None
