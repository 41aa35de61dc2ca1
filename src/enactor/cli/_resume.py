"""`enactor resume`: going on with a run that another process left."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from enactor._errors import UsageError
from enactor._text import counted
from enactor._threads import Origin
from enactor.cli._approval import Prompt, approver_for, show_pending
from enactor.cli._config import Config
from enactor.cli._exec import follow_session
from enactor.cli._exit import Exit
from enactor.cli._follow import WayBack, way_back
from enactor.cli._options import (
    Flags,
    as_arguments,
    check_tools,
    in_own_folder,
    open_runner,
    open_toolbox,
    options_for,
    recall,
)
from enactor.cli._progress import Progress
from enactor.cli._run import follow_agent
from enactor.cli._terminal import Terminal
from enactor.gate import as_call
from enactor.journal import (
    CallRecord,
    Journal,
    RunRecord,
    count_steps,
    find_run,
    reading,
    require_unfinished,
)
from enactor.session import Driver, LiveSession, Result, decide_only, is_kept, undecided_calls

if TYPE_CHECKING:
    from enactor.agent import Run


Stop = TypeVar("Stop", "Run", Result)
_ALL = "all"


@dataclass(frozen=True)
class Choices:
    """The decisions on the command line."""

    approve: Sequence[str]
    deny: Sequence[str]
    reason: str | None


def resume_run(terminal: Terminal, given: Flags, run_id: str, choices: Choices) -> Exit:
    back = way_back(terminal, given.journal, as_arguments(given))
    with reading(back.journal) as journal:
        run_id = find_run(journal, run_id)
        record, pending = require_unfinished(journal.run(run_id)), undecided_calls(journal, run_id)
        approve, deny = _decisions(terminal, choices, pending)
        if is_kept(journal, run_id):
            return hand_over(back, journal, run_id, pending, approve, deny)
        steps = count_steps(journal, record)
    flags, config = recall(terminal, record, given)
    progress = Progress(terminal)
    progress.run_id, progress.earlier_steps = run_id, steps
    with in_own_folder(replace(flags, journal=back.journal), config) as flags:
        return _go_on(record, flags, config, approve, deny, progress, back)


def _go_on(
    record: RunRecord,
    flags: Flags,
    config: Config,
    approve: list[str],
    deny: dict[str, str],
    progress: Progress,
    back: WayBack,
) -> Exit:
    terminal, run_id = back.terminal, record.id
    prompt = approver_for(terminal, progress)
    if record.kind == "session":
        options = options_for(flags, config, approver=prompt)
        with contextlib.closing(open_toolbox(flags, config, options)) as toolbox:
            check_tools(terminal, record, toolbox)
            session = LiveSession.attach(toolbox, run_id, approve, deny)

        def act(driver: Driver) -> Result:
            return _asking(prompt, session.go_on(driver), partial(session.resume, driver=driver))

        return follow_session(session, act, progress, back)
    with contextlib.closing(open_runner(flags, config, prompt)) as runner:
        check_tools(terminal, record, runner.toolbox)
        go_on = partial(runner.resume, run_id, origin=Origin(), listener=progress)
        return follow_agent(
            runner, lambda: _asking(prompt, go_on(approve, deny), go_on), progress, back
        )


def _decisions(
    terminal: Terminal, choices: Choices, pending: Sequence[CallRecord]
) -> tuple[list[str], dict[str, str]]:
    """`all` stands for the calls that are pending now and are not named."""
    if _ALL in choices.approve and _ALL in choices.deny:
        raise UsageError("--approve all and --deny all contradict each other. Choose one.")
    if choices.reason is not None and not choices.deny:
        raise UsageError("--reason explains a denial. Add --deny ID, or --deny all.")
    approve, deny = ([i for i in ids if i != _ALL] for ids in (choices.approve, choices.deny))
    for call in [call for call in pending if call.id not in (*approve, *deny)]:
        if _ALL in choices.deny:
            deny.append(call.id)
        elif _ALL in choices.approve and call.status == "unknown":
            terminal.warn(
                f"--approve all does not cover {call.id} ({call.tool}), whose outcome is unknown. "
                "To run it again, approve it by its id."
            )
        elif _ALL in choices.approve:
            approve.append(call.id)
    return approve, dict.fromkeys(deny, choices.reason or "")


def _asking(
    prompt: Prompt | None, stop: Stop, go_on: Callable[[list[str], list[str]], Stop]
) -> Stop:
    """The gate never puts an unknown outcome to an approver, so those are asked about here."""
    while prompt and stop.status == "paused" and stop.pending:
        approve = [call.id for call in stop.pending if prompt(call)]
        stop = go_on(approve, [call.id for call in stop.pending if call.id not in approve])
    return stop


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
