import re

from tests.support.providers import Call

CODE = """for order, cents in late_orders().items():
    try:
        refund(order, cents)
    except ToolError as error:
        print(order, error)"""


def answer(seen):
    order, reason = re.search(r"(A\d) .*(Finance.*\$100\.)", seen.results[-1]).groups()
    return f"I refunded all but {order}. {reason}"


TURNS = [Call("run_python", {"code": CODE}), answer]
