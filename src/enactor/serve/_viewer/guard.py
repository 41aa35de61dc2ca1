"""Keeping other sites, and the machine's other users, away from the viewer."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from enactor.serve._viewer.routes import ASSETS

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class ViewerGuard:
    """The token travels in a header: a cookie would go to every other port of the machine too."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._credential = app, f"Bearer {token}".encode()
        suffix = "" if port == 80 else f":{port}"
        self._hosts = {f"127.0.0.1{suffix}", f"localhost{suffix}"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> ASGIApp | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host"), headers.get("origin")
        if host not in self._hosts:  # another site's name can be pointed at loopback
            return JSONResponse({"error": "Use the address that `enactor view` printed."}, 403)
        if origin != f"http://{host}" and (origin is not None or scope["method"] != "GET"):
            return JSONResponse({"error": "Only the viewer's own page may ask this."}, 403)
        given = headers.get("authorization", "").encode()
        if scope["path"] not in ASSETS and not secrets.compare_digest(given, self._credential):
            error = "Open the whole link that `enactor view` printed. Each start makes a new one."
            return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})
        return None
