"""Every refusal, in the shape of Anthropic's errors."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from enactor._errors import EnactorError, UsageError

_log = logging.getLogger("enactor.serve")
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class ApiError(Exception):
    """Raise it anywhere in a route. The message names the cause and the remedy."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        retry_after: int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.message, self.headers = status, message, dict(headers or {})
        if retry_after is not None:
            self.headers["Retry-After"] = str(retry_after)

    def body(self) -> dict[str, Any]:
        """Also the data of a stream's `error` event."""
        usual = "api_error" if self.status >= 500 else "invalid_request_error"
        kind = _TYPES.get(self.status, usual)
        return {"type": "error", "error": {"type": kind, "message": self.message}}

    def response(self) -> Response:
        return Response(json.dumps(self.body()), self.status, self.headers, "application/json")


def as_api_error(error: Exception, *, can_be_repeated: bool = False) -> ApiError:
    """A request that `can_be_repeated` was accepted, and goes on from where it failed."""
    match error:
        case ApiError():
            return error
        case EnactorError() if can_be_repeated:
            return ApiError(503, f"{error} Then send the same request again.")
        case EnactorError():
            return ApiError(400 if isinstance(error, UsageError) else 503, str(error))
    if can_be_repeated:  # it fails in a task of its own, which uvicorn's log never sees
        _log.error("A request to the gateway failed.", exc_info=error)
        return ApiError(
            500, "The server failed; its log has the cause. The request can be sent again."
        )
    return ApiError(500, "This is a bug in Enactor. The server's log has the details.")
