from tests.support.providers import Call

CODE = """late = late_orders()
for order in late:
    refund(order["id"], order["cents"])
final_answer(f"Refunded {len(late)} orders.")"""

TURNS = [Call("run_python", {"code": CODE})]
