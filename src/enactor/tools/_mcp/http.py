"""Servers that are reached by URL."""

import contextlib
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from enactor._bounded_body import bound
from enactor.tools._mcp.config import Endpoint
from enactor.tools._mcp.lines import MAX_MESSAGE_BYTES

# Starting and calling have their own time limits, and a stream may rightly be silent for hours.
_NO_TIMEOUT = httpx2.Timeout(None)
# A cancelled call's stream may stay open. With a full pool, not even a cancellation could be sent.
_NO_CAP = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
_UNSENT = (httpx2.ConnectError, httpx2.ConnectTimeout)

_refusals: ContextVar[list[int]] = ContextVar("enactor_mcp_refusals")


def watch_refusals() -> list[int]:
    """Gathers the error statuses that this task's messages get, which the SDK does not pass on."""
    statuses: list[int] = []
    _refusals.set(statuses)
    return statuses


@contextlib.asynccontextmanager
async def transport(endpoint: Endpoint, on_lost: Callable[[], None]) -> AsyncIterator[Any]:
    async def note_refusal(response: httpx2.Response) -> None:
        if response.is_error and response.request.method == "POST":
            _refusals.get([]).append(response.status_code)
            if endpoint.is_sse:  # the SDK stops writing, and tells no call
                on_lost()

    def new_client(*args: object, **options: object) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=endpoint.headers,
            timeout=_NO_TIMEOUT,
            limits=_NO_CAP,
            event_hooks={"response": [_bound_message, note_refusal]},
        )

    if endpoint.is_sse:
        async with sse_client(
            endpoint.url, httpx_client_factory=new_client, max_sse_event_size=MAX_MESSAGE_BYTES
        ) as streams:
            yield streams
        return
    async with (
        new_client() as client,
        streamable_http_client(
            endpoint.url,
            http_client=client,
            max_sse_event_size=MAX_MESSAGE_BYTES,
            keep_open_on_network_error=True,  # one broken call is not the end of the others
        ) as streams,
    ):
        yield streams


async def _bound_message(response: httpx2.Response) -> None:
    """A stream of events may rightly never end, and the SDK bounds each event."""
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        bound(response, MAX_MESSAGE_BYTES)


def was_never_sent(error: BaseException) -> bool:
    # A failure to connect while resuming an answer's stream has the same cause, in other words.
    return isinstance(error.__cause__, _UNSENT) and str(error).startswith("HTTP request failed")


def explain(error: BaseException, statuses: list[int]) -> str | None:
    """None unless it is HTTP that failed."""
    if isinstance(error, httpx2.HTTPStatusError):
        return _refused(error.response.status_code)
    if isinstance(cause := error.__cause__, httpx2.RequestError):
        return f"{type(cause).__name__}: {cause}"
    return f"{_refused(statuses[-1])} {error}" if statuses else None


def _refused(status: int) -> str:
    remedy = {401: "headers", 403: "headers", 404: "url", 405: "url and type"}.get(status)
    return f"HTTP status {status}{f' (check its {remedy})' if remedy else ''}."
