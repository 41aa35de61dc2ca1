"""Calls that need a person's say: asking on a terminal, and listing those that wait."""

import contextlib
import functools
import os
import re
import select
import sys
import threading
from collections.abc import Callable, Sequence

from enactor._text import counted
from enactor.cli._progress import Progress
from enactor.cli._terminal import Terminal
from enactor.gate import Call, Plan, PlanApproval, calls_in_rows, foresee, plan_lines
from enactor.tools import to_text

_ANSWERS = {"y": "yes", "yes": "yes", "a": "all", "all": "all"} | dict.fromkeys(
    ("", "n", "no", "d", "deny"), "no"
)
_WHOLE_PLAN = re.compile(r"p(?:lan)?(?:\s+but\s+(\d.*))?")
_POLL_SECONDS = 0.1
_UNKNOWN = "It started, and its end was not seen: it may or may not have taken effect."


def approver_for(terminal: Terminal, progress: Progress) -> "Prompt | None":
    """None where nobody can be asked, so that such a call pauses the run."""
    return Prompt(terminal, progress) if terminal.can_ask else None


def show_pending(
    terminal: Terminal, run_id: str, pending: Sequence[Call], plan: Plan | None
) -> None:
    terminal.say(
        ("paused: ", "bold yellow"), f"{run_id} needs approval for {counted(len(pending), 'call')}."
    )
    for call in pending:
        terminal.say(f"  {call.id}  ", (call.tool, "bold"), f"  {to_text(call.arguments)}")
        if call.reason:
            terminal.say(("    ! ", "bold yellow"), call.reason)
        if call.status == "unknown":
            terminal.say(("    outcome unknown. ", "bold yellow"), _UNKNOWN)
    if plan and (len(plan.calls) > len(pending) or plan.changed):
        _show_plan(terminal, plan)


def _show_plan(terminal: Terminal, plan: Plan) -> None:
    terminal.say(("  plan: ", "bold yellow"), f"{counted(len(plan.calls), 'call')} in all.")
    for line in plan_lines(plan):
        terminal.say((f"    {line}", "" if line.startswith(" ") else "bold"))


