"""`enactor demo`: one expense audit, done by typed calls and by code, and checked by SQL.

Then its notices are sent, as one plan.
"""

import contextlib
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from enactor._errors import EnactorError, UsageError
from enactor._text import BYTES_PER_TOKEN
from enactor._threads import CallerContext
from enactor.agent import runner_for
from enactor.cli._commands.demo.ledger import Ledger
from enactor.cli._commands.demo.model import SCRIPTS, Meter
from enactor.cli._commands.demo.notices import Notices, notices_layout, send_notices
from enactor.cli._exit import Exit
from enactor.cli._flags import Flags, ModelFlags, command
from enactor.cli._progress import Progress
from enactor.cli._terminal import Terminal, styled
from enactor.models import resolve_model
from enactor.session import Mode, Options


@dataclass(frozen=True)
class Side:
    """One way of doing the audit."""

    id: str
    answer: list[str]
    correct: bool
    model_turns: int
    tool_calls: int
    tool_result_tokens: int
    input_tokens: int
    cost: float | None
    seconds: float


@dataclass(frozen=True)
class Comparison:
    status: str
    error: str | None
    model: str
    scripted: bool
    employees: int
    line_items: int
    expected: list[str]
    direct: Side
    code: Side
    saved: dict[str, float | None]
    """The share of each kind of token that code did without."""
    counting: str
    notices: Notices | None = None


def share_saved(direct: int, code: int) -> float | None:
    return 1 - code / direct if direct else None


def layout(found: Comparison) -> RenderableType:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column(no_wrap=True)
    for title in ("Typed calls", "Code", "Saved"):
        table.add_column(title, justify="right", overflow="fold")

    def row(label: str, cell: Callable[[Side], str | Text], saved: float | None = None) -> None:
        cut = Text("" if saved is None else f"{saved:.2%}", "bold green")
        table.add_row(label, cell(found.direct), cell(found.code), cut)

    row("Answer", lambda side: styled(" ".join(side.answer) or "nobody"))
    row("Matches SQL", lambda side: Text("yes", "green") if side.correct else Text("NO", "red"))
    row("Model turns", lambda side: f"{side.model_turns:,}")
    row("Tool calls", lambda side: f"{side.tool_calls:,}")
    saved = found.saved
    row("Tool-result tokens", lambda s: f"{s.tool_result_tokens:,}", saved["tool_result_tokens"])
    row("Input tokens, all turns", lambda side: f"{side.input_tokens:,}", saved["input_tokens"])
    if found.direct.cost is not None:
        row("Cost", lambda side: "unknown" if side.cost is None else f"${side.cost:.4f}")
    row("Time", lambda side: f"{side.seconds:.2f} s")

    question = f"Which of {found.employees} employees exceeded the Q3 travel budget?"
    turns = "scripted turns (pass --model for a real one)" if found.scripted else found.model
    timing = "Time includes starting the sandbox" + (
        ", and no model latency. Tools, sandbox and journal are real." if found.scripted else "."
    )
    return Group(
        Text(question, "bold"),
        styled(f"{found.line_items:,} line items in SQLite. Model: {turns}."),
        Text(),
        table,
        Text(),
        Text(f"{found.counting} {timing}", "dim"),
    )


_TASK = (
    "Which employees exceeded their Q3 travel budget? Only approved line items count. "
    "Answer with their ids."
)
_ESTIMATE = f"estimated at {BYTES_PER_TOKEN} bytes each"
_SCRIPTED_COUNTING = (
    f"Tokens are {_ESTIMATE}, over the text of every request: instructions, tool definitions, "
    "calls and results."
)
_PROVIDER_COUNTING = f"Input tokens are the provider's count. Tool-result tokens are {_ESTIMATE}."


@command(ModelFlags, "backend", "journal", "as_json")
def main(terminal: Terminal, flags: Flags) -> Exit:
    """It needs no key: without --model, the model's turns are scripted."""
    if flags.base_url and not flags.model:
        raise UsageError("--base-url needs --model, such as --model openai:NAME.")
    with tempfile.TemporaryDirectory(prefix="enactor-demo-") as folder:
        ledger = Ledger(Path(folder, "expenses.db"))
        ledger.fill()
        found = _Audit(terminal, ledger, flags).compare()
        if not found.error:
            sent = send_notices(ledger, Path(folder), flags.backend or "auto")
            found = replace(found, notices=sent)
    if terminal.as_json:
        terminal.output_json(found)
    else:
        terminal.output_layout(layout(found))
        if found.notices:
            terminal.output_layout(notices_layout(found.notices))
        if found.error:
            terminal.error(found.error)
    return Exit.of(found.status)


@dataclass(frozen=True)
class _Audit:
    terminal: Terminal
    ledger: Ledger
    flags: Flags

    def compare(self) -> Comparison:
        expected = self.ledger.over_budget()
        # Code goes first: if no sandbox can start, the costly side has not been paid for.
        code = self._run("code", "Code", expected)
        direct = self._run("direct", "Typed calls", expected)
        is_right = direct.correct and code.correct
        return Comparison(
            status="done" if is_right else "failed",
            error=None if is_right else f"An answer differs from SQL's: {' '.join(expected)}.",
            model=self.flags.model or "scripted",
            scripted=not self.flags.model,
            employees=self.ledger.employee_count,
            line_items=self.ledger.item_count,
            expected=expected,
            direct=direct,
            code=code,
            saved={
                kind: share_saved(getattr(direct, kind), getattr(code, kind))
                for kind in ("tool_result_tokens", "input_tokens")
            },
            counting=_PROVIDER_COUNTING if self.flags.model else _SCRIPTED_COUNTING,
        )

    def _run(self, mode: Mode, title: str, expected: list[str]) -> Side:
        model = resolve_model(self.flags.model or SCRIPTS[mode](), self.flags.base_url)
        meter = Meter(model, estimate_usage=not self.flags.model)
        options = Options.of(
            model=meter,
            mode=mode,
            output_type=list[str],
            backend=self.flags.backend or "auto",
            journal=self.flags.journal,
        )
        runner = runner_for(self.ledger.tools(), options, self.flags.model or "scripted")
        with contextlib.closing(runner):
            self.terminal.say((title, "bold underline"))
            with Progress(self.terminal) as progress:
                started = time.perf_counter()
                run = runner.start(_TASK, CallerContext(), progress)
                seconds = time.perf_counter() - started
        if run.status != "done":
            raise EnactorError(run.error or f"The run {run.id} was {run.status}.")
        self.terminal.say()
        answer = sorted(run.answer)
        return Side(
            id=run.id,
            answer=answer,
            correct=answer == expected,
            model_turns=len(run.steps),
            tool_calls=sum(len(step.calls) for step in run.steps),
            tool_result_tokens=meter.tool_result_tokens,
            input_tokens=run.usage.input_tokens,
            cost=run.usage.cost,
            seconds=seconds,
        )
