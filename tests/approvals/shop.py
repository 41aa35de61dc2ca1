"""Late orders to refund, and the loop that any model writes for them."""

from typing import TypedDict

from enactor import ToolContext, ToolError, tool

LOOP = """\
for order in late_orders():
    done = refund(order["id"], order["cents"])
    email(order["email"], f"Refund {done['id']} is on its way.")
"""


class Refund(TypedDict):
    id: str
    ok: bool
    status: str


class Shop:
    def __init__(self, count=3):
        self.orders = [
            {"id": n, "cents": 100 * n, "email": f"c{n}@example.com"} for n in range(1, count + 1)
        ]
        self.effects, self.approvers, self.failing, self.reads = [], [], set(), 0

    @property
    def tools(self):
        @tool(effect="read")
        def late_orders() -> list[dict]:
            self.reads += 1
            return self.orders

        @tool(effect="read")
        def price(order_id: int) -> int:
            self.reads += 1
            return self.orders[order_id - 1]["cents"]

        @tool(effect="read")
        def state_of(refund_id: str) -> str:
            self.effects.append(("state_of", refund_id))
            return f"{refund_id} is paid"

        @tool(effect="write")
        def refund(order_id: int, cents: int, context: ToolContext) -> Refund:
            if order_id in self.failing:
                raise ToolError("The bank refused.")
            self.effects.append(("refund", order_id, cents))
            self.approvers.append(context.approved_by)
            return {"id": f"R{order_id}", "ok": True, "status": "paid"}

        @tool(effect="write")
        def email(to: str, text: str) -> None:
            self.effects.append(("email", to, text))

        @tool(effect="write")
        def untyped(name):
            self.effects.append(("untyped", name))
            return {"ref": {"code": f"U-{name}"}}

        return [late_orders, price, state_of, refund, email, untyped]
