"""Sending a request, and what its response or its failure means."""

import asyncio
import contextlib
import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import httpx2

from enactor._bounded_body import bound
from enactor._errors import ToolError
from enactor.tools._contract import clip
from enactor.tools._openapi.access import Access, address, basic_auth, origin
from enactor.tools._openapi.document import MAX_BYTES, Unusable
from enactor.tools._openapi.operations import READS, essence, is_json
from enactor.tools._secrets import Secrets
from enactor.tools._sources import OutcomeUnknown

MAX_RESPONSE_BYTES = 32 * 2**20
MAX_ERROR_CHARS = 2000
MAX_REDIRECTS = 5
_FETCH_SECONDS = 60
# The gate ends a call at its tool's timeout. A failure to connect is better known for what it is.
_TIMEOUT = httpx2.Timeout(None, connect=20).as_dict()
# Servers often close an idle connection after 5 s, and a write that met that would be `unknown`.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=1.5)
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_is_sending = ContextVar("is_sending", default=False)


def _without_query(record: logging.LogRecord) -> bool:
    """The client logs each URL, and a query may hold a key."""
    if _is_sending.get() and isinstance(record.args, tuple):
        record.args = tuple(
            each.copy_with(query=None) if isinstance(each, httpx2.URL) else each
            for each in record.args
        )
    return True


logging.getLogger("httpx2").addFilter(_without_query)


class Connections:
    """A pool belongs to one event loop, and calls come on their callers' loops."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._clients: dict[tuple[int, asyncio.AbstractEventLoop], httpx2.AsyncClient] = {}

    async def result_of(self, request: httpx2.Request) -> Any:
        for _ in range(MAX_REDIRECTS + 1):
            response = await self._response(request)
            target = _redirected_to(response)
            is_repeatable = request.method in READS or response.status_code in (307, 308)
            if not (target and is_repeatable and origin(target) == origin(request.url)):
                return self._result(response)
            request = httpx2.Request(
                request.method,
                target.copy_with(userinfo=b""),
                headers=request.headers,
                content=request.content,
            )
        raise ToolError(f"The service redirected the request more than {MAX_REDIRECTS} times.")

    def close(self) -> None:
        clients, self._clients = self._clients, {}
        for (process, loop), client in clients.items():
            if process == os.getpid() and loop.is_running():
                with contextlib.suppress(RuntimeError):  # it has closed since
                    asyncio.run_coroutine_threadsafe(client.aclose(), loop)

    def _client(self) -> httpx2.AsyncClient:
        key = os.getpid(), asyncio.get_running_loop()
        if key not in self._clients:
            for old in list(self._clients):
                if old[1].is_closed():
                    self._clients.pop(old, None)
            self._clients[key] = httpx2.AsyncClient(limits=_LIMITS)
        return self._clients[key]

    async def _response(self, request: httpx2.Request) -> httpx2.Response:
        try:
            return await _send(self._client(), request, MAX_RESPONSE_BYTES)
        except _NOT_SENT as error:
            cause = self._secrets.hide(_cause(error))
            raise ToolError(
                f"Nothing was sent: cannot reach {origin(request.url)} ({cause})."
            ) from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            cause = self._secrets.hide(_cause(error))
            raise OutcomeUnknown(f"The service's answer was not read whole ({cause}).") from None

    def _result(self, response: httpx2.Response) -> Any:
        status, method, hidden = response.status_code, response.request.method, self._hidden
        location = response.headers.get("location")
        if response.is_success and method == "HEAD":
            return hidden({k: v for k, v in response.headers.items() if k != "set-cookie"})
        if response.is_success:
            return hidden(_value(response))
        if status == 303 and method not in READS:  # it is done, and its result is elsewhere
            return hidden({"status": status, "location": location})
        said = f"HTTP {status} {response.reason_phrase}".strip()
        if location and response.is_redirect:
            said += f", to {location}, which is not followed"
        if (body := hidden(_value(response))) and not isinstance(body, bytes):
            said += f": {body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)}"
        kind = OutcomeUnknown if status >= 500 or status in (301, 302) else ToolError
        raise kind(clip(self._secrets.hide(said), MAX_ERROR_CHARS))

    def _hidden(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return self._secrets.without_credentials(value.decode("latin-1")).encode("latin-1")
        try:
            return self._secrets.without_credentials(value)
        except RecursionError:
            raise OutcomeUnknown("The service's answer is nested too deeply.") from None


def fetch(url: httpx2.URL, access: Access) -> tuple[bytes, httpx2.URL]:
    """A specification, and where it was found. The caller's thread may be running a loop."""
    with ThreadPoolExecutor(1) as thread:
        try:
            work = asyncio.wait_for(_fetch(url, access), _FETCH_SECONDS)
            response = thread.submit(asyncio.run, work).result()
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            raise Unusable(f"it cannot be fetched ({_cause(error)}). Check the URL.") from None
    if not response.is_success:
        raise Unusable(
            f"its server answered HTTP {response.status_code}. Check the URL and headers."
        )
    return response.content, response.request.url


async def _fetch(named: httpx2.URL, access: Access) -> httpx2.Response:
    async def get(headers: dict[str, str]) -> httpx2.Response:
        url = named
        for _ in range(MAX_REDIRECTS + 1):
            own = basic_auth(named) | headers if origin(url) == origin(named) else {}
            request = httpx2.Request("GET", url.copy_with(userinfo=b""), headers=own)
            response = await _send(client, request, MAX_BYTES)
            if not (target := _redirected_to(response)):
                break
            url = target
        return response

    async with httpx2.AsyncClient() as client:
        # A public specification is often kept by a third party, who has no need of the headers.
        response = await get({})
        is_elsewhere = response.request.url != named.copy_with(userinfo=b"")
        is_sign_in = is_elsewhere and "html" in response.headers.get("content-type", "")
        if (response.is_client_error or is_sign_in) and (headers := access.headers_for_spec(named)):
            return await get(headers)
        return response


async def _send(client: httpx2.AsyncClient, request: httpx2.Request, limit: int) -> httpx2.Response:
    """A request that the client did not build gets none of the cookies that it has been sent."""
    request.extensions["timeout"] = _TIMEOUT
    request.headers.setdefault("user-agent", "enactor")
    request.headers.setdefault("accept-encoding", "gzip")
    before = _is_sending.set(True)
    try:
        response = await client.send(request, stream=True)
    finally:
        _is_sending.reset(before)
    try:
        bound(response, limit)
        await response.aread()
    finally:
        await response.aclose()
    return response


def _redirected_to(response: httpx2.Response) -> httpx2.URL | None:
    return address(response.next_request.url) if response.next_request else None


def _cause(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__


def _value(response: httpx2.Response) -> Any:
    """Whatever the schema promised: a write has happened, and its result must not be lost."""
    if not (data := response.content):
        return None
    kind = essence(response.headers.get("content-type", ""))
    is_mislabelled = kind in ("", "text/plain") and data.lstrip()[:1] in (b"{", b"[")
    is_promised = is_json(response.request.headers.get("accept", "").partition(",")[0])
    if is_json(kind) or (is_mislabelled and is_promised):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(response.text if response.charset_encoding else data)
    if response.charset_encoding or kind.startswith("text/") or is_json(kind):
        return response.text
    if not kind or kind.endswith(("xml", "yaml", "ndjson", "urlencoded")):
        with contextlib.suppress(UnicodeDecodeError):
            return data.decode()
    return data
