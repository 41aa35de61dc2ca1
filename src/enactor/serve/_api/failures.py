"""From whatever a route raises to a reply in the one error shape."""

import asyncio

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from enactor._errors import EnactorError, UsageError
from enactor._text import clip
from enactor.serve._api.errors import ApiError

_NAMED_FAULTS = 5


def explain_failures(app: FastAPI) -> None:
    async def respond(_: Request, error: Exception) -> Response:
        return _as_api_error(error).response()

    for kind in (ApiError, RequestValidationError, HTTPException, EnactorError, Exception):
        app.add_exception_handler(kind, respond)
    app.add_middleware(_CutShort)


def _as_api_error(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case RequestValidationError():
            faults = (
                f"{clip('.'.join(map(str, fault['loc'])), 200)}: {fault['msg']}."
                for fault in error.errors()[:_NAMED_FAULTS]
            )
            return ApiError(400, " ".join(faults))
        case HTTPException():
            message = f"{error.detail}. GET /openapi.json describes the routes."
            return ApiError(error.status_code, message, headers=error.headers)
        case EnactorError():
            return ApiError(400 if isinstance(error, UsageError) else 503, str(error))
    return ApiError(500, "This is a bug in Enactor. The server's log has the details.")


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
