"""All printing. Results go to stdout and the rest to stderr; foreign text is never markup."""

import contextlib
import io
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import IO, TYPE_CHECKING, Any, BinaryIO, TextIO, cast

from rich.console import Console, RenderableType
from rich.text import Text

from enactor._errors import EnactorError
from enactor._text import visible
from enactor.tools import to_json

if TYPE_CHECKING:
    from enactor.models import Usage

_STDOUT, _STDERR = 1, 2


class Stream(io.TextIOBase):
    """Writes any text in any locale, and goes quiet when its reader has left."""

    def __init__(self, file: TextIO | None) -> None:
        self._file = file
        self._encoding = getattr(file, "encoding", None) or "utf-8"

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._encoding

    def isatty(self) -> bool:
        return self._file is not None and self._file.isatty()

    def write(self, text: str) -> int:
        if (file := self._file) is None:
            return len(text)
        try:
            file.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
            file.flush()
        except OSError as error:
            self._file = None
            _discard(file)
            if not isinstance(error, BrokenPipeError):
                raise EnactorError(f"The output cannot be written: {error.strerror}.") from None
        return len(text)


@contextlib.contextmanager
def reserve_stdout() -> Iterator[Stream]:
    """Yield the only way to stdout. What tools print, and their child processes, goes to stderr.

    The descriptor is never handed back: a tool's thread or exit handler may outlive the command.
    """
    stdout = sys.stdout
    with contextlib.ExitStack() as cleanup:
        if _descriptor(stdout) == _STDOUT and _descriptor(sys.stderr) == _STDERR:
            stdout.flush()
            stdout = cleanup.enter_context(open(os.dup(_STDOUT), "w", encoding=stdout.encoding))
            os.dup2(_STDERR, _STDOUT)
        cleanup.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield Stream(stdout)


def _descriptor(file: TextIO | None) -> int | None:
    try:
        return file.fileno() if file else None
    except (OSError, ValueError):
        return None


def _discard(file: TextIO) -> None:
    """What is still buffered would fail again when the file closes."""
    if (descriptor := _descriptor(file)) is not None:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), descriptor)


class Terminal:
    def __init__(self, stdout: Stream, stderr: Stream, as_json: bool) -> None:
        self.as_json = as_json
        self.console = _console(stderr)
        self.is_live = stderr.isatty() and not self.console.is_dumb_terminal
        self.can_ask = stderr.isatty() and sys.stdin is not None and sys.stdin.isatty()
        self.output_console = _console(stdout)
        self._stdout = stdout

    def output(self, text: str) -> None:
        """An answer or a program's output, as whole lines. A pipe or file gets it unescaped."""
        if text:
            text = visible(text) if self._stdout.isatty() else text
            self._stdout.write(text if text.endswith("\n") else f"{text}\n")

    def output_json(self, value: object) -> None:
        self._stdout.write(f"{to_json(value, indent=2 if self._stdout.isatty() else None)}\n")

    def output_layout(self, layout: RenderableType) -> None:
        self.output_console.print(layout)

    def output_lines(self, lines: Sequence[Text]) -> None:
        """Styled lines that are not wrapped, so that a pipe gets each one whole."""
        self.output_console.print(Text("\n").join(lines), soft_wrap=True)

    def say(self, *parts: str | tuple[str, str]) -> None:
        """A line on stderr. A part is a text, or a text and its style."""
        self.console.print(styled(*parts), soft_wrap=True)

    def warn(self, message: str) -> None:
        self.say(("warning: ", "bold yellow"), message)

    def error(self, message: str) -> None:
        self.say(("error: ", "bold red"), message)

    def fail(self, message: str, status: str = "failed", **fields: object) -> None:
        """Report a command that has no result to print."""
        # If this cannot be written either, the exit status is all that is left to say it.
        with contextlib.suppress(EnactorError):
            self.error(message)
        if self.as_json:
            with contextlib.suppress(EnactorError):
                self.output_json({**fields, "status": status, "error": message})


def status_style(status: str) -> str:
    """The colour for the status of a run, an action or a call."""
    if status in ("running", "paused", "pending", "interrupted", "unknown", "cancelled"):
        return "yellow"
    return "green" if status in ("ok", "done") else "red"


def styled(*parts: str | tuple[str, str]) -> Text:
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((visible(text), style) for text, style in pairs))


def spell_moment(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M:%S}"


def spell_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def spell_usage(usage: "Usage | None") -> Iterator[str]:
    if usage:
        yield f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
        if usage.cost is not None:
            yield f"${usage.cost:.4f}"


def spell_path(path: str) -> str:
    return visible(path.replace("\n", "\\n"))


@contextlib.contextmanager
def open_terminal(as_json: bool) -> Iterator[Terminal]:
    with contextlib.ExitStack() as cleanup:
        terminal = Terminal(cleanup.enter_context(reserve_stdout()), Stream(sys.stderr), as_json)
        if sys.stderr is not None and sys.stderr.isatty():
            prints = cleanup.enter_context(_HostPrints(terminal, sys.stderr.buffer))
            cleanup.enter_context(contextlib.redirect_stdout(cast(IO[str], prints)))
            cleanup.enter_context(contextlib.redirect_stderr(cast(IO[str], prints)))
        yield terminal


class _HostPrints(io.TextIOBase):
    """What tools print on the host: escaped like other foreign text, above the status line."""

    encoding: Any = "utf-8"

    def __init__(self, terminal: Terminal, buffer: BinaryIO) -> None:
        self.buffer = buffer
        self._terminal = terminal
        self._unfinished = ""
        self._lock = threading.Lock()

    def fileno(self) -> int:
        return self.buffer.fileno()

    def write(self, text: str) -> int:
        with self._lock:
            *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in lines:
            self._terminal.say(line)
        return len(text)

    def close(self) -> None:
        """Stay open, because a logging handler may have kept this object."""
        if self._unfinished:
            self.write("\n")


def _console(stream: Stream) -> Console:
    return Console(file=cast(IO[str], stream), markup=False, emoji=False, highlight=False)
