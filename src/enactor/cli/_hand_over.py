"""`enactor resume` on a run that a live server keeps: decide, and leave the running to it."""

from collections.abc import Mapping, Sequence

from enactor._text import counted
from enactor.cli._approval import approver_for, show_pending
from enactor.cli._exit import Exit
from enactor.cli._progress import Progress
from enactor.cli._way_back import WayBack
from enactor.gate import as_call
from enactor.journal import CallRecord, Journal
from enactor.session import decide_only


def hand_over(
    back: WayBack,
    journal: Journal,
    run_id: str,
    pending: Sequence[CallRecord],
    approve: Sequence[str],
    deny: Mapping[str, str],
) -> Exit:
    terminal = back.terminal
    left = [as_call(call, revealed=True) for call in pending if call.id not in (*approve, *deny)]
    if prompt := approver_for(terminal, Progress(terminal)):
        approve = [*approve, *(call.id for call in left if prompt(call))]
        deny, left = {**deny, **{call.id: "" for call in left if call.id not in approve}}, []
    if approve or deny or not left:
        decide_only(journal, run_id, approve, deny, "the user")
    if terminal.as_json:
        status = "paused" if left else "running"
        terminal.output_json({"id": run_id, "status": status, "pending": left})
    elif approve or deny or not left:
        decisions = counted(len(approve) + len(deny), "decision")
        terminal.say(
            f"Handed {decisions} to the server that holds {run_id}, which goes on with it."
        )
    if left and not terminal.as_json:
        show_pending(terminal, run_id, left)
        back.show(run_id, left)
    return Exit.PAUSED if left else Exit.DONE
