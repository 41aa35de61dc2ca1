import re

from tests.support.providers import Call

NOTIFY = """\
for employee, dollars in get_overspending().items():
    if dollars > 0:
        print(send_notice(employee, dollars))
"""
ADD_UP = """\
import json
amounts = [json.loads(await get_expenses({"employee": name})) for name in ("ada", "bruno")]
print("total", sum(map(sum, amounts)))
"""


def _notified(seen):
    names = re.findall(r"told ([a-z]+)", seen.results[-1])
    return f"I notified {' and '.join(names)}."


def _total(seen):
    (total,) = re.findall(r"total (\d+)", seen.results[-1])
    return f"Together they spent ${total}."


TURNS = [
    Call("run_python", {"code": NOTIFY}),
    _notified,
    Call("run_python", {"code": ADD_UP}),
    _total,
]
