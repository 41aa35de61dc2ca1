"""Runs and traces as the page gets them: calls in groups, whose members come a page at a time."""

from typing import Any

from enactor.agent import Trace, TracedAction, TracedCall, TracedStep, group_calls
from enactor.gate import public_runs
from enactor.journal import Journal, RunFilter, RunSummary
from enactor.models import Usage
from enactor.serve._viewer.values import highlight, shorten, show_value
from enactor.session import Artifact, hidden_last

_MAX_RUNS = 200
_MAX_ARTIFACTS = 100  # of one action
_PAGE = 25


def run_list(journal: Journal) -> list[dict[str, Any]]:
    return [_listed(run) for run in public_runs(journal, RunFilter(), _MAX_RUNS)]


def overview(trace: Trace) -> dict[str, Any]:
    return {
        "id": trace.id,
        "status": trace.status,
        "task": shorten(trace.task),
        "after": trace.after,
        "model": trace.model,
        "started": trace.started,
        "seconds": trace.seconds,
        "calls": trace.call_count,
        "tokens": _tokens(trace.usage),
        "answer": show_value(trace.answer),
        "error": shorten(trace.error),
        "warnings": trace.warnings,
        "steps": [_step(step) for step in trace.steps],
    }


def calls_page(trace: Trace, group_id: str, start: int) -> dict[str, Any]:
    """A group goes by the id of its first call. In a live run it may have gone meanwhile."""
    actions = (action for step in trace.steps for action in step.results)
    groups = (group for action in actions for group in group_calls(action.calls))
    calls = next((group for group in groups if group[0].id == group_id), [])
    page = [_call(call) for call in calls[start : start + _PAGE]]
    return {"calls": page, "total": len(calls), "pageSize": _PAGE}


def _listed(run: RunSummary) -> dict[str, Any]:
    return {
        "id": run.id,
        "status": run.status,
        "task": run.task and shorten(run.task, 300),
        "started": run.started,
        "calls": run.calls,
    }


def _tokens(usage: Usage | None) -> int:
    return usage.input_tokens + usage.output_tokens if usage else 0


def _step(step: TracedStep) -> dict[str, Any]:
    return {
        "number": step.number,
        "text": shorten(step.text),
        "mode": step.mode,
        "reason": shorten(step.reason),
        "seconds": step.seconds,
        "tokens": _tokens(step.usage),
        "actions": [_action(action) for action in step.results],
    }


def _action(action: TracedAction) -> dict[str, Any]:
    return {
        "number": action.number,
        "status": action.status,
        "code": highlight(action.code) if action.code else None,
        "groups": [_group(calls) for calls in group_calls(action.calls)],
        "stdout": shorten(action.stdout),
        "stderr": shorten(action.stderr),
        "value": show_value(action.value),
        "error": shorten(action.error),
        "note": action.note,
        "artifacts": [_artifact(each) for each in hidden_last(action.artifacts)[:_MAX_ARTIFACTS]],
        "artifactCount": len(action.artifacts),
    }


def _artifact(artifact: Artifact) -> dict[str, Any]:
    return {
        "path": artifact.path,
        "mediaType": artifact.media_type,
        "size": artifact.size,
        "sha256": artifact.sha256,
    }


def _group(calls: list[TracedCall]) -> dict[str, Any]:
    first = calls[0]
    return {
        "id": first.id,
        "tool": first.tool,
        "line": first.line,
        "status": first.status,
        "decision": first.decision,
        "decidedBy": first.decided_by,
        "count": len(calls),
        "seconds": sum(call.seconds for call in calls),
    }


def _call(call: TracedCall) -> dict[str, Any]:
    return {
        "id": call.id,
        "arguments": show_value(call.arguments),
        "result": show_value(call.result),
        "error": shorten(call.error),
        "reason": call.reason,
        "seconds": call.seconds,
    }
