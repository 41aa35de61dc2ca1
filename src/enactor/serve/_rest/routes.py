"""The REST routes. Their names and docstrings are those of the OpenAPI document."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from enactor._threads import to_thread
from enactor.journal import Journal
from enactor.serve._rest import owners, shapes
from enactor.serve._rest.runs import Runs
from enactor.serve._rest.sessions import Sessions
from enactor.tools import to_json


async def _owner(request: Request) -> str:
    return str(request.state.owner)


Owner = Annotated[str, Depends(_owner)]
Wait = Annotated[
    float, Query(ge=0, le=600, description="Seconds to wait for the run to end or to pause.")
]


async def _reply(value: object, status: int = 200) -> Response:
    return Response(await to_thread(to_json, value), status, media_type="application/json")


def session_routes(sessions: Sessions) -> APIRouter:
    router = APIRouter(prefix="/v1/sessions", tags=["sessions"])

    @router.post("", response_model=shapes.Session, status_code=201)
    async def create_session(owner: Owner) -> Response:
        """Start a sandboxed interpreter, with the server's tools as its functions."""
        return await _reply(await sessions.create(owner), 201)

    @router.get("/{id}", response_model=shapes.Session)
    async def get_session(owner: Owner, id: str) -> Response:
        return await _reply(await sessions.describe(owner, id))

    @router.delete("/{id}", status_code=204)
    async def delete_session(owner: Owner, id: str) -> None:
        """End it, and any action that is running or paused in it."""
        await sessions.delete(owner, id)

    @router.post("/{id}/run", response_model=shapes.Result)
    async def run_code(owner: Owner, id: str, body: shapes.Code) -> Response:
        """Run Python. A failing action is a result, not an HTTP error."""
        result = await sessions.act(owner, id, lambda live, driver: live.run(body.code, driver))
        return await _reply(result)

    @router.post("/{id}/call", response_model=shapes.Result)
    async def call_tool(owner: Owner, id: str, body: shapes.TypedCall) -> Response:
        """Make one typed call through the gate."""
        result = await sessions.act(
            owner, id, lambda live, driver: live.call(body.name, body.arguments, driver)
        )
        return await _reply(result)

    @router.post("/{id}/resume", response_model=shapes.Result)
    async def resume_session(owner: Owner, id: str, body: shapes.Decisions) -> Response:
        """Approve or deny pending calls, and go on with the action."""
        return await _reply(await sessions.resume(owner, id, body.approve, body.deny))

    return router


def run_routes(runs: Runs) -> APIRouter:
    router = APIRouter(prefix="/v1/runs", tags=["runs"])

    @router.post("", response_model=shapes.Run, status_code=201)
    async def start_run(owner: Owner, body: shapes.Task, wait: Wait = 0) -> Response:
        """Give a task to the server's model, with the server's tools."""
        run_id = await runs.start(owner, body.task, body.after)
        return await _reply(await runs.describe(owner, run_id, wait), 201)

    @router.get("", response_model=shapes.RunList)
    async def list_runs(
        owner: Owner,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        before: Annotated[str | None, Query(description="The last id of a page.")] = None,
    ) -> Response:
        """The newest first."""
        return await _reply({"runs": await to_thread(runs.newest, owner, limit, before)})

    @router.get("/{id}", response_model=shapes.Run)
    async def get_run(owner: Owner, id: str, wait: Wait = 0) -> Response:
        return await _reply(await runs.describe(owner, id, wait))

    @router.post("/{id}/resume", response_model=shapes.Run)
    async def resume_run(owner: Owner, id: str, body: shapes.Decisions, wait: Wait = 0) -> Response:
        """Approve or deny pending calls, and go on with the run."""
        await runs.resume(owner, id, body.approve, body.deny)
        return await _reply(await runs.describe(owner, id, wait))

    @router.post("/{id}/cancel", response_model=shapes.Run)
    async def cancel_run(owner: Owner, id: str) -> Response:
        """A run that has finished stays as it is."""
        await runs.cancel(owner, id)
        return await _reply(await runs.describe(owner, id))

    return router


def approval_routes(journal: Journal, runs: Runs) -> APIRouter:
    router = APIRouter(prefix="/v1/approvals", tags=["approvals"])

    @router.get("", response_model=shapes.ApprovalList)
    async def list_approvals(owner: Owner) -> Response:
        """The sessions and runs that wait for a decision, the oldest first."""
        waiting = await to_thread(owners.waiting, journal, owner, runs.driven)
        return await _reply({"approvals": waiting})

    return router
