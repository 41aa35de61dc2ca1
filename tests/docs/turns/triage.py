"""The two scripted models of docs/guides/triage.md. The code is the one that the page shows."""

import json
import re
from pathlib import Path

from tests.support.providers import Call

PAGE = Path(__file__).parents[3] / "docs/guides/triage.md"
[CODE] = re.findall(r"^```py\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)


def read_ticket(seen):
    """The questions arrive in any order, so each reply goes by the ticket that it was sent."""
    text = seen.prompts[-1]
    wants_invoice, address = "invoice" in text, re.search(r"\S+@\S+", text)
    return json.dumps(
        {
            "team": "billing" if wants_invoice else "bugs",
            "summary": "Wants an invoice." if wants_invoice else "Export crashes.",
            "wants_invoice": wants_invoice,
            "other_address": address and address[0],
        }
    )


def answer(seen):
    assert "denied" in seen.results[-1]
    assert not re.search("eve@|crashes|Wants an", repr(seen)), "sealed text reached the planner"
    return "All tickets are assigned. One invoice was not sent."


TURNS = [Call("run_python", {"code": CODE}), *[read_ticket] * 3, answer]
