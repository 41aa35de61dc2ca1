"""`enactor copy`: move from a SQLite journal to PostgreSQL."""

from typing import Annotated

from typer import Argument

from enactor._text import counted
from enactor.cli._exit import Exit
from enactor.cli._flags import Flags, command
from enactor.cli._terminal import Terminal
from enactor.journal import copy_journal, locate

_File = Annotated[str, Argument(metavar="FILE", help="The SQLite journal. It is left as it is.")]


@command("journal", "as_json")
def main(terminal: Terminal, flags: Flags, file: _File) -> Exit:
    """--journal names the database, which must have no runs yet. Paused runs go on there."""
    rows, url = copy_journal(file, flags.journal), locate(flags.journal)
    if terminal.as_json:
        terminal.output_json({"journal": url, "rows": rows})
    else:
        runs, calls = counted(rows["runs"], "run"), counted(rows["calls"], "call")
        terminal.output(f"Copied {runs}, with {calls}, into {url}.")
        terminal.say("Use only the database from now on: a run resumed in both would write twice.")
    return Exit.DONE
