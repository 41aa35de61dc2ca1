"""The application: every route, behind the guard."""

from fastapi import FastAPI, Request, Response

from enactor.serve._api import document, routes, shapes
from enactor.serve._api.failures import explain_failures
from enactor.serve._api.guard import MESSAGES, Guard
from enactor.serve._api.keys import Keys
from enactor.serve._api.metrics import Measured, Metrics
from enactor.serve._api.service import Service


def create_app(service: Service, keys: Keys) -> FastAPI:
    app = FastAPI(**document.OPTIONS, docs_url=None, redoc_url=None, redirect_slashes=False)
    metrics = Metrics(service.capacity)

    @app.post(MESSAGES, openapi_extra=document.MESSAGES)
    async def create_message(request: Request) -> Response:
        """Anthropic's Messages API, with programmatic tool calling."""
        return await service.gateway.messages(request)

    @app.get("/health", openapi_extra={"security": []})
    async def get_health() -> shapes.Health:
        return shapes.Health(status="ok")

    @app.get("/metrics", response_class=Response, openapi_extra=document.METRICS)
    async def get_metrics() -> Response:
        """For Prometheus. The counts are of all keys together."""
        return metrics.response()

    app.include_router(routes.session_routes(service.sessions))
    app.include_router(routes.run_routes(service.runs))
    app.include_router(routes.approval_routes(service.journal, service.runs))
    document.complete(app)

    # The last is the outermost.
    app.add_middleware(Guard, keys=keys, limits=service.limits)
    explain_failures(app)
    app.add_middleware(Measured, metrics=metrics)
    return app
