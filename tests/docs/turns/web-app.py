import re

from tests.support.providers import Call

CODE = """for order in late_orders():
    print(refund(order["id"], order["cents"]))"""


def answer(seen):
    _, second = re.findall(r"approved by \w+", seen.results[-1])
    return f"Both refunds were {second}."


TURNS = [Call("run_python", {"code": CODE}), answer]
