"""The person at the terminal during a turn, who approves its calls and may stop it."""

import contextlib
import queue
import signal
from collections.abc import Callable, Iterator

from enactor._threads import CallerContext, next_in, spawn
from enactor.agent import Run
from enactor.cli._approval import Prompt
from enactor.cli._progress import Progress
from enactor.cli._terminal import Terminal
from enactor.gate import Call, PlanApproval


class Attendant:
    """Ctrl-C is a message here. As an exception, it would end the sandbox with the run."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._prompt: Prompt | None = None
        # None is a Ctrl-C. A signal's handler may use this kind of queue, and no lock.
        self._news: queue.SimpleQueue[Run | BaseException | None] = queue.SimpleQueue()

    def approve(self, call: Call) -> bool | PlanApproval:
        return prompt(call) if (prompt := self._prompt) else False

    @contextlib.contextmanager
    def catching_ctrl_c(self) -> Iterator[None]:
        """Between turns too, so that one which comes a moment late does not end the chat."""
        before = signal.signal(signal.SIGINT, lambda *_: self._news.put(None))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)

    def see_through(
        self,
        work: Callable[[CallerContext], Run],
        cancel: Callable[[CallerContext], None],
        progress: Progress,
    ) -> Run:
        """Do one turn's `work`. No answer of the person's outlasts it."""
        origin = CallerContext()
        self._news = queue.SimpleQueue()
        self._prompt = prompt = Prompt(self._terminal, progress, "turn")

        def report() -> None:
            try:
                self._news.put(origin.call(lambda: work(origin)))
            except BaseException as error:
                self._news.put(error)

        with contextlib.closing(prompt):
            spawn(report)
            while (ending := next_in(self._news)) is None:
                if not origin.abandoned:
                    progress.end_line()
                    origin.abandoned = True
                    cancel(origin)
        if isinstance(ending, BaseException):
            raise ending
        return ending
