"""`enactor resume`: going on with a run that another process left."""

import contextlib
import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, TypeVar, cast

from typer import Option

from enactor._errors import UsageError
from enactor._text import counted
from enactor._threads import CallerContext
from enactor.cli._approval import Prompt, approver_for, show_pending
from enactor.cli._config import Config
from enactor.cli._exit import Exit
from enactor.cli._flags import AgentFlags, CommonFlags, Flags, ModelFlags, RunId, ToolFlags, command
from enactor.cli._follow import ResumeHint, follow_agent, follow_session
from enactor.cli._options import given_model_settings, open_runner, open_toolbox, session_options
from enactor.cli._progress import Progress
from enactor.cli._recall import check_tools, in_own_folder, recall, url_to_show
from enactor.cli._terminal import Terminal
from enactor.gate import Plan
from enactor.journal import (
    CallRecord,
    Journal,
    RunRecord,
    count_steps,
    find_run,
    reading,
    require_unfinished,
)
from enactor.session import (
    Decisions,
    Driver,
    LiveSession,
    Result,
    coverable,
    current_plan,
    decide_only,
    is_kept,
    refuse_if_child,
    undecided_calls,
    unused_approvals,
)

if TYPE_CHECKING:
    from enactor.agent import Run


Stop = TypeVar("Stop", "Run", Result)
_ALL, _PLAN = "all", "plan"


_Approve = Annotated[
    list[str] | None,
    Option(
        "--approve",
        metavar="ID|all|plan",
        help="Let a pending call run. Repeat for more. 'all' stands for the pending "
        "calls that are not named, and 'plan' for the whole plan.",
    ),
]
_Deny = Annotated[
    list[str] | None,
    Option(
        "--deny",
        metavar="ID|all|plan",
        help="Refuse a pending call, all of them, or the whole plan. Repeat for more.",
    ),
]
_Allow = Annotated[
    list[str] | None,
    Option(
        "--allow",
        metavar="TOOL=N",
        help="Let up to N calls of a tool run without asking. Repeat for more tools.",
    ),
]
_Reason = Annotated[
    str | None,
    Option(
        "--reason",
        metavar="TEXT",
        help="Why the calls are denied. It goes into the ToolError of each.",
    ),
]
_By = Annotated[
    str | None, Option("--by", metavar="NAME", help="Who decided, for the trace and the tools.")
]


@command(ToolFlags, ModelFlags, "helper_model", AgentFlags, CommonFlags, "as_json")
def main(
    terminal: Terminal,
    flags: Flags,
    run: RunId,
    approve: _Approve = None,
    deny: _Deny = None,
    allow: _Allow = None,
    reason: _Reason = None,
    by: _By = None,
) -> Exit:
    """It remembers how the run was started; a flag overrides that. On a terminal, it asks about
    each pending call that is given no decision.
    """
    hint = ResumeHint.of(terminal, flags.journal, _as_arguments(flags))
    with reading(hint.journal) as journal:
        run_id = find_run(journal, run)
        refuse_if_child(journal, run_id)
        record, pending = require_unfinished(journal.run(run_id)), undecided_calls(journal, run_id)
        plan = current_plan(journal, record)
        approved, denied = _decisions(terminal, pending, plan, approve or (), deny or (), reason)
        if not pending and {_ALL, _PLAN}.intersection(deny or ()):  # all were decided elsewhere
            denied |= dict.fromkeys(unused_approvals(journal, run_id) - {*approved}, reason or "")
        decisions = Decisions(approved, denied, by, _counts(allow or ()))
        if is_kept(journal, run_id):
            return _decide_for_server(hint, journal, record, decisions)
        steps = count_steps(journal, record)
    flags, config = recall(terminal, record, flags)
    progress = Progress(terminal)
    progress.run_id, progress.earlier_steps = run_id, steps
    with in_own_folder(replace(flags, journal=hint.journal), config) as flags:
        return _go_on(record, flags, config, decisions, progress, hint)


def _go_on(
    record: RunRecord,
    flags: Flags,
    config: Config,
    decisions: Decisions,
    progress: Progress,
    hint: ResumeHint,
) -> Exit:
    terminal, run_id = hint.terminal, record.id
    prompt = approver_for(terminal, progress)
    # An approver's answers carry no name, so with one the run pauses for each question.
    approver = None if decisions.by else prompt
    if record.kind == "session":
        options = session_options(flags, config, approver=approver)
        with contextlib.closing(open_toolbox(flags, config, options)) as toolbox:
            check_tools(terminal, record, toolbox)
            session = LiveSession.attach(toolbox, run_id, decisions)

        def act(driver: Driver) -> Result:
            return _asking(
                prompt, session.go_on(driver), partial(session.resume, driver=driver), decisions.by
            )

        return follow_session(session, act, progress, hint)
    with contextlib.closing(open_runner(flags, config, approver)) as runner:
        check_tools(terminal, record, runner.toolbox)
        go_on = partial(runner.resume, run_id, origin=CallerContext(), listener=progress)
        return follow_agent(
            runner, lambda: _asking(prompt, go_on(decisions), go_on, decisions.by), progress, hint
        )


