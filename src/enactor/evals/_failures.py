"""The one class of a run that did not pass. docs/reference/evals.md states the rule."""

import ast
import collections
import errno
import functools
import itertools
import math
import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches
from functools import cached_property

from enactor._text import one_line
from enactor.agent import (
    CALL_TOOL,
    RUN_PYTHON,
    RUN_SHELL,
    Routes,
    Run,
    Trace,
    TracedAction,
    TracedCall,
    has_unrun_calls,
    load_trace,
    read_message,
    visible_text,
)
from enactor.evals._results import Failure
from enactor.evals._task import Task
from enactor.journal import Journal, MessageRecord
from enactor.models import Message, Reply
from enactor.session import RunSpec, parse_quietly

# Frames are indented, so the first line that is not was written by Python, and names the
# exception that began the chain. All that follows may be a message, which anyone can write.
_EXCEPTION = re.compile(r"^(?P<type>[\w.<>]+)(?:: (?P<message>.*))?$", re.MULTILINE)
_FIRST_IN_GROUP = re.compile(r"^ +\+-\+-+ 1 -+\n", re.MULTILINE)
_GROUP_MARGIN = re.compile(r"^ +\| ", re.MULTILINE)
_UNDEFINED = re.compile(r"name '(\w+)'")
_REFUSALS = (errno.EAFNOSUPPORT, errno.ENETUNREACH, errno.EROFS, errno.EFBIG, errno.ENOSPC)
_REFUSED = tuple(f"[Errno {number}]" for number in _REFUSALS)
_HIDDEN_FILE = "[Errno 2] No such file or directory: '/"  # the host's files seem not to exist
_IMPORTABLE = sys.stdlib_module_names.union(
    *map(dir, (collections, functools, itertools, math, statistics)), ("date", "timedelta")
)
_KILLS: dict[str, tuple[Failure, str]] = {
    "timeout": ("infinite_loop", "the code did not end within its time limit."),
    "memory": ("sandbox_denial", "the code went over the sandbox's memory limit."),
    "crashed": ("malformed_code", "the code crashed its interpreter."),
}


def code_failure(action: TracedAction) -> tuple[Failure, str] | None:
    """None if the code did not fail, or if a failed call is the whole story."""
    if action.status != "error":
        return _KILLS.get(action.status)
    kind, message = _first_exception(action.error or "")
    if kind == "ToolError" and any(call.status != "ok" for call in action.calls):
        return None
    what = f"the code failed with {kind}{message and ': '}{message}"
    return _failure(kind, message, action.code or ""), what


def _first_exception(traceback: str) -> tuple[str, str]:
    if traceback.startswith("  + Exception Group"):
        traceback = _GROUP_MARGIN.sub("", _FIRST_IN_GROUP.split(traceback, maxsplit=1)[-1])
    found = _EXCEPTION.search(traceback)
    return (found["type"], found["message"] or "") if found else ("an error", "")


def _failure(kind: str, message: str, code: str) -> Failure:
    match kind:
        case "NameError" | "UnboundLocalError":
            name = _UNDEFINED.match(message)
            return "wrong_tool" if name and _is_used_as_tool(name[1], code) else "unknown_variable"
        case "ToolError":  # the call was refused before it reached the gate
            return "bad_arguments"
        case "RecursionError":
            return "infinite_loop"
        case "PermissionError" | "socket.gaierror":
            return "sandbox_denial"
        case "OSError" | "FileNotFoundError" if message.startswith((*_REFUSED, _HIDDEN_FILE)):
            return "sandbox_denial"
    return "malformed_code"


def _is_used_as_tool(name: str, code: str) -> bool:
    """It is called, and is no class, forgotten import or function of the program's own."""
    if name[0].isupper() or name in _IMPORTABLE:
        return False
    nodes = list(ast.walk(tree)) if (tree := parse_quietly(code)) else []
    functions = (n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
    callees = (node.func for node in nodes if isinstance(node, ast.Call))
    return name not in functions and any(isinstance(f, ast.Name) and f.id == name for f in callees)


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


# How the loop's own endings begin. Nothing that a model or a tool wrote can stand there.
_SPENT = ("No answer within the ", "The cost budget ")
_GAVE_UP = re.compile(r"(?:Replies used up max_tokens: [^.]*\. )?\d+ turns in a row failed")
_MAX_REASON = 300


def classify(
    task: Task, run: Run, journal: Journal, *, is_unclear: bool = False
) -> tuple[Failure, str]:
    """The class, and a sentence that says why. An unclear answer is not known to be wrong."""
    failure, reason = _root_cause(run, _evidence(task, run, journal))
    if is_unclear and failure == "silent_wrong_answer":
        return "unclear_answer", "The reply gives no one value to score, so it may be right."
    return failure, one_line(reason, _MAX_REASON)


def _root_cause(run: Run, evidence: Evidence) -> tuple[Failure, str]:
    error = evidence.trace.error or run.error or ""
    is_spent = error.startswith(_SPENT)
    # What stops a run from outside comes first: the model had no chance to repair anything.
    if run.status == "failed" and not (is_spent or _GAVE_UP.match(error)):
        last = evidence.last_message
        was_acting = isinstance(last, Reply) and last.finish != "refusal"
        return "sandbox_denial" if was_acting else "provider_error", error
    if run.status == "paused":
        tools = ", ".join(dict.fromkeys(call.tool for call in run.pending))
        return "sandbox_denial", f"The run waits for an approval of {tools}, which nobody gave."

    faults = list(faults_in(evidence))
    for fault in faults:
        if not fault.is_repaired:
            return fault.failure, f"In step {fault.step}, {fault.what}"
    answered_in_prose = run.status == "done" and not run.steps[-1].results
    if answered_in_prose and has_unrun_calls(run.steps[-1].text, evidence.tools):
        return "malformed_code", "Its answer holds code that calls tools, in place of a result."
    if strays := evidence.strays:
        used, needed = ", ".join(strays), ", ".join(evidence.never_called)
        return "wrong_tool", f"It called {used}, and never {needed}, which the task needs."

    if is_spent or run.status == "cancelled":
        return "step_limit", error or "The run was cancelled before it answered."
    if error:
        return "silent_wrong_answer", error
    history = "every fault had been repaired" if faults else "nothing had failed"
    return "silent_wrong_answer", f"The outcome is wrong, though {history}."


def _evidence(task: Task, run: Run, journal: Journal) -> Evidence:
    record = journal.run(run.id)
    stored = journal.find(MessageRecord, run=run.id, kind=("user", "reply", "result"))
    messages = [read_message(each)[0] for each in stored]
    return Evidence(
        trace=load_trace(journal, run.id),
        replies=[message for message in messages if isinstance(message, Reply)],
        last_message=messages[-1] if messages else None,
        routes=Routes.of(journal, record),
        tools=RunSpec.of(record).tools,
        needed=task.tools,
    )
