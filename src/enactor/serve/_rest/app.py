"""The application: every route behind the guard, what they share, and their OpenAPI document."""

import asyncio
import logging
import time
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import TypeAdapter

from enactor._errors import JournalError
from enactor._threads import to_thread
from enactor.serve._gateway import Gateway
from enactor.serve._gateway.params import Params, Prompt
from enactor.serve._http.capacity import Capacity
from enactor.serve._http.guard import COUNT_TOKENS, MESSAGES, Guard, Keys
from enactor.serve._http.limits import ServerLimits
from enactor.serve._http.peers import Peers
from enactor.serve._rest import routes, shapes
from enactor.serve._rest.middleware import Measured, Metrics, explain_failures
from enactor.serve._rest.runs import Runs
from enactor.serve._rest.sessions import Sessions
from enactor.session import Toolbox

# What the OpenAPI document says that FastAPI cannot read from the routes.
_OPTIONS: dict[str, Any] = {
    "title": "Enactor",
    "version": version("enactor"),
    "generate_unique_id_function": lambda route: route.name,
    "responses": {
        "4XX": {"model": shapes.Error, "description": "Refused. The message says why."},
        "5XX": {
            "model": shapes.Error,
            "description": "The model, a sandbox or the journal failed.",
        },
    },
}
_METRICS_EXTRA: dict[str, Any] = {"responses": {"200": {"content": {"text/plain": {}}}}}

# The gateway reads its own body. The prefix keeps its names apart from those of `shapes`.
_REQUEST, _PROMPT = (
    TypeAdapter(shape).json_schema(ref_template="#/components/schemas/Messages{model}")
    for shape in (Params, Prompt)
)
_DEFINITIONS = _REQUEST.pop("$defs") | _PROMPT.pop("$defs")
_PARTS = {f"Messages{name}": schema for name, schema in _DEFINITIONS.items()}
_EXAMPLE = {
    "model": "openai:NAME",
    "max_tokens": 1024,
    "messages": [{"role": "user", "content": "Who is over budget?"}],
    "tools": [
        {"type": "code_execution_20260120", "name": "code_execution"},
        {
            "name": "get_expenses",
            "input_schema": {"type": "object", "properties": {"employee_id": {"type": "string"}}},
            "allowed_callers": ["code_execution_20260120"],
        },
    ],
}
_BODY = {"application/json": {"schema": _REQUEST, "example": _EXAMPLE}}
_MESSAGES_EXTRA = {
    "requestBody": {"required": True, "content": _BODY},
    "responses": {"200": {"content": {"text/event-stream": {}}}},
}
_PROMPT_BODY = {"application/json": {"schema": _PROMPT, "example": _EXAMPLE}}
_COUNT_EXTRA = {"requestBody": {"required": True, "content": _PROMPT_BODY}}


def _complete_document(app: FastAPI) -> None:
    """Call it once all routes are added."""
    document = app.openapi()
    document["components"]["schemas"] |= _PARTS
    document["security"] = [{"key": []}, {"bearer": []}]
    document["components"]["securitySchemes"] = {
        "key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
        "bearer": {"type": "http", "scheme": "bearer"},
    }


_log = logging.getLogger(__name__)


class Service:
    """What the routes share, and its life from start to shutdown."""

    def __init__(self, toolbox: Toolbox, limits: ServerLimits, keys: int) -> None:
        """The toolbox has the server's own tools. Its journal must not be in memory."""
        self.limits, self.journal = limits, toolbox.journal
        self.capacity = Capacity(limits.live_sessions, keys, limits.sessions_per_key)
        self._peers = peers = Peers(self.journal, limits.handover_seconds)
        self.sessions = Sessions(toolbox, self.capacity, peers, limits.idle_seconds)
        self.runs = Runs(toolbox, self.capacity, peers)
        self.gateway = Gateway(toolbox, self.capacity, peers, limits)

    async def keep_expiring(self) -> None:
        next_search, quarter = 0.0, self.limits.idle_seconds / 4
        while True:
            await asyncio.sleep(min(1, quarter))
            try:
                await self.sessions.expire_idle()
                if is_due := time.monotonic() >= next_search:  # for what other workers have left
                    next_search = time.monotonic() + quarter
                    await to_thread(self.sessions.expire_unheld)
                await self.gateway.expire_idle(searches=is_due)
            except JournalError:  # requests report it, and the next sweep tries again
                pass
            except Exception:  # or else nothing would ever expire again
                _log.exception("An idle session could not be ended.")

    async def listen_to_peers(self) -> None:
        holders = self.sessions.grant, self.runs.grant, self.gateway.grant
        await self._peers.listen(lambda: self.capacity.live, *holders)

    def interrupt(self) -> None:
        """From now on what is running is left for the next server, even if its request ends."""
        self.sessions.interrupt()
        self.runs.interrupt()

    async def close(self) -> None:
        """Wait for the calls in flight, and end every sandbox. All unfinished work is resumable."""
        self.interrupt()
        await asyncio.gather(self.sessions.close(), self.runs.close(), self.gateway.close())


def create_app(service: Service, keys: Keys, most_requests: int) -> FastAPI:
    app = FastAPI(**_OPTIONS, docs_url=None, redoc_url=None, redirect_slashes=False)
    metrics = Metrics(service.capacity)

    @app.post(MESSAGES, openapi_extra=_MESSAGES_EXTRA)
    async def create_message(request: Request) -> Response:
        """Anthropic's Messages API, with programmatic tool calling."""
        return await service.gateway.messages(request)

    @app.post(COUNT_TOKENS, openapi_extra=_COUNT_EXTRA)
    async def count_tokens(request: Request) -> dict[str, int]:
        """Estimate the `input_tokens` that the model would be sent."""
        return await service.gateway.count_tokens(request)

    @app.get("/health", openapi_extra={"security": []})
    async def get_health() -> shapes.Health:
        """Say that the server is up. This needs no key."""
        return shapes.Health(status="ok")

    @app.get("/metrics", response_class=Response, openapi_extra=_METRICS_EXTRA)
    async def get_metrics() -> Response:
        """Give metrics for Prometheus. The counts are of all keys together."""
        return metrics.response()

    app.include_router(routes.session_routes(service.sessions))
    app.include_router(routes.run_routes(service.runs))
    app.include_router(routes.approval_routes(service.journal, service.runs))
    _complete_document(app)

    # The last is the outermost.
    app.add_middleware(Guard, keys=keys, limits=service.limits, most_requests=most_requests)
    explain_failures(app)
    app.add_middleware(Measured, metrics=metrics)
    return app
