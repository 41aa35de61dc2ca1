"""Running the audit both ways, and checking each answer against SQL."""

import contextlib
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from enactor._errors import EnactorError, UsageError
from enactor._threads import Origin
from enactor.agent import Runner
from enactor.cli._demo.comparison import Comparison, Side, layout, share_saved
from enactor.cli._demo.ledger import Ledger
from enactor.cli._demo.meter import BYTES_PER_TOKEN, Meter
from enactor.cli._demo.script import SCRIPTS
from enactor.cli._exit import Exit
from enactor.cli._progress import Progress
from enactor.cli._terminal import Terminal
from enactor.models import resolve_model
from enactor.session import Mode, Options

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


def run_demo(
    terminal: Terminal,
    model: str | None,
    base_url: str | None,
    backend: str | None,
    journal: str | None,
) -> Exit:
    if base_url and not model:
        raise UsageError("--base-url needs --model, such as --model openai:NAME.")
    with tempfile.TemporaryDirectory(prefix="enactor-demo-") as folder:
        ledger = Ledger(Path(folder, "expenses.db"))
        found = _Audit(terminal, ledger, model, base_url, backend or "auto", journal).compare()
    if terminal.as_json:
        terminal.output_json(found)
    else:
        terminal.output_layout(layout(found))
        if found.error:
            terminal.error(found.error)
    return Exit.of(found.status)


@dataclass(frozen=True)
class _Audit:
    terminal: Terminal
    ledger: Ledger
    model: str | None
    base_url: str | None
    backend: str
    journal: str | None

    def compare(self) -> Comparison:
        expected = self.ledger.over_budget()
        # Code goes first: if no sandbox can start, the costly side has not been paid for.
        code = self._run("code", "Code", expected)
        direct = self._run("direct", "Typed calls", expected)
        is_right = direct.correct and code.correct
        return Comparison(
            status="done" if is_right else "failed",
            error=None if is_right else f"An answer differs from SQL's: {' '.join(expected)}.",
            model=self.model or "scripted",
            scripted=not self.model,
            employees=self.ledger.employee_count,
            line_items=self.ledger.item_count,
            expected=expected,
            direct=direct,
            code=code,
            saved={
                kind: share_saved(getattr(direct, kind), getattr(code, kind))
                for kind in ("tool_result_tokens", "input_tokens")
            },
            counting=_PROVIDER_COUNTING if self.model else _SCRIPTED_COUNTING,
        )

    def _run(self, mode: Mode, title: str, expected: list[str]) -> Side:
        model = resolve_model(self.model or SCRIPTS[mode](), self.base_url)
        meter = Meter(model, estimate_usage=not self.model)
        options = Options.of(
            model=meter,
            mode=mode,
            output_type=list[str],
            backend=self.backend,
            journal=self.journal,
        )
        runner = Runner.open(self.ledger.tools(), options, self.model or "scripted")
        with contextlib.closing(runner):
            self.terminal.say((title, "bold underline"))
            with Progress(self.terminal) as progress:
                started = time.perf_counter()
                run = runner.start(_TASK, Origin(), progress)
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
