"""The desk's agent. Its tools learn whose request they serve from the run, never from the model."""

import os
from typing import TypedDict

from shop import Shop

from enactor import Agent, Policy, ToolContext, ToolError, tool

INSTRUCTIONS = "You answer a shop's customers. An order that came late may be refunded in full."
UNASKED_CENTS = 1500


class Order(TypedDict):
    id: int
    cents: int
    days_late: int
    refunded: bool


@tool(effect="read")
def my_orders(ctx: ToolContext[Shop]) -> list[Order]:
    """The customer's orders."""
    return ctx.deps.orders(ctx.metadata["user"])


@tool(effect="write")
def refund(ctx: ToolContext[Shop], order: int, cents: int) -> str:
    """Pay the customer back for one of their orders. Each order can be refunded once."""
    user = ctx.metadata["user"]
    late = {each["id"]: each["cents"] for each in ctx.deps.orders(user) if each["days_late"]}
    if not 0 < cents <= late.get(order, 0):
        raise ToolError(f"The customer has no late order {order} of that much.")
    if not ctx.deps.refund(ctx.idempotency_key, order, cents, user, ctx.approved_by):
        raise ToolError(f"Order {order} was refunded before.")
    return "refunded"


def small_refunds_run(call):
    is_small = call.tool == "refund" and call.arguments["cents"] <= UNASKED_CENTS
    return "allow" if is_small else None


def make_agent(mode="auto", model=None):
    return Agent(
        model or os.environ["DESK_MODEL"],
        [my_orders, refund],
        base_url=None if model else os.environ.get("DESK_BASE_URL"),
        mode=mode,
        instructions=INSTRUCTIONS,
        policy=Policy(rules=[small_refunds_run]),
    )
