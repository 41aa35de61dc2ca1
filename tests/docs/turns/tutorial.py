"""The same code as the page's own scripted model writes."""

from tests.support.providers import Call

FIND = 'late = [order for order in list_orders() if order["days_late"]]\n'
COUNT = 'final_answer(f"{len(late)} orders were late.")'
REFUND = """for order in late:
    refund(order["id"], order["cents"])
final_answer(f"Refunded {len(late)} orders.")"""

TURNS = [Call("run_python", {"code": FIND + code}) for code in (COUNT, REFUND)]
