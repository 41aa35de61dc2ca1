"""Putting calls to the client's user by elicitation, in either era of the protocol."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext

from enactor.gate import Call, Plan, calls_in_rows, plan_lines
from enactor.session import Result
from enactor.tools import to_text

Context = ServerRequestContext[Any]

_NO_FIELDS = {"type": "object", "properties": {}}
_ROWS = {"type": "string", "title": "Except", "description": "Rows to deny, such as 3, 5-7."}
_EXCEPTIONS = {"type": "object", "properties": {"except": _ROWS}}
_FEW_CALLS = 3  # so many concurrent calls are easier to answer one by one
_MOST_ROWS = 1000  # a longer plan is no question for a dialog
_UNKNOWN = "! It started before, and may or may not have taken effect. Accepting runs it again."


def can_be_asked(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    offered = capabilities.elicitation if capabilities else None
    # One that names no mode means forms.
    return offered is not None and (offered.form is not None or offered.url is None)


async def ask_now(context: Context, pause: Result) -> dict[str, bool]:
    """Where the server may send requests of its own."""
    ask = context.session.elicit_form
    responses = {
        name: await ask(*question, context.request_id)
        for name, question in _questions(pause).items()
    }
    return _answers(pause, responses)


@dataclass(frozen=True)
class Round:
    """Questions sent as a result, which the client answers by repeating its request.

    All that they are about stays here. The client gets a random token, good for one answer.
    """

    pause: Result
    arguments: Mapping[str, Any]  # of the request that is to be repeated
    number: int
    token: str = field(default_factory=secrets.token_urlsafe)

    def as_result(self) -> types.InputRequiredResult:
        requests: types.InputRequests = {
            name: types.ElicitRequest(
                params=types.ElicitRequestFormParams(message=question, requested_schema=form)
            )
            for name, (question, form) in _questions(self.pause).items()
        }
        return types.InputRequiredResult(input_requests=requests, request_state=self.token)

    def is_answered_by(self, request: types.CallToolRequestParams) -> bool:
        token = (request.request_state or "").encode(errors="replace")
        is_ours = secrets.compare_digest(token, self.token.encode())
        return is_ours and (request.arguments or {}) == self.arguments

    def approvals(self, request: types.CallToolRequestParams) -> dict[str, bool]:
        return _answers(self.pause, request.input_responses or {})


def _offered_plan(pause: Result) -> Plan | None:
    """A call of unknown outcome is a question of its own."""
    plan = pause.plan
    if plan is None or any(call.status == "unknown" for call in plan.calls):
        return None
    is_few = len(plan.calls) == len(pause.pending) <= _FEW_CALLS
    return None if is_few or len(plan.calls) > _MOST_ROWS else plan


def _questions(pause: Result) -> dict[str, tuple[str, dict[str, Any]]]:
    """Each with its form, by the id of the plan or the call that it is about."""
    if plan := _offered_plan(pause):
        lines = [f"Allow these {len(plan.calls):,} calls?", *plan_lines(plan)]
        return {plan.id: (_shown(lines), _EXCEPTIONS)}
    return {call.id: (_question(call), _NO_FIELDS) for call in pause.pending}


def _answers(pause: Result, responses: Mapping[str, Any]) -> dict[str, bool]:
    answers = {name: _approves(responses[name]) for name in _questions(pause) if name in responses}
    if (plan := _offered_plan(pause)) and answers.get(plan.id):
        rows = (responses[plan.id].content or {}).get("except")
        if (denied := calls_in_rows(plan, "" if rows is None else str(rows))) is None:
            return {}  # what was meant is unclear, so it is asked again
        answers |= dict.fromkeys(denied, False)
    return answers


def _approves(response: object) -> bool:
    return isinstance(response, types.ElicitResult) and response.action == "accept"


def _question(call: Call) -> str:
    """Nothing is left out, and as JSON no value can pass for another argument or for our words."""
    arguments = [to_text({name: value})[1:-1] for name, value in call.arguments.items()]
    lines = [f"Allow this call of {call.tool}?", *(arguments or ["It has no arguments."])]
    if call.status == "unknown":
        lines.append(_UNKNOWN)
    return _shown([*lines, f"! {call.reason}"] if call.reason else lines)


def _shown(lines: list[str]) -> str:
    return "\n".join("".join(map(_visible, line)) for line in lines)


def _visible(character: str) -> str:
    return character if character.isprintable() else character.encode("unicode_escape").decode()
