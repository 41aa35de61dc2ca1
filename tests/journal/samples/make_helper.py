"""Write `helper-N.sql`: an exposed run with a helper, paused in its child run."""

import tempfile
from pathlib import Path

from enactor import Agent, Policy
from tests.journal.samples.make import dump
from tests.support.helpers import Helper, code
from tests.untrusted.mailbox import Mailbox

SOURCE = """[mail] = inbox()
summary = ask_model('Sum up.', mail['body'])
unseal(mail['body'])
delegate(f"Send {mail['sender']}")
send(boss, summary)
send('other@work.example', summary)"""


def agent(journal, box, helper):
    helper.scripts["Send"] = [
        lambda request: code(f"send({request.messages[0].text.split()[1]!r}, 'Thanks.')"),
        "Sent.",
    ]
    options = {"helper_model": helper, "policy": Policy(allow=["send"]), "journal": journal}
    return Agent(Helper(Go=[code(SOURCE)]), box.tools, mode="code", **options)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with agent(journal := Path(folder, "journal.db"), Mailbox(), Helper("Spam.")) as own:
            assert own.run("Go", variables={"boss": "boss@work.example"}).status == "paused"
        version, text = dump(journal)
    Path(__file__).with_name(f"helper-{version}.sql").write_text(text, encoding="utf-8")
