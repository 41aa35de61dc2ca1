"""The scripted turns of docs/guides/existing-tools.md."""

from tests.support.providers import Call

CODE = """
order = get_order(1042)
zone = get_time_zone(order["customer"])
local = convert_time(source_timezone="UTC", time=order["arrives_utc"], target_timezone=zone)
clock = local["target"]["datetime"][11:16]
send_message(1042, f"Your order arrives at {clock}.")
print(clock)
"""

TURNS = [
    Call("run_python", {"code": CODE}),
    lambda seen: (
        f"I told the customer that the order arrives at {seen.results[-1].strip()}, Tokyo time."
    ),
]
