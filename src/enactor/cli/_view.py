"""`enactor view`: serve the viewer until Ctrl-C."""

import contextlib

from enactor.cli._exit import Exit
from enactor.cli._terminal import Terminal
from enactor.journal import find_run, reading


def view(terminal: Terminal, run: str | None, port: int, location: str | None) -> Exit:
    from enactor.serve import Viewer  # here, so a missing extra is explained

    with reading(location, may_be_absent=run is None) as journal:
        run_id = None if run is None else find_run(journal, run)
    with contextlib.closing(Viewer(location, port)) as viewer:
        with contextlib.suppress(KeyboardInterrupt):
            terminal.output(viewer.url(run_id))
            terminal.say(("Open it in a browser. Whoever has it can approve calls.", "dim"))
            terminal.say(("Ctrl-C stops the viewer.", "dim"))
            viewer.serve()
        return Exit.DONE
