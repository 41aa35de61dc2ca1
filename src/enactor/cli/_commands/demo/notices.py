"""The demo's second act: the audit's notices as one plan, approved once, in a new process."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from enactor._errors import EnactorError
from enactor._session import Session
from enactor._text import counted
from enactor.cli._commands.demo.ledger import Ledger
from enactor.cli._terminal import styled
from enactor.gate import Plan, plan_lines
from enactor.sandbox import Backend
from enactor.tools import load_tools

_TOOLS = """\
from pathlib import Path

from enactor.cli._commands.demo.ledger import Ledger

TOOLS = Ledger(Path(__file__).with_name("expenses.db")).notice_tools()
"""
_FIND = """\
over = []
for employee in list_employees():
    items = get_expenses(employee["id"], "Q3")
    spent = sum([i["amount"] for i in items if i["status"] == "approved"])
    if spent > employee["budget"]:
        over.append((employee, round(spent - employee["budget"], 2)))
"""
_NOTIFY = """\
for employee, excess in over:
    case = open_case(employee["id"], excess)
    send_notice(employee["name"], f"You are over budget. See case {case}.")
"""


@dataclass(frozen=True)
class Notices:
    plan: Plan
    writes_before: int  # the approval
    writes_after: int
    seconds: float  # of the new process


def send_notices(ledger: Ledger, folder: Path, backend: Backend) -> Notices:
    """Its journal is a file in `folder`, whatever the first act's was: two processes share it."""
    (tools := folder / "tools.py").write_text(_TOOLS, encoding="utf-8")
    journal = str(folder / "notices.db")
    with Session(load_tools(tools), backend=backend, journal=journal) as session:
        session.run(_FIND)
        paused = session.run(_NOTIFY)
    if paused.plan is None:
        raise EnactorError(f"The notices did not pause: {paused}")
    before, started = ledger.count_writes(), time.perf_counter()
    flags = ["--approve", paused.plan.id, "--tools", str(tools), "--journal", journal, "--json"]
    done = subprocess.run(
        [sys.executable, "-P", "-m", "enactor", "resume", session.id, *flags],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
        cwd=folder,
    )
    if done.returncode:
        cause = json.loads(done.stdout or "{}").get("error") or done.stderr.decode(errors="replace")
        raise EnactorError(f"The notices could not be resumed: {cause}")
    return Notices(paused.plan, before, ledger.count_writes(), time.perf_counter() - started)


def notices_layout(notices: Notices) -> RenderableType:
    calls = counted(len(notices.plan.calls), "write")
    return Group(
        Text(),
        Text(
            f"Now a plain loop sends the notices. It would ask about {calls}, one by one.", "bold"
        ),
        styled("The code is scripted. It pauses at the first, with all of them as one plan:"),
        Text(),
        *(styled(f"  {line}") for line in plan_lines(notices.plan)),
        Text(),
        styled(
            f"Written before the approval: {notices.writes_before}. After one approval, by "
            f"`enactor resume` in a new process ({notices.seconds:.2f} s): {notices.writes_after}."
        ),
    )