def _decisions(
    terminal: Terminal,
    pending: Sequence[CallRecord],
    plan: Plan | None,
    to_approve: Sequence[str],
    to_deny: Sequence[str],
    reason: str | None,
) -> tuple[list[str], dict[str, str]]:
    """`all` stands for the calls that are pending now and are not named."""
    for yes, no in itertools.product((_ALL, _PLAN), repeat=2):
        if yes in to_approve and no in to_deny and (yes, no) != (_ALL, _PLAN):
            raise UsageError(f"--approve {yes} and --deny {no} contradict each other. Choose one.")
    if reason is not None and not to_deny:
        raise UsageError("--reason explains a denial. Add --deny ID, or --deny all.")
    spelt = {_ALL: [], _PLAN: [plan.id] if plan else []}
    approve, deny = ([i for w in ids for i in spelt.get(w, [w])] for ids in (to_approve, to_deny))
    for call in [call for call in pending if call.id not in (*approve, *deny)]:
        if _ALL in to_deny:
            deny.append(call.id)
        elif (word := next((w for w in spelt if w in to_approve), "")) and call.status == "unknown":
            terminal.warn(
                f"--approve {word} does not cover {call.id} ({call.tool}), whose outcome is "
                "unknown. To run it again, approve it by its id."
            )
        elif _ALL in to_approve:
            approve.append(call.id)
    return approve, dict.fromkeys(deny, reason or "")


def _counts(given: Sequence[str]) -> dict[str, int]:
    counts = {}
    for each in given:
        tool, _, count = each.rpartition("=")
        if not (tool and count.isdecimal() and len(count) < 10):
            raise UsageError(f"--allow takes a tool and a count, like refund=40, not {each!r}.")
        counts[tool] = int(count)
    return counts


def _asking(
    prompt: Prompt | None, stop: Stop, go_on: Callable[[Decisions], Stop], by: str | None
) -> Stop:
    """Asks about the calls that went to no approver, which one of unknown outcome never does."""
    while prompt and stop.status == "paused" and stop.pending:
        stop = go_on(Decisions(*prompt.decide(stop.pending, stop.plan), by))
    return stop


def _decide_for_server(
    hint: ResumeHint, journal: Journal, run: RunRecord, decisions: Decisions
) -> Exit:
    """A live server keeps the run: record the decisions, and leave the running to it."""
    terminal, run_id = hint.terminal, run.id
    plan = current_plan(journal, run)
    count = len([*decisions.approve, *decisions.deny, *(decisions.allow or ())])
    waiting = [call for call in plan.calls if call.status != "planned"] if plan else []
    named = {*decisions.approve, *decisions.deny}
    is_whole = plan and plan.id in named
    left = [c for c in waiting if c.id not in named and not (is_whole and c.status != "unknown")]
    in_reach = {call.id for call in coverable(journal, run, undecided_calls(journal, run_id))}
    for tool, most in (decisions.allow or {}).items():
        covered = [call for call in left if call.tool == tool and call.id in in_reach][:most]
        left = [call for call in left if call not in covered]
    if prompt := approver_for(terminal, Progress(terminal)):
        approve, deny = prompt.decide(left, None if count else plan)
        denied = {**dict.fromkeys(deny, ""), **cast("dict[str, str]", decisions.deny)}
        decisions = replace(decisions, approve=[*decisions.approve, *approve], deny=denied)
        count, left = count + len(approve) + len(deny), []
    if count or not left:
        decide_only(journal, run_id, decisions)
    plan = plan if left and not count else None
    if terminal.as_json:
        status = "paused" if left else "running"
        terminal.output_json({"id": run_id, "status": status, "pending": left, "plan": plan})
    elif count or not left:
        handed = counted(count, "decision")
        terminal.say(f"Handed {handed} to the server that holds {run_id}, which goes on with it.")
    if left and not terminal.as_json:
        show_pending(terminal, run_id, left, plan)
        hint.show(run_id, left, plan)
    return Exit.PAUSED if left else Exit.DONE


def _as_arguments(given: Flags) -> list[str]:
    """The overrides, for the next `enactor resume` to be given too."""
    pairs = [
        *(("--tools", path.expanduser().absolute()) for path in given.tools),
        *(("--mcp", path.expanduser().absolute()) for path in given.mcp),
        ("--skills", given.skills),
        ("--workspace", given.workspace),
        ("--config", given.config and given.config.absolute()),
        ("--model", given.model),
        ("--helper-model", given.helper_model),
        ("--base-url", given.base_url and url_to_show(given.base_url)),
        *(("--model-setting", setting) for setting in _settings_to_show(given)),
        ("--instructions", given.instructions),
        ("--max-steps", given.max_steps),
        ("--backend", given.backend),
    ]
    return [str(word) for pair in pairs if pair[1] is not None for word in pair]


def _settings_to_show(given: Flags) -> list[str]:
    if not given.model_settings:
        return []
    from enactor.models import storable_settings

    settings = storable_settings(given_model_settings(given))
    return [f"{key}={json.dumps(value)}" for key, value in settings.items()]
