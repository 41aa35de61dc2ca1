"""What surrounds every route: failures become replies in the one error shape, and are counted."""

import asyncio
import time

import prometheus_client as prometheus
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from enactor._errors import EnactorError
from enactor._text import clip
from enactor.serve._http.capacity import Capacity
from enactor.serve._http.errors import ApiError, as_api_error

_NAMED_FAULTS = 5


def explain_failures(app: FastAPI) -> None:
    async def respond(_: Request, error: Exception) -> Response:
        return _explained(error).response()

    for kind in (ApiError, RequestValidationError, HTTPException, EnactorError, Exception):
        app.add_exception_handler(kind, respond)
    app.add_middleware(_CutShort)


def _explained(error: Exception) -> ApiError:
    """With FastAPI's own refusals."""
    match error:
        case RequestValidationError():
            faults = (
                f"{clip('.'.join(map(str, fault['loc'])), 200)}: {fault['msg']}."
                for fault in error.errors()[:_NAMED_FAULTS]
            )
            return ApiError(400, " ".join(faults))
        case HTTPException():
            message = f"{error.detail}. GET /openapi.json describes the routes."
            return ApiError(error.status_code, message, headers=error.headers)
    return as_api_error(error)


class _CutShort:
    """Only a shutdown cancels a request."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def send_and_note(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            await self._app(scope, receive, send_and_note)
        except asyncio.CancelledError:
            if not has_begun:
                refusal = ApiError(503, "The server shut down before this request had finished.")
                await refusal.response()(scope, receive, send)


_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)


class Metrics:
    """For Prometheus. Labels come from our own routes, never from a request's text."""

    def __init__(self, capacity: Capacity) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        self.requests = prometheus.Counter(
            "enactor_requests", "Requests answered.", ["operation", "status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "enactor_request_seconds",
            "Time to the end of a reply.",
            ["operation"],
            buckets=_BUCKETS,
            registry=registry,
        )
        prometheus.Gauge(
            "enactor_live_sessions", "Sessions, runs and containers now live.", registry=registry
        ).set_function(lambda: capacity.live)
        prometheus.ProcessCollector(registry=registry)

    def response(self) -> Response:
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)


class Measured:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.monotonic(), None

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_note)
        except Exception:
            status = 500
            raise
        finally:
            if status:
                operation = getattr(scope.get("route"), "name", "none")
                self._metrics.requests.labels(operation, status).inc()
                self._metrics.seconds.labels(operation).observe(time.monotonic() - started)
