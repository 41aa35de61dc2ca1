"""The application: its parts, and their life from start to shutdown."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator

from fastapi import FastAPI, Request

from enactor.serve._api.capacity import Capacity
from enactor.serve._api.errors import ApiError
from enactor.serve._api.guard import MESSAGES, Guard
from enactor.serve._api.keys import Keys
from enactor.serve._api.settings import Settings
from enactor.serve._gateway import Gateway


def create_app(settings: Settings, keys: Keys) -> FastAPI:
    gateway = Gateway(settings, Capacity(settings.server.live_sessions))

    async def sweep() -> None:
        while True:
            await asyncio.sleep(min(1, settings.server.idle_seconds / 4))
            if inspect.isawaitable(work := gateway.expire_idle()):
                await work

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        sweeping = asyncio.create_task(sweep())
        yield
        sweeping.cancel()
        if inspect.isawaitable(work := gateway.close()):
            await work

    app = FastAPI(lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, keys=keys, limits=settings.server)
    app.add_exception_handler(ApiError, lambda _, error: error.response())

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.post(MESSAGES)
    async def messages(request: Request):
        return await gateway.messages(request)

    return app
