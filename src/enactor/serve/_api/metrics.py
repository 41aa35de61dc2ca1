"""Prometheus metrics. Labels come from our own routes, never from a request's text."""

import time

import prometheus_client as prometheus
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from enactor.serve._api.capacity import Capacity

_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)


class Metrics:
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
