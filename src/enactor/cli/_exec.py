"""`enactor exec`: one file as one action."""

import contextlib
from collections.abc import Callable

from enactor._errors import JournalError, SandboxError
from enactor._threads import Origin
from enactor.cli._approval import approver_for
from enactor.cli._exit import Exit
from enactor.cli._files import read_source
from enactor.cli._progress import Progress
from enactor.cli._report import report_result
from enactor.cli._settings import Flags, open_session
from enactor.cli._terminal import Terminal
from enactor.cli._way_back import WayBack, way_back
from enactor.session import Result, SessionCore


def exec_file(terminal: Terminal, flags: Flags, file: str) -> Exit:
    source = read_source(file)
    progress, back = Progress(terminal), way_back(terminal, flags.journal)
    session = open_session(flags, approver_for(terminal, progress))

    def act() -> Result:
        if terminal.is_live:  # a log has no use for a copy of the user's own file
            progress.show_code(source)
        return session.run(source, Origin())

    return follow_session(session, act, progress, back)


def follow_session(
    session: SessionCore, act: Callable[[], Result], progress: Progress, back: WayBack
) -> Exit:
    """Show an action to its end or its pause, and close the session."""
    terminal, runtime = back.terminal, session.runtime
    run_id = runtime.log.run.id
    session.leaves_interrupted_open = True
    try:
        with contextlib.closing(session):
            for warning in runtime.setup.warnings:
                terminal.warn(warning)
            runtime.on_call = progress.count_call
            with progress:
                result = act()
    except KeyboardInterrupt:
        return back.interrupted(run_id)
    except (JournalError, SandboxError) as error:
        terminal.fail(str(error), id=run_id)
        back.show(run_id)
        return Exit.FAILED
    for warning in runtime.log.warnings:
        terminal.warn(warning)
    progress.show_calls(result.calls)
    if terminal.is_live:
        terminal.say((f"{run_id}: {progress.totals()}", "dim"))
    status = report_result(terminal, run_id, result)
    back.show(run_id, result.pending)
    return status
