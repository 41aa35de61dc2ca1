"""`enactor view`: serve the viewer until Ctrl-C."""

import contextlib
from typing import Annotated

from typer import Argument, Option

from enactor.cli._exit import Exit
from enactor.cli._flags import Flags, command
from enactor.cli._terminal import Terminal
from enactor.journal import find_run, reading

_Run = Annotated[
    str | None, Argument(metavar="[RUN]", help="The run to open. Default: the first that waits.")
]
_Port = Annotated[
    int,
    Option(
        "--port",
        metavar="N",
        min=0,
        max=65535,
        help="The port to serve on. Default: any free port.",
    ),
]


@command("journal")
def main(terminal: Terminal, flags: Flags, run: _Run = None, port: _Port = 0) -> Exit:
    from enactor.serve import Viewer  # here, so a missing extra is explained

    with reading(flags.journal, may_be_absent=run is None) as journal:
        run_id = None if run is None else find_run(journal, run)
    with contextlib.closing(Viewer(flags.journal, port)) as viewer:
        with contextlib.suppress(KeyboardInterrupt):
            terminal.output(viewer.url(run_id))
            terminal.say(("Open it in a browser. Whoever has it can approve calls.", "dim"))
            terminal.say(("Ctrl-C stops the viewer.", "dim"))
            viewer.serve()
        return Exit.DONE
