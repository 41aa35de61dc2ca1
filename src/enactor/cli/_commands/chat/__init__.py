"""`enactor chat`: a conversation. Each turn is a run that follows the last, in its sandbox."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from enactor._errors import JournalError, UsageError
from enactor._text import meant_key
from enactor._threads import CallerContext
from enactor.agent import Run, Runner
from enactor.cli._commands.chat.attendant import Attendant
from enactor.cli._commands.undo import undo
from enactor.cli._exit import Exit
from enactor.cli._files import piped_lines
from enactor.cli._flags import (
    After,
    AgentFlags,
    CommonFlags,
    Flags,
    Images,
    ModelFlags,
    ToolFlags,
    command,
)
from enactor.cli._follow import ResumeHint, show_ending
from enactor.cli._progress import Progress
from enactor.cli._recall import runner_after
from enactor.cli._terminal import Terminal
from enactor.journal import IN_MEMORY
from enactor.session import RunChanges

_EXIT, _UNDO = "/exit", "/undo"
_KEYS = f"Alt-Enter adds a line, Ctrl-C stops a turn, and Ctrl-D or {_EXIT} leaves."


@command(ToolFlags, ModelFlags, "helper_model", AgentFlags, "after", CommonFlags, "as_json")
def main(terminal: Terminal, flags: Flags, images: Images = None, after: After = None) -> Exit:
    """Ctrl-C stops only the turn, and Ctrl-D or /exit leaves. /undo puts back the files of the
    last turn that changed the workspace. If stdin is piped, each line is a turn. Images go with the
    first turn, and --json prints an object for each.
    """
    hint = ResumeHint.of(terminal, flags.journal)
    paths = [path.expanduser().absolute() for path in images or ()]  # the folder may change
    attendant = Attendant(terminal) if terminal.can_ask else None
    flags, approver = replace(flags, journal=hint.journal), attendant.approve if attendant else None
    with runner_after(terminal, flags, after, approver) as (runner, after):
        for warning in runner.warnings:
            terminal.warn(warning)
        chat = _Chat(runner, hint, attendant, after, paths)
        if attendant is None:
            return chat.hold(piped_lines())
        from enactor.cli._commands.chat.editor import typed_lines

        is_kept = runner.toolbox.journal.path != IN_MEMORY
        with attendant.catching_ctrl_c(), typed_lines(terminal, keep_history=is_kept) as lines:
            terminal.say((runner.model_name, "bold"), (f"  {_KEYS}", "dim"))
            return chat.hold(lines)


class _Chat:
    def __init__(
        self,
        runner: Runner,
        hint: ResumeHint,
        attendant: Attendant | None,
        after: str | None,
        images: Sequence[Path],
    ) -> None:
        """Without an `attendant`, a call that must ask and Ctrl-C end it, as they do a `run`."""
        self._runner, self._hint, self._terminal = runner, hint, hint.terminal
        self._attendant, self._last, self._images = attendant, after, images
        self._undoable: list[str] = []  # its own turns, oldest first

    def hold(self, lines: Iterable[str]) -> Exit:
        status = Exit.DONE
        try:
            for line in filter(str.strip, lines):
                if (word := line.strip()) == _EXIT:
                    break
                if self._attendant and _is_slip(word):
                    self._terminal.warn(f"{word} was not sent. To leave, type {_EXIT}.")
                    continue
                ended = self._undo() if word == _UNDO else self._turn(line)
                if ended in (Exit.PAUSED, Exit.INTERRUPTED):
                    return ended
                if not self._attendant:  # a person has seen the failure; a script has not
                    status = max(status, ended)
        finally:
            if self._last:
                self._hint.show_way_back(self._last)
        return status

    def _turn(self, task: str) -> Exit:
        progress, attendant = Progress(self._terminal), self._attendant
        work = partial(self._start, task, progress)
        try:
            with progress:
                if attendant:
                    run = attendant.see_through(work, self._runner.cancel_for, progress)
                else:
                    run = work(CallerContext())
        except KeyboardInterrupt:
            if progress.run_id is None:
                raise
            return self._hint.interrupted(progress.run_id)
        except JournalError as error:
            self._terminal.fail(str(error))
            return Exit.FAILED
        finally:
            if progress.run_id:  # it is on record, however it ended
                self._last, self._images = progress.run_id, ()
                self._undoable.append(progress.run_id)
        if run.status == "cancelled" and not self._terminal.as_json:
            self._terminal.say((f"{run.id}: {progress.totals()}", "dim"))
            self._terminal.say(("Stopped.", "yellow"))
            return Exit.DONE
        return show_ending(run, progress, self._hint, self._runner.warnings)

    def _undo(self) -> Exit:
        """Each time, it goes one turn further back."""
        try:
            for place, run_id in reversed([*enumerate(self._undoable)]):
                if (recorded := RunChanges(self._runner.toolbox.journal, run_id)).changes:
                    status = undo(self._terminal, run_id, recorded)
                    del self._undoable[place:]
                    return status
        except (JournalError, UsageError) as error:
            self._terminal.fail(str(error))
            return Exit.FAILED
        self._terminal.warn("This chat has no changes of files left to undo.")
        return Exit.DONE

    def _start(self, task: str, progress: Progress, origin: CallerContext) -> Run:
        if self._last:  # a full disk may have left it open, and only an ended run can be followed
            self._runner.cancel(self._last)
        return self._runner.start(task, origin, progress, images=self._images, after=self._last)


def _is_slip(word: str) -> bool:
    """Other text that starts with a slash, such as a path, is for the model."""
    return word.startswith("/") and bool(meant_key(word, [_EXIT, "/quit"], 0.8))
