"""A tools file whose data is in `prices.json`. Its effects and its deaths are those of `bank`."""

import json
from pathlib import Path

from bank import _append, _step

from enactor import tool


@tool(effect="read")
def orders() -> list[str]:
    return [*json.loads(Path("prices.json").read_text())]


@tool(effect="read")
def price(order: str) -> int:
    return json.loads(Path("prices.json").read_text())[order]


@tool(effect="write")
def refund(order: str, cents: int) -> str:
    _step()
    _append("effects", f"refund {order} {cents}")
    return f"receipt-{order}"


@tool(effect="write")
def email(order: str, text: str) -> None:
    _step()
    _append("effects", f"email {order} {text}")
