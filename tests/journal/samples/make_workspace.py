"""A sample with a workspace, a skill and private data. It is made with the release that it is of.

`python -m tests.journal.samples.make_workspace`. The model's turns are scripted.
"""

import tempfile
from pathlib import Path

from enactor import Agent
from enactor.models import Reply, ScriptedModel, ToolCall
from tests.journal.samples import make

ACTIONS = [
    "def total(name):\n    'Add up a file.'\n    return sum(map(int, open(name)))\n"
    "save_skill(total)\ndel total",
    "import random\nada, lucky = customer(), random.random()\nprint(ada, lucky)\n"
    "open('report.txt', 'w').write(str(total('sales.txt')))",
    "send(ada['email'], open('report.txt').read())\nopen('report.txt', 'a').write(' sent')\n"
    "final_answer([total('sales.txt'), lucky])",
]


def agent(folder, turns=()):
    places = {"workspace": folder / "workspace", "skills": folder / "skills"}
    return Agent(ScriptedModel(turns), make.TOOLS, journal=folder / "journal.db", **places)


def lay_out(folder):
    (folder / "workspace").mkdir()
    (folder / "workspace/sales.txt").write_text("3\n4\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        lay_out(folder := Path(name))
        turns = [Reply(calls=[ToolCall.of("run_python", code=code)]) for code in ACTIONS]
        with agent(folder, turns) as recording:
            assert recording.run("Send the total.").status == "paused"
        version, text = make.dump(folder / "journal.db")
        skill = (folder / "skills/total.py").read_text()
    Path(__file__).with_name(f"workspace-{version}.sql").write_text(text, encoding="utf-8")
    Path(__file__).with_name(f"skill-{version}.txt").write_text(skill, encoding="utf-8")
