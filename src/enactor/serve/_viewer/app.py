"""What the page can ask for, and the guard that keeps other sites and users away from it."""

import contextlib
import json
import secrets
import threading
from importlib.resources import files
from typing import TypeVar

from pydantic import BaseModel, NonNegativeInt, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from enactor._errors import EnactorError, UsageError
from enactor.agent import Trace, load_trace
from enactor.journal import Journal, locate, reading, revision
from enactor.serve._http.uploads import Uploads
from enactor.serve._viewer import approvals, inbox, timeline

M = TypeVar("M", bound=BaseModel)

_MAX_BODY_BYTES = 32 * 2**20  # a denial of a whole plan repeats its reason for each call
_SCRIPTS = "api", "approvals", "artifacts", "dom", "inbox", "main", "pager", "timeline", "values"
ASSETS = {
    "/": ("index.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPTS},
}


class _StateQuery(BaseModel):
    run: str = ""
    seen: str = ""  # the revision that the page has
    search: str = ""
    status: str = ""
    start: NonNegativeInt = 0


class _RunQuery(BaseModel):
    run: str


class _CallsQuery(_RunQuery):
    group: str
    start: NonNegativeInt = 0


class _ArtifactsQuery(_RunQuery):
    action: int
    start: NonNegativeInt = 0


class _ArtifactQuery(_RunQuery):
    sha256: str


class _TotalsQuery(_RunQuery):
    without: set[str]


class _Decision(BaseModel):
    run: str
    shown: str
    approve: list[str] = []
    deny: dict[str, str] = {}  # each with its reason


def create_app(location: str | None) -> Starlette:
    api = _Api(location and locate(location))
    routes = [
        *(Route(path, _asset) for path in ASSETS),
        Route("/api/state", api.state),
        Route("/api/calls", api.calls),
        Route("/api/artifacts", api.artifacts),
        Route("/api/preview", api.preview),
        Route("/api/download", api.download),
        Route("/api/images", api.images),
        Route("/api/totals", api.totals, methods=["POST"]),
        Route("/api/decision", api.decision, methods=["POST"]),
    ]
    return Starlette(routes=routes, exception_handlers={EnactorError: _explain})


class _Api:
    def __init__(self, location: str | None) -> None:
        self._location = location
        self._latest: tuple[str, Trace] | None = None
        self._deciding = threading.Lock()  # a second click waits, and is not told "running"

    def state(self, request: Request) -> Response:
        query = _query(_StateQuery, request)
        with reading(self._location, may_be_absent=True) as journal:
            current = revision(journal)
            if query.seen == current:
                return Response(status_code=204)
            runs = inbox.runs_page(journal, query.search, query.status, query.start)
            state: dict[str, object] = {"revision": current, "runs": runs}
            if run_id := query.run or next((run["id"] for run in runs["items"]), None):
                try:
                    trace = self._trace(journal, run_id)
                    state["approvals"] = approvals.Question(journal, run_id).overview()
                    state["run"] = timeline.overview(journal, trace)
                except EnactorError as error:  # pruned or damaged; the other runs are still of use
                    state["error"] = str(error)
            return _json(state)

    def calls(self, request: Request) -> Response:
        query = _query(_CallsQuery, request)
        with reading(self._location) as journal:
            trace = self._trace(journal, query.run)
        return _json(timeline.calls_page(trace, query.group, query.start))

    def artifacts(self, request: Request) -> Response:
        query = _query(_ArtifactsQuery, request)
        with reading(self._location) as journal:
            trace = self._trace(journal, query.run)
        return _json(timeline.artifacts_page(trace, query.action, query.start))

    def preview(self, request: Request) -> Response:
        query = _query(_ArtifactQuery, request)
        with reading(self._location) as journal:
            return _json(timeline.preview(journal, self._trace(journal, query.run), query.sha256))

    def download(self, request: Request) -> Response:
        """The page names the file, so no name is ever in a header."""
        query = _query(_ArtifactQuery, request)
        with reading(self._location) as journal:
            contents = timeline.contents_of(journal, self._trace(journal, query.run), query.sha256)
        headers = {"Content-Disposition": "attachment"}
        return Response(contents, headers=headers, media_type="application/octet-stream")

    def images(self, request: Request) -> Response:
        query = _query(_RunQuery, request)
        with reading(self._location) as journal:
            return _json(timeline.task_images(journal, query.run))

    async def totals(self, request: Request) -> Response:
        """A POST only because the ids can be too many for an address."""
        return await run_in_threadpool(self._totals, _parsed(_TotalsQuery, await request.body()))

    def _totals(self, query: _TotalsQuery) -> Response:
        with reading(self._location) as journal:
            return _json(approvals.Question(journal, query.run).totals(query.without))

    async def decision(self, request: Request) -> Response:
        await run_in_threadpool(self._decide, _parsed(_Decision, await request.body()))
        return Response(status_code=204)

    def _decide(self, given: _Decision) -> None:
        with self._deciding, reading(self._location) as journal:
            approvals.decide(journal, given.run, given.shown, given.approve, given.deny)

    def _trace(self, journal: Journal, run_id: str) -> Trace:
        """Paging through a long run reads it once."""
        key, latest = f"{run_id} {revision(journal)}", self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, load_trace(journal, run_id)
        return latest[1]


def _asset(request: Request) -> Response:
    name, media_type = ASSETS[request.scope["path"]]
    content = (files("enactor.serve._viewer") / "static" / name).read_bytes()
    return Response(content, media_type=media_type)


def _query(model: type[M], request: Request) -> M:
    return _parsed(model, json.dumps(dict(request.query_params)))


def _parsed(model: type[M], text: str | bytes) -> M:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        field = first["loc"][0] if first["loc"] else "body"
        raise UsageError(f"The request's {field} is wrong: {first['msg']}.") from None


def _explain(request: Request, error: Exception) -> Response:
    return _json({"error": str(error)}, 400 if isinstance(error, UsageError) else 503)


def _json(data: object, status: int = 200) -> Response:
    """In ASCII, which can spell a lone surrogate."""
    return Response(json.dumps(data), status, media_type="application/json")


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
        self._uploads = Uploads(_MAX_BODY_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if (refusal := self._refusal(scope)) or scope["path"] in ASSETS:
            await (refusal or self._app)(scope, receive, send_guarded)
            return
        with contextlib.suppress(ClientDisconnect):  # it left, or was dropped
            await self._uploads.pass_on(
                self._app,
                scope,
                receive,
                send_guarded,
                lambda error: JSONResponse({"error": error.message}, error.status, error.headers),
            )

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
