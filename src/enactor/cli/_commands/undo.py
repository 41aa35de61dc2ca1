"""`enactor undo`: put a workspace back as it was before a run."""

from enactor._errors import UsageError
from enactor._text import visible
from enactor.cli._exit import Exit
from enactor.cli._flags import Flags, RunId, command
from enactor.cli._terminal import Terminal, spell_path
from enactor.journal import find_run, reading
from enactor.session import RunChanges


@command("journal", "as_json")
def main(terminal: Terminal, flags: Flags, run: RunId) -> Exit:
    """Whatever has changed again since is left alone, and the exit status is then 1. The effects of
    tools outside the workspace are not undone.
    """
    with reading(flags.journal) as journal:
        record = journal.run(run_id := find_run(journal, run))
        if record.delegator:
            root = journal.root(record).id
            raise UsageError(f"The run {run_id} did a task that {root} delegated. Undo that run.")
        return undo(terminal, run_id, RunChanges(journal, run_id))


def undo(terminal: Terminal, run_id: str, recorded: RunChanges) -> Exit:
    undone = recorded.undo()
    if terminal.as_json:
        skipped = [{"path": path, "reason": reason} for path, reason in undone.skipped.items()]
        fields = vars(undone) | {"skipped": skipped}
        terminal.output_json({"run": run_id, "workspace": recorded.folder, **fields})
    else:
        lines = [f"restored  {spell_path(path)}" for path in undone.restored]
        lines += [f"removed   {spell_path(path)}" for path in undone.removed]
        lines += [f"skipped   {spell_path(p)}: {visible(why)}" for p, why in undone.skipped.items()]
        terminal.output("\n".join(lines) or f"{run_id} has nothing to undo.")
    return Exit.FAILED if undone.skipped else Exit.DONE
