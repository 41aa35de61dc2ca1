"""What went wrong in each step of a run, and whether the model put it right."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches
from functools import cached_property

from enactor.agent import (
    CALL_TOOL,
    RUN_PYTHON,
    RUN_SHELL,
    Routes,
    Trace,
    TracedAction,
    TracedCall,
    visible_text,
)
from enactor.evals._failures.faults_in_code import code_failure
from enactor.evals._results import Failure
from enactor.models import Message, Reply

_CODE_RUNNERS = (RUN_PYTHON.name, RUN_SHELL.name)
_FAILED_CALL = ("error", "invalid", "denied", "unknown")
_TOKEN = re.compile(r"\w+|\S")
_COMPARED_TOKENS = 500
_ALIKE = 0.7  # the share of its tokens that a corrected program has in common with the broken one


@dataclass(frozen=True)
class Fault:
    step: int
    failure: Failure
    what: str
    is_repaired: bool


@dataclass(frozen=True)
class Evidence:
    trace: Trace
    replies: list[Reply]  # one for each step
    last_message: Message | None
    routes: Routes
    tools: Sequence[str]  # all that the agent had
    needed: Sequence[str]  # by the task

    def actions_after(self, step: int) -> list[TracedAction]:
        return [action for later in self.trace.steps[step:] for action in later.results]

    @cached_property
    def called(self) -> list[str]:
        calls = (call for action in self.actions_after(0) for call in action.calls)
        return list(dict.fromkeys(call.tool for call in calls))

    @cached_property
    def never_called(self) -> list[str]:
        return [tool for tool in self.needed if tool not in self.called]

    @cached_property
    def strays(self) -> list[str]:
        """The tools that were called in place of a needed one."""
        others = [tool for tool in self.called if tool in self.tools and tool not in self.needed]
        return others if self.never_called else []


def faults_in(evidence: Evidence) -> Iterator[Fault]:
    """In the order in which they happened."""
    for step, reply in zip(evidence.trace.steps, evidence.replies, strict=True):
        if not step.results and (fault := _reply_fault(step.number, reply, evidence)):
            yield fault
        for action in step.results:
            yield from _call_faults(step.number, action, evidence)
            if action.code is not None and (found := code_failure(action)):
                yield Fault(step.number, *found, _was_rewritten(step.number, action, evidence))


def _reply_fault(step: int, reply: Reply, evidence: Evidence) -> Fault | None:
    """Of a reply that led to no action."""
    if step == len(evidence.replies) and evidence.trace.status == "done":
        return None
    acted_later = any(action.status == "ok" for action in evidence.actions_after(step))
    names = {call.name for call in reply.calls}
    had_code = evidence.routes.at(step).mode != "direct"
    is_code = not names.isdisjoint(_CODE_RUNNERS) if names else had_code
    failure: Failure = "malformed_code" if is_code else "bad_arguments"
    if reply.finish == "malformed":
        return Fault(step, failure, "the provider could not parse the model's call.", acted_later)
    if not (reply.calls or visible_text(reply.text)):
        return Fault(step, "provider_error", "the reply was empty.", acted_later)
    if reply.finish == "length" and not (reply.calls or "```" in reply.text):
        return Fault(step, "step_limit", "the token limit cut the answer off.", acted_later)
    if reply.finish == "length":
        return Fault(step, failure, "the token limit cut the action off.", acted_later)
    return None


def _call_faults(step: int, action: TracedAction, evidence: Evidence) -> Iterator[Fault]:
    failed = {(c.tool, c.line, c.status): c for c in action.calls[::-1] if c.status in _FAILED_CALL}
    if not failed:
        return
    later_calls = (call for later in evidence.actions_after(step) for call in later.calls)
    worked_later = {call.tool for call in later_calls if call.status == "ok"}
    for call in reversed(failed.values()):
        failure = _call_failure(step, call, evidence)
        # A later line of the same program may be its fallback. The next turn of a loop is not.
        worked = worked_later | {
            other.tool
            for other in action.calls
            if other.status == "ok" and (other.line or 0) > (call.line or 0)
        }
        if call.tool in _CODE_RUNNERS and failure == "bad_arguments":
            is_repaired = any(a.code and a.status == "ok" for a in evidence.actions_after(step))
        elif failure == "wrong_tool":
            is_repaired = _found_the_tool(call.tool, worked, evidence)
        else:
            is_repaired = failure == "bad_arguments" and call.tool in worked
        yield Fault(step, failure, f"a call of {call.tool} failed: {call.error}", is_repaired)


def _call_failure(step: int, call: TracedCall, evidence: Evidence) -> Failure:
    if call.status == "denied":
        by_refuser: dict[str | None, Failure] = {
            "allowed_callers": "wrong_tool",
            "limits": "infinite_loop",  # thousands of calls in one action
        }
        return by_refuser.get(call.decided_by, "sandbox_denial")
    is_absent = call.status == "invalid" and _is_absent(step, call, evidence)
    return "wrong_tool" if is_absent or call.tool in evidence.strays else "bad_arguments"


def _is_absent(step: int, call: TracedCall, evidence: Evidence) -> bool:
    """No such tool was on offer by the route that the model took."""
    if (call.error or "").startswith("There is no tool named"):  # the gate's words: no tool ran
        return True
    if call.caller == "code":
        return False
    route = evidence.routes.at(step)
    if call.tool in _CODE_RUNNERS:
        return route.refuses_code
    only_code = route.mode in ("code", "text") and not evidence.routes.is_routed
    offered = (*evidence.tools, CALL_TOOL.name, "search_tools")
    return only_code or call.tool not in offered


def _found_the_tool(tried: str, worked: set[str], evidence: Evidence) -> bool:
    has_all_needed = bool(evidence.needed) and worked.issuperset(evidence.needed)
    return has_all_needed or bool(get_close_matches(tried[:100], worked, cutoff=_ALIKE))


def _was_rewritten(step: int, broken: TracedAction, evidence: Evidence) -> bool:
    """Later, much the same program ran to its end, or all the tools that it named were used."""
    tokens = _TOKEN.findall(broken.code or "")
    later = [action for action in evidence.actions_after(step) if action.status == "ok"]
    worked = {call.tool for action in later for call in action.calls if call.status == "ok"}
    wanted = set(evidence.tools).intersection(tokens) or set(evidence.needed)
    if wanted and wanted <= worked:
        return True
    programs = (_TOKEN.findall(action.code)[:_COMPARED_TOKENS] for action in later if action.code)
    return any(
        SequenceMatcher(None, tokens[:_COMPARED_TOKENS], program, autojunk=False).ratio() >= _ALIKE
        for program in programs
    )
