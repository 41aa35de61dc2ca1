"""Four tasks, each by typed calls and then by code, and then all by code again from pytest."""

import json

from tests.support.providers import Call


def typed(call, answer):
    return [call, lambda seen: f"Answer: {answer(json.loads(seen.results[-1]))}"]


def code(expression):
    return Call("run_python", {"code": f"final_answer({expression})"})


def miscounted(orders):
    return sum(order["total"] for order in orders) - 10


BY_CALLS = [
    typed(Call("get_order", {"order_id": 1007}), lambda order: order["city"]),
    typed(Call("get_order", {"order_id": 1012}), lambda order: order["total"]),
    typed(Call("list_orders", {"city": "Paris"}), miscounted),
    typed(Call("list_orders", {"city": "Lille"}), lambda rows: sum(r["total"] > 80 for r in rows)),
]
BY_CODE = [
    code("get_order(1007)['city']"),
    code("get_order(1012)['total']"),
    code("sum(order['total'] for order in list_orders('Paris'))"),
    code("sum(order['total'] > 80 for order in list_orders('Lille'))"),
]
TURNS = [
    *(turn for calls, program in zip(BY_CALLS, BY_CODE, strict=True) for turn in (*calls, program)),
    *BY_CODE,
]
