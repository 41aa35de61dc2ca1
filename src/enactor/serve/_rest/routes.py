"""The REST routes. Their names and docstrings are those of the OpenAPI document."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import TypeAdapter, ValidationError

from enactor._threads import to_thread
from enactor.journal import Journal, RunFilter, Standing
from enactor.serve._http.errors import ApiError
from enactor.serve._rest import owners, shapes
from enactor.serve._rest.runs import Runs
from enactor.serve._rest.sessions import Sessions
from enactor.session import Decisions, RunInputs
from enactor.tools import to_json


async def _owner(request: Request) -> str:
    return str(request.state.owner)


_JSON_OBJECT = TypeAdapter(dict[str, Any])
Owner = Annotated[str, Depends(_owner)]
Wait = Annotated[
    float, Query(ge=0, le=600, description="Seconds to wait for the run to end or to pause.")
]


async def _reply(value: object, status: int = 200) -> Response:
    return Response(await to_thread(to_json, value), status, media_type="application/json")


def session_routes(sessions: Sessions) -> APIRouter:
    router = APIRouter(prefix="/v1/sessions", tags=["sessions"])

    @router.post("", response_model=shapes.Session, status_code=201)
    async def create_session(owner: Owner, body: shapes.NewSession | None = None) -> Response:
        """Start a sandboxed interpreter, with the server's tools as its functions."""
        inputs = RunInputs(owner=owner, metadata=body.metadata if body else None)
        return await _reply(await sessions.create(inputs), 201)

    @router.get("/{id}", response_model=shapes.Session)
    async def get_session(owner: Owner, id: str) -> Response:
        """Give the session's status, and the result of its last action."""
        return await _reply(await sessions.describe(owner, id))

    @router.delete("/{id}", status_code=204)
    async def delete_session(owner: Owner, id: str) -> None:
        """End the session, and any action that is running or paused in it."""
        await sessions.delete(owner, id)

    @router.post("/{id}/run", response_model=shapes.Result)
    async def run_code(owner: Owner, id: str, body: shapes.Code) -> Response:
        """Run Python. A failing action is a result, not an HTTP error."""
        result = await sessions.act(
            owner, id, lambda live, driver: live.run(body.code, driver, body.variables)
        )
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
        """Approve or deny pending calls or their plan, and go on with the action."""
        return await _reply(
            await sessions.resume(
                owner, id, Decisions(body.approve, body.deny, body.by, body.allow)
            )
        )

    return router


def run_routes(runs: Runs) -> APIRouter:
    router = APIRouter(prefix="/v1/runs", tags=["runs"])

    @router.post("", response_model=shapes.Run, status_code=201)
    async def start_run(owner: Owner, body: shapes.Task, wait: Wait = 0) -> Response:
        """Give a task to the server's model and tools. The run goes on in the background."""
        inputs = RunInputs(owner=owner, metadata=body.metadata, instructions=body.instructions)
        run_id = await runs.start(body.task, body.after, body.variables, inputs)
        return await _reply(await runs.describe(owner, run_id, wait), 201)

    @router.get("", response_model=shapes.RunList)
    async def list_runs(
        owner: Owner,
        limit: Annotated[int, Query(ge=1, le=1000, description="The most runs to list.")] = 100,
        before: Annotated[str | None, Query(description="The last id of the page before.")] = None,
        status: Annotated[Standing | None, Query(description="Only runs with this status.")] = None,
        metadata: Annotated[
            str, Query(description="A JSON object. Only runs whose metadata holds it are listed.")
        ] = "{}",
    ) -> Response:
        """List the runs of this key, the newest first."""
        try:
            wanted = RunFilter(status, metadata=_JSON_OBJECT.validate_json(metadata))
        except ValidationError:
            raise ApiError(
                400, 'metadata must be a JSON object, such as {"user": "u17"}.'
            ) from None
        return await _reply({"runs": await to_thread(runs.newest, owner, wanted, limit, before)})

    @router.get("/{id}", response_model=shapes.Run)
    async def get_run(owner: Owner, id: str, wait: Wait = 0) -> Response:
        """Give the run as it stands, which may be `running` or `interrupted`."""
        return await _reply(await runs.describe(owner, id, wait))

    @router.post("/{id}/resume", response_model=shapes.Run)
    async def resume_run(owner: Owner, id: str, body: shapes.Decisions, wait: Wait = 0) -> Response:
        """Approve or deny pending calls or their plan, and go on with the run."""
        await runs.resume(owner, id, Decisions(body.approve, body.deny, body.by, body.allow))
        return await _reply(await runs.describe(owner, id, wait))

    @router.post("/{id}/cancel", response_model=shapes.Run)
    async def cancel_run(owner: Owner, id: str) -> Response:
        """End a running or paused run. A run that has finished stays as it is."""
        await runs.cancel(owner, id)
        return await _reply(await runs.describe(owner, id))

    return router


def approval_routes(journal: Journal, runs: Runs) -> APIRouter:
    router = APIRouter(prefix="/v1/approvals", tags=["approvals"])

    @router.get("", response_model=shapes.ApprovalList)
    async def list_approvals(owner: Owner) -> Response:
        """List the sessions and runs that wait for a decision, the oldest first."""
        waiting = await to_thread(owners.waiting, journal, owner, runs.driven)
        return await _reply({"approvals": waiting})

    return router
