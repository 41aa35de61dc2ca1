"""The plan of an open action: kept while it holds, and made anew when the code departs from it."""

import ast
import hashlib
import itertools
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from enactor.gate import Account, Grants, Plan, Vault, as_plan
from enactor.guest.wire.values import decode, encode
from enactor.journal import ActionRecord, CallRecord, PlanRecord, StepRecord, StoredPlan
from enactor.session._action import ActionRun
from enactor.session._driver import Driver
from enactor.session._interpreter import may_hide_a_call
from enactor.session._pending import is_undecided
from enactor.session._preflight import parse_quietly
from enactor.session._toolbox import Toolbox
from enactor.tools import to_text

if TYPE_CHECKING:
    from enactor.session._rehearsal import Rehearsal

# After a plan that ended at a branch, the next one is likely to. So few steps are tried first.
_FEW_STEPS = 4
_BY_CONTENT = "step_"
_INDIRECT = frozenset({"eval", "exec", "getattr", "globals", "locals", "vars", "__builtins__"})
_REPEATING = (ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.SetComp, ast.DictComp)
_DEFERRING = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.GeneratorExp)


class Planner:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._rehearsal: Rehearsal | None = None

    def stop(self) -> None:
        """From any thread. The plan then has only the pending calls."""
        if rehearsal := self._rehearsal:
            rehearsal.stop()

    def plan(
        self,
        action: ActionRun,
        toolbox: Toolbox,
        variables: Mapping[str, str],
        driver: Driver,
    ) -> Plan | None:
        """The action's record must be saved. None if no call waits for a person."""
        log, record = self._account.log, action.record
        log.flush()
        pending = [c for c in log.journal.unanswered_calls(record.run) if is_undecided(c)]
        if not pending or record.source is None or not toolbox.options.plans:
            return as_plan(log.run, pending, None)
        stored = log.journal.latest_plan(record.run, record.number)
        if stored and stored.covers(pending):
            stored.record.id = _new_id()
            stored.record.changed = None
            log.save(stored.record)
        else:
            earlier = stored
            grants = earlier and Grants.load(log, self._account.vault, record.number)
            stored = self._blank(record, earlier, grants, pending)
            if earlier and earlier.record.has_failed:  # it would only fail again, as slowly
                stored.record.reason, stored.record.has_failed = earlier.record.reason, True
            elif not _is_last_call(record.source, pending, toolbox, variables):
                self._rehearse(stored, action, toolbox, driver, earlier)
            _add_pending(stored, pending)
            if grants:
                _keep_denials(stored, grants, self._account.vault)
            stored.record.steps = len(stored.steps)
            with action.gate.ledger.lock:  # no call may use a step of the plan before meanwhile
                log.save_together([stored.record, *stored.steps])
                action.gate.load_grants()
        return as_plan(log.run, pending, stored)

    def _blank(
        self,
        action: ActionRecord,
        earlier: StoredPlan | None,
        grants: Grants | None,
        pending: Sequence[CallRecord],
    ) -> StoredPlan:
        log = self._account.log
        number = log.journal.total(PlanRecord, run=action.run) + 1
        record = PlanRecord(action.run, number, _new_id(), action.number)
        if earlier and grants and any(step.decision == "allow" for step in earlier.steps):
            is_unused = any(step.call is None for step in earlier.steps)
            if earlier.record.reason is None or is_unused:
                departed = next(call for call in pending if not grants.step_of(call))
                record.changed = grants.departure(departed)
        return StoredPlan(record, [])

    def _rehearse(
        self,
        plan: StoredPlan,
        action: ActionRun,
        toolbox: Toolbox,
        driver: Driver,
        earlier: StoredPlan | None,
    ) -> None:
        from enactor.session._rehearsal import Failed, Rehearsal

        self._rehearsal = rehearsal = Rehearsal(
            toolbox, self._account, action.record, driver.origin
        )
        if driver.stop:
            rehearsal.stop()
        try:
            is_cut = earlier and earlier.record.reason
            forecast = rehearsal.forecast(_FEW_STEPS) if is_cut else None
            if forecast is None or forecast.is_capped:
                forecast = rehearsal.forecast()
        except Failed as failure:
            plan.record.reason, plan.record.has_failed = str(failure), not rehearsal.is_stopped
        else:
            plan.record.reason = forecast.reason
            plan.steps.extend(forecast.steps)
            action.extend_tape(forecast.entropy)
        finally:
            self._rehearsal = None
        if rehearsal.reads and action.files:
            tainted = action.gate.ledger.tainted
            tainted |= rehearsal.tainted
            action.files.after_rehearsal()
            for call_id in rehearsal.tainted:
                del tainted[call_id]
        reads = [call.outline() for call in rehearsal.reads.values()]
        plan.record.reads = encode(reads) if reads else None


