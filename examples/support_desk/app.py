"""A support desk: customers write to the agent, and staff approve its larger refunds.

    DESK_MODEL=anthropic:MODEL uvicorn app:app --workers 2

The workers share nothing but the shop's database and Enactor's journal.
"""

import asyncio
import contextlib
import logging
import os
from typing import Annotated

from desk_agent import make_agent
from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel
from shop import ACCOUNTS, Shop

from enactor import UsageError

DESK = {"app": "support-desk"}  # tells its runs from others in the same journal
SWEEP_SECONDS = float(os.environ.get("DESK_SWEEP_SECONDS", 10))


@contextlib.asynccontextmanager
async def lifespan(app):
    app.state.shop = Shop(os.environ.get("DESK_DATABASE", "desk.db"))
    async with make_agent() as app.state.agent:  # closing leaves what is running resumable
        sweeper = asyncio.create_task(resume_interrupted(app.state.agent, app.state.shop))
        yield
    sweeper.cancel()


async def resume_interrupted(agent, shop):
    """Take up the runs of a worker that has died. Only one worker can win each."""
    while True:
        try:
            for run in await asyncio.to_thread(agent.runs, status="interrupted", metadata=DESK):
                with contextlib.suppress(UsageError):
                    await agent.aresume(run, deps=shop)
        except Exception:
            logging.exception("An interrupted run could not be resumed.")
        await asyncio.sleep(SWEEP_SECONDS)


app = FastAPI(title="Support desk", lifespan=lifespan)


def signed_in(role):
    def user(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
        name, has = ACCOUNTS.get(bearer.credentials, (None, None))
        if has != role:
            raise HTTPException(403, f"This is for a {role}'s account.")
        return name

    return Annotated[str, Depends(user)]


Customer, Staff = signed_in("customer"), signed_in("staff")


class Message(BaseModel):
    text: str
    after: str | None = None  # the ticket that it follows up


class Decision(BaseModel):
    approve: list[str] = []
    deny: dict[str, str] = {}  # each call's id, with the reason


@app.post("/tickets")
async def open_ticket(user: Customer, message: Message):
    own = DESK | {"user": user}
    if message.after:
        await require(message.after, own)
    with as_conflict():
        run = await app.state.agent.arun(
            message.text, after=message.after, deps=app.state.shop, metadata=own
        )
    return ticket(run)


@app.get("/tickets")
def my_tickets(user: Customer):
    return [ticket(run) for run in app.state.agent.runs(metadata=DESK | {"user": user}, limit=50)]


@app.get("/inbox")
def inbox(_: Staff):
    """What waits for a decision. A call that is `unknown` was cut short, and may have run."""
    return [
        {"ticket": run.id, "user": run.metadata["user"], "id": call.id, "tool": call.tool}
        | {"arguments": call.arguments, "status": call.status}
        for run in app.state.agent.runs(status="paused", metadata=DESK)
        for call in run.pending
    ]


@app.post("/inbox/{ticket_id}")
async def decide(staff: Staff, ticket_id: str, decision: Decision):
    await require(ticket_id, DESK)
    with as_conflict():
        run = await app.state.agent.aresume(
            ticket_id, decision.approve, decision.deny, by=staff, deps=app.state.shop
        )
    return ticket(run)


async def require(ticket_id, metadata):
    """Somebody else's ticket looks just like one that does not exist."""
    with contextlib.suppress(UsageError):
        run = await asyncio.to_thread(app.state.agent.get, ticket_id)
        if metadata.items() <= run.metadata.items():
            return
    raise HTTPException(404, "There is no such ticket.")


@contextlib.contextmanager
def as_conflict():
    """Such as a ticket that a colleague has just decided."""
    try:
        yield
    except UsageError as error:
        raise HTTPException(409, str(error)) from None


def ticket(run):
    return {"id": run.id, "status": run.status, "answer": run.answer}
