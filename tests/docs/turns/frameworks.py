"""The scripted turns of docs/guides/frameworks.md: the same two for each program."""

from tests.support.providers import Call

CODE = """
late = [invoice for invoice, days in get_days_overdue().items() if days > 30]
for invoice in late:
    send_reminder(invoice)
print(" and ".join(late))
"""

TURNS = 2 * [
    Call("run_python", {"code": CODE}),
    lambda seen: f"I sent reminders for {seen.results[-1].strip()}.",
]
