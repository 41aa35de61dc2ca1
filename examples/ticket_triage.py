"""A small model judges 300 tickets from code. The model that plans reads none of them.

python examples/ticket_triage.py [--model PROVIDER:NAME [--helper-model PROVIDER:NAME]]

Without `--model` both models are scripted: their replies are fixed here, and the code really runs.
"""

import argparse
import re

from enactor import Agent, Model, Run, tool
from enactor.models import Reply, Request, ScriptedModel, ToolCall, Usage

TASK = """\
Judge each open ticket: is it for the billing, bugs or accounts team? Answer with the number of \
tickets for each team."""

COMPLAINTS = [
    "I was charged twice for order {n}.",
    "The app crashes when I open report {n}.",
    "The invoice for order {n} shows the wrong tax.",
    "I have tried {n} times and still cannot log in.",
    "Export {n} stops halfway with an error.",
    "Please refund order {n}. It never came.",
]
TICKETS = [{"id": n, "text": COMPLAINTS[n % 6].format(n=n)} for n in range(1000, 1300)]


@tool(effect="read", untrusted=["text"])  # customers wrote it, so code gets a token in its place
def open_tickets() -> list[dict]:
    """The open tickets, each with `id` and `text`."""
    return TICKETS


def triage(model: str | Model, helper_model: str | Model, base_url: str | None = None) -> Run:
    with Agent(
        model,
        [open_tickets],
        helper_model=helper_model,
        mode="code",
        output_type=dict[str, int],
        base_url=base_url,
    ) as agent:
        return agent.run(TASK)


# The scripted models. A choice that the code listed comes back open, so the code can count it.

ACTION = """\
import asyncio
from collections import Counter
from typing import Literal

Team = Literal["billing", "bugs", "accounts"]
teams = await asyncio.gather(
    *[ask_model("Which team is this for?", each["text"], returns=Team) for each in open_tickets()]
)
final_answer(dict(Counter(teams)))"""


def scripted_models() -> tuple[ScriptedModel, ScriptedModel]:
    def judge(request: Request) -> Reply:
        text = request.messages[0].text
        is_billing = re.search("charged|invoice|refund", text)
        team = "billing" if is_billing else "accounts" if "log in" in text else "bugs"
        return Reply(team, usage=Usage(requests=1))

    plan = Reply(calls=[ToolCall.of("run_python", code=ACTION)], usage=Usage(requests=1))
    return ScriptedModel([plan]), ScriptedModel([judge] * len(TICKETS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="the model that plans; by default a script")
    parser.add_argument("--helper-model", help="the model that reads; by default the same")
    parser.add_argument("--base-url", help="another server for them")
    given = parser.parse_args()
    if given.model:
        run = triage(given.model, given.helper_model or given.model, given.base_url)
    elif given.helper_model or given.base_url:
        parser.error("give --model too")
    else:
        print("The models are scripted, and use no tokens. Give --model for a real one.")
        run = triage(*scripted_models())
    if run.status != "done":
        raise SystemExit(run.error)
    for team, count in sorted(run.answer.items()):
        print(f"{team}: {count}")
    usage = run.usage
    print(f"{usage.requests} requests, {len(run.steps)} of them to the model that plans")
    print(f"{usage.input_tokens:,} input and {usage.output_tokens:,} output tokens")


if __name__ == "__main__":
    main()
