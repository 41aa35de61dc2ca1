"""`enactor exec`: one file as one action."""

import contextlib
from collections.abc import Callable

from enactor._errors import JournalError, SandboxError
from enactor.cli._approval import approver_for
from enactor.cli._config import load_config
from enactor.cli._exit import Exit
from enactor.cli._files import read_source
from enactor.cli._follow import WayBack, report_result, way_back
from enactor.cli._options import Flags, open_toolbox, options_for
from enactor.cli._progress import Progress
from enactor.cli._terminal import Terminal
from enactor.session import Driver, LiveSession, Result


def exec_file(terminal: Terminal, flags: Flags, file: str) -> Exit:
    source = read_source(file)
    progress, back = Progress(terminal), way_back(terminal, flags.journal)
    config = load_config(flags.config)
    options = options_for(flags, config, approver=approver_for(terminal, progress))
    with contextlib.closing(open_toolbox(flags, config, options)) as toolbox:
        session = LiveSession.open(toolbox)

    def act(driver: Driver) -> Result:
        if terminal.is_live:  # a log has no use for a copy of the user's own file
            progress.show_code(source)
        return session.run(source, driver)

    return follow_session(session, act, progress, back)


def follow_session(
    session: LiveSession, act: Callable[[Driver], Result], progress: Progress, back: WayBack
) -> Exit:
    """Show an action to its end or its pause, and close the session."""
    terminal, run_id = back.terminal, session.id
    driver = Driver(on_call=lambda _, call: progress.count_call(call), ends_process=True)
    try:
        with contextlib.closing(session):
            for warning in session.toolbox.warnings:
                terminal.warn(warning)
            with progress:
                result = act(driver)
    except KeyboardInterrupt:
        return back.interrupted(run_id)
    except (JournalError, SandboxError) as error:
        terminal.fail(str(error), id=run_id)
        back.show(run_id)
        return Exit.FAILED
    for warning in session.log.warnings:
        terminal.warn(warning)
    progress.show_calls(result.calls)
    if terminal.is_live:
        terminal.say((f"{run_id}: {progress.totals()}", "dim"))
    status = report_result(terminal, run_id, result)
    back.show(run_id, result.pending)
    return status
