"""A child run that replies to untrusted mail, for each front end to show. Models are scripted."""

import contextlib
from pathlib import Path

from enactor import Agent
from enactor.models import ScriptedModel
from tests.support.helpers import Helper, code
from tests.support.providers import Call, FakeProvider
from tests.untrusted.mailbox import Mailbox

TOOLS = ["--tools", str(Path(__file__).with_name("mail_tools.py"))]
SENDER, BODY, WHY = "bob@work.example", "Lunch at noon", "comes from untrusted text"
REPLYING = "mail = inbox()\nsend(mail['sender'], mail['body'])"
DELEGATING = f"delegate({REPLYING!r})"


def helper(provider="local"):
    """A server that says "fine" to `ask_model`, and runs a task as code."""

    def turn(seen):
        if not seen.tools:
            return "fine"
        if len(seen.results) >= len(seen.prompts):
            return seen.results[-1]
        return Call("run_python", {"code": seen.prompts[-1]})

    return FakeProvider(provider, [turn] * 500)


def sent(folder="."):
    path = Path(folder, "sent")
    return path.read_text().split() if path.exists() else []


@contextlib.contextmanager
def pause_in_child(**options):
    mailbox = Mailbox()
    child = code("send('ann@work.example', 'Hello')\nsend(inbox()[0]['sender'], 'Thanks')")
    model = ScriptedModel([code("delegate('Reply to the mail.')"), "Done."])
    with Agent(
        model, mailbox.tools, helper_model=Helper(Reply=[child, "Sent."]), **options
    ) as agent:
        yield agent, agent.run("Deal with my mail."), mailbox
