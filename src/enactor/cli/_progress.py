"""Showing work as it happens, on stderr: with a status line on a terminal, else as plain lines."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

from rich.console import RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.spinner import Spinner

from enactor._text import counted, excerpt, one_line, visible
from enactor.cli._terminal import Terminal, spell_usage, styled
from enactor.gate import Call
from enactor.session import Result, spell_call

if TYPE_CHECKING:
    from enactor.agent import Event
    from enactor.models import Usage

_CODE_LINES, _OUTPUT_LINES, _FAILED_CALLS = 40, 9, 3
_FENCED = re.compile(r"^\s*```.*?(?:^\s*```|\Z)", re.DOTALL | re.MULTILINE)


class Progress:
    """A listener for a run's events. Any thread may call it."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._lock = threading.RLock()
        self._started = time.monotonic()
        self._steps = self._calls = 0
        self._usage: Usage | None = None
        self._activity = "starting"
        self._streamed = self._route = ""
        self._unshown_reply: str | None = None  # held back, in case it is the answer
        self._spinner = Spinner("line" if terminal.console.options.ascii_only else "dots")
        self._live: Live | None = None
        self._is_open = False
        self.run_id: str | None = None
        self.earlier_steps = 0  # of a resumed run, so that steps are numbered as in its trace

    def __enter__(self) -> Self:
        self._is_open = True
        self._show_status()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._is_open = False
            self._hide_status()

    def __call__(self, event: Event) -> None:
        with self._lock:
            if event.kind == "start":
                self.run_id = event.run_id
                self._activity = "waiting for the model"
            elif event.kind == "text":
                self._streamed = (self._streamed + event.text)[-200:]
            elif event.kind == "reply":
                self._on_reply(event)
            elif event.kind == "code":
                self.show_code(event.text)
            elif event.call:
                self.count_call()
            elif event.result:
                self._on_result(event.result)

    def count_call(self) -> None:
        with self._lock:
            self._calls += 1

    def show_code(self, source: str) -> None:
        self._activity = "running code"
        self._show_reply()
        shown = visible(excerpt(source, _CODE_LINES, width=400))
        if not self._terminal.is_live:
            return self._indented(shown, "")
        from rich.syntax import Syntax

        code = Syntax(shown, "python", theme="ansi_dark", word_wrap=True)
        return self._terminal.console.print(Padding(code, (0, 0, 0, 4), expand=False))

    def show_calls(self, calls: Sequence[Call]) -> None:
        """One line a tool, and the first few failures."""
        for tool, count in Counter(call.tool for call in calls).items():
            own = [call for call in calls if call.tool == tool]
            name = spell_call(tool, (), own[0].arguments) if count == 1 else tool
            statuses = Counter(call.status for call in own)
            tally = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
            tally = own[0].status if count == 1 else tally
            style = "green" if statuses.keys() == {"ok"} else "yellow"
            self._terminal.say(("  call ", "cyan"), f"{name}: ", (tally, style))
        errors = dict.fromkeys(call.error for call in calls if call.error)
        for error in list(errors)[:_FAILED_CALLS]:
            self._indented(one_line(error, 200), "yellow")

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Clear the status line while a person is asked something."""
        with self._lock:
            self._show_reply()
            self._hide_status()
        try:
            yield
        finally:
            self._show_status()

    def end_line(self) -> None:
        """After the terminal's echo of a Ctrl-C, which may follow an open question."""
        with self._lock:
            self._terminal.say()

    def totals(self, whole: Usage | None = None) -> str:
        """`whole` replaces the usage of the steps, which is all that events tell of."""
        parts = [counted(self._steps, "step")] if self._steps else []
        parts.append(counted(self._calls, "call"))
        parts += spell_usage(whole or self._usage)
        return ", ".join([*parts, f"{time.monotonic() - self._started:.1f} s"])

    def _on_reply(self, event: Event) -> None:
        self._show_reply()
        if event.reason and (route := f"{event.mode}: {event.reason}") != self._route:
            self._route = route
            self._terminal.say(("mode ", "cyan"), (one_line(route, 200), "dim"))
        self._steps += 1
        self._activity, self._streamed, self._unshown_reply = "calling tools", "", event.text
        if event.usage:
            self._usage = self._usage + event.usage if self._usage else event.usage

    def _on_result(self, result: Result) -> None:
        self._show_reply()
        self.show_calls(result.calls)
        if result.code is not None and result.status != "paused":
            is_ok = result.status == "ok"
            self._terminal.say(("  result ", "cyan"), (result.status, "green" if is_ok else "red"))
            self._indented(excerpt(str(result), _OUTPUT_LINES), "dim" if is_ok else "red")
        self._activity = "waiting for the model"

    def _show_reply(self) -> None:
        text, self._unshown_reply = self._unshown_reply, None
        if text is not None:
            self._terminal.say((f"step {self.earlier_steps + self._steps}", "bold"))
            # Fenced code is shown when it runs.
            if prose := _FENCED.sub("", text).strip():
                self._indented(excerpt(prose, _OUTPUT_LINES, width=400), "italic", margin=2)

    def _indented(self, text: str, style: str, margin: int = 4) -> None:
        for line in text.split("\n"):
            self._terminal.say(" " * margin, (line, style))

    def _show_status(self) -> None:
        with self._lock:
            if self._terminal.is_live and self._is_open and not self._live:
                self._live = Live(
                    console=self._terminal.console,
                    get_renderable=self._status,
                    refresh_per_second=10,
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._live.start()

    def _hide_status(self) -> None:
        if live := self._live:
            self._live = None
            live.stop()

    def _status(self) -> RenderableType:
        """Rich calls this under its own lock, so it must not take ours."""
        activity = " ".join(self._streamed.split())[-40:] or self._activity
        self._spinner.update(text=styled((self.totals(), "dim"), f"  {activity}"))
        return self._spinner