def _new_id() -> str:
    return f"plan_{os.urandom(6).hex()}"


def _add_pending(plan: StoredPlan, pending: Sequence[CallRecord]) -> None:
    """Those that no rehearsal came to."""
    known = {step.call for step in plan.steps}
    for call in pending:
        if call.id not in known:
            step = StepRecord(
                call.run, len(plan.steps), call.id, call.tool, call.line, call.arguments or b""
            )
            step.call = call.id
            plan.steps.append(step)


def _keep_denials(plan: StoredPlan, earlier: Grants, vault: Vault) -> None:
    """What a person has denied stays so for the whole action, whether or not this plan has it."""
    denied: dict[str, list[StepRecord]] = {}
    names: dict[str, str] = {}
    for old in earlier.steps:
        arguments = earlier.arguments_of(old)
        names[old.id] = name = old.id if _is_kept(old) else _name(old.tool, arguments, names)
        if old.decision == "deny":
            kept = replace(old, id=name, line=0, arguments=encode(arguments), holes=None)
            denied.setdefault(name, []).append(kept)
    for step in plan.steps if denied else ():
        names[step.id] = name = _name(step.tool, vault.open(decode(step.arguments)), names)
        unused = (old for old in denied.get(name, ()) if not (old.call or step.call))
        if like := next(unused, None):
            denied[name].remove(like)
            step.decision, step.decided_by, step.reason = "deny", like.decided_by, like.reason
    for old in itertools.chain(*denied.values()):
        plan.steps.append(replace(old, number=len(plan.steps)))


def _is_kept(step: StepRecord) -> bool:
    return step.id.startswith(_BY_CONTENT)


def _name(tool: str, arguments: object, names: Mapping[str, str]) -> str:
    """The same in any plan, since a step whose result it uses goes by such a name too."""
    text = re.sub(r"call_\w+", lambda found: names.get(found[0], found[0]), to_text(arguments))
    return _BY_CONTENT + hashlib.sha256(ascii((tool, text)).encode()).hexdigest()


def _is_last_call(
    source: str, pending: Sequence[CallRecord], toolbox: Toolbox, variables: Mapping[str, str]
) -> bool:
    """Whether the source alone shows that no call can follow the pending one."""
    if len(pending) > 1 or toolbox.skills or toolbox.access.egress:
        return False
    if (module := parse_quietly(source)) is None:
        return False
    tools, nodes = toolbox.docstrings, [*ast.walk(module)]
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    if names & _INDIRECT or may_hide_a_call(names, variables):
        return False
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    if not all(use in callees for use in _uses(module, tools)):
        return False
    if any(_uses(node, tools) for node in nodes if isinstance(node, _DEFERRING)):
        return False
    rest = [each for each in module.body if (each.end_lineno or 0) >= pending[0].line]
    loops = (node for each in rest for node in ast.walk(each) if isinstance(node, _REPEATING))
    is_repeated = any(_uses(loop, tools) for loop in loops)
    return not is_repeated and sum(len(_uses(each, tools)) for each in rest) == 1


def _uses(tree: ast.AST, tools: Collection[str]) -> list[ast.Name]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id in tools]