class Prompt:
    def __init__(self, terminal: Terminal, progress: Progress, span: str = "run") -> None:
        """`span` is the person's word for what it lasts for."""
        self._terminal, self._progress, self._span = terminal, progress, span
        self._is_closed = False
        self._allowed_tools: set[str] = set()
        self._latest: Call | None = None
        self._listed: set[str] = set()
        self._numbered: Plan | None = None  # the plan whose row numbers are on the screen
        self._decided: dict[str, bool] = {}  # typed calls that an answer for their plan covers
        self._turn = threading.Lock()

    def __call__(self, call: Call) -> bool | PlanApproval:
        """As the gate's approver, which can have the rest of the action rehearsed."""
        if call.id not in self._decided:
            rehearse = functools.cache(foresee.get() or (lambda: None))
            answer = self.ask(call, rehearse)
            if call.caller == "code" or not isinstance(answer, PlanApproval):
                return answer
            # The gate keeps no plan for typed calls, so it will ask about each of them.
            plan = rehearse()
            assert plan
            self._decided |= {each.id: each.id not in answer.but for each in plan.calls}
        return self._decided.pop(call.id)

    def ask(self, call: Call, rehearse: Callable[[], Plan | None] | None) -> bool | PlanApproval:
        # An action can end with its question open. The next question then takes its place.
        self._latest = call
        with self._turn:
            if self._is_closed:
                return False
            if call.tool in self._allowed_tools and not _needs_own_answer(call):
                return True
            plan = rehearse() if rehearse and call.status != "unknown" else None
            with self._progress.paused():
                _drop_typeahead()
                plan = self._offer(plan) if plan else None
                self._describe(call)
                answer = self._ask(call, plan)
            if answer == "all":
                self._allowed_tools.add(call.tool)
            return answer if isinstance(answer, PlanApproval) else answer != "no"

    def decide(self, pending: Sequence[Call], plan: Plan | None) -> tuple[list[str], list[str]]:
        """The ids to approve and to deny, at a pause."""
        approve: list[str] = []
        deny: list[str] = []
        for call in pending:
            answer = self.ask(call, lambda: None if approve or deny else plan)
            if isinstance(answer, PlanApproval) and plan:
                return [plan.id], [*answer.but]
            (approve if answer else deny).append(call.id)
        return approve, deny

    def _offer(self, plan: Plan) -> Plan | None:
        """The rest of a plan that was listed is not listed again, until it is asked for."""
        later = {call.id for call in plan.calls[1:]}
        if plan.changed or not later <= self._listed:
            _show_plan(self._terminal, plan)
            self._listed, self._numbered = later, plan
        return plan if later else None

    def close(self) -> None:
        """Withdraw an open question, which would take the next line that is typed."""
        self._is_closed = True
        with self._turn:
            pass

    def _describe(self, call: Call) -> None:
        """Nothing is left out, because an approval covers the arguments shown."""
        place = f" (line {call.line})" if call.line else ""
        self._terminal.say(("  approve ", "bold yellow"), (call.tool, "bold"), f"{place}?")
        for name, value in call.arguments.items():
            # As JSON, a line break in a name or a value cannot pass for another argument.
            label = name if name.isidentifier() else to_text([name])[1:-1]
            self._terminal.say((f"    {label}: ", "dim"), to_text([value])[1:-1])
        if call.reason:
            self._terminal.say(("  ! ", "bold yellow"), call.reason)
        if call.status == "unknown":
            self._terminal.say(("  outcome unknown. ", "bold yellow"), _UNKNOWN)

    def _ask(self, call: Call, plan: Plan | None) -> str | PlanApproval:
        choices = f"  [y] this call  [a] all calls of this tool in this {self._span}  [N] deny: "
        if call.reason:
            choices = "  [y] this call  [N] deny: "
        if call.status == "unknown":
            choices = "  [y] run it again  [N] deny, and go on without it: "
        elif plan:
            whole = f"[p] all {len(plan.calls):,} calls of the plan  [p but 3, 5-7] all but those"
            choices = f"  {whole}\n{choices}"
        while True:
            self._terminal.console.print(choices, style="bold", end="", soft_wrap=True)
            line = self._read_line(call)
            if not line.endswith("\n"):
                if not self._is_closed:
                    self._terminal.say("denied")
                return "no"
            if plan and (approval := self._as_approval(line, plan)):
                return approval
            answer = _ANSWERS.get(line.strip().lower())
            if answer and not (answer == "all" and _needs_own_answer(call)):
                return answer

    def _as_approval(self, line: str, plan: Plan) -> PlanApproval | None:
        if not (match := _WHOLE_PLAN.fullmatch(line.strip().lower())):
            return None
        if match[1] and self._numbered is not plan:  # the rows have moved up since they were listed
            _show_plan(self._terminal, plan)
            self._numbered = plan
            self._terminal.say("  Name the rows by these numbers.")
            return None
        denied = calls_in_rows(plan, match[1] or "")
        return None if denied is None else PlanApproval(denied)

    def _read_line(self, call: Call) -> str:
        """Unbuffered: a thread blocked inside `sys.stdin` would abort Python at its exit."""
        try:
            while self._latest is call and not self._is_closed:
                if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
                    return os.read(sys.stdin.fileno(), 4096).decode(errors="replace")
        except OSError:  # the terminal has gone
            pass
        return ""


def _needs_own_answer(call: Call) -> bool:
    """No answer for all calls of its tool covers it."""
    return call.status == "unknown" or call.reason is not None


def _drop_typeahead() -> None:
    """What was typed before a question was shown is no answer to it."""
    if sys.platform != "win32":
        import termios

        with contextlib.suppress(termios.error, OSError):  # the terminal has gone
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
