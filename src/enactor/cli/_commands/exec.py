"""`enactor exec`: one file as one action."""

import contextlib
from typing import Annotated

from typer import Argument

from enactor.cli._approval import approver_for
from enactor.cli._config import load_config
from enactor.cli._exit import Exit
from enactor.cli._files import read_source
from enactor.cli._flags import CommonFlags, Flags, ToolFlags, command
from enactor.cli._follow import ResumeHint, follow_session
from enactor.cli._options import open_toolbox, session_options
from enactor.cli._progress import Progress
from enactor.cli._terminal import Terminal
from enactor.session import Driver, LiveSession, Result

_File = Annotated[str, Argument(metavar="FILE", help="Python source, or - for stdin.")]


@command(ToolFlags, "helper_model", "base_url", CommonFlags, "as_json")
def main(terminal: Terminal, flags: Flags, file: _File) -> Exit:
    source = read_source(file)
    progress, hint = Progress(terminal), ResumeHint.of(terminal, flags.journal)
    config = load_config(flags.config)
    options = session_options(flags, config, approver=approver_for(terminal, progress))
    with contextlib.closing(open_toolbox(flags, config, options)) as toolbox:
        session = LiveSession.open(toolbox)

    def act(driver: Driver) -> Result:
        if terminal.is_live:  # a log has no use for a copy of the user's own file
            progress.show_code(source)
        return session.run(source, driver)

    return follow_session(session, act, progress, hint)
