"""Putting calls to the client's user by elicitation, in either era of the protocol."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext

from enactor.gate import Call
from enactor.session import Result
from enactor.tools import to_text

Context = ServerRequestContext[Any]

_NO_FIELDS = {"type": "object", "properties": {}}


def can_be_asked(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    offered = capabilities.elicitation if capabilities else None
    # One that names no mode means forms.
    return offered is not None and (offered.form is not None or offered.url is None)


async def ask_now(context: Context, pause: Result) -> dict[str, bool]:
    """Where the server may send requests of its own."""
    ask = context.session.elicit_form
    return {
        call.id: _approves(await ask(_question(call), _NO_FIELDS, context.request_id))
        for call in pause.pending
    }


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
            call.id: types.ElicitRequest(
                params=types.ElicitRequestFormParams(
                    message=_question(call), requested_schema=_NO_FIELDS
                )
            )
            for call in self.pause.pending
        }
        return types.InputRequiredResult(input_requests=requests, request_state=self.token)

    def is_answered_by(self, request: types.CallToolRequestParams) -> bool:
        token = (request.request_state or "").encode(errors="replace")
        is_ours = secrets.compare_digest(token, self.token.encode())
        return is_ours and (request.arguments or {}) == self.arguments

    def approvals(self, request: types.CallToolRequestParams) -> dict[str, bool]:
        responses = request.input_responses or {}
        return {c.id: _approves(responses[c.id]) for c in self.pause.pending if c.id in responses}


def _approves(response: object) -> bool:
    return isinstance(response, types.ElicitResult) and response.action == "accept"


def _question(call: Call) -> str:
    """Nothing is left out, and as JSON no value can pass for another argument or for our words."""
    arguments = [to_text({name: value})[1:-1] for name, value in call.arguments.items()]
    lines = [f"Allow this call of {call.tool}?", *(arguments or ["It has no arguments."])]
    return "\n".join("".join(map(_visible, line)) for line in lines)


def _visible(character: str) -> str:
    return character if character.isprintable() else character.encode("unicode_escape").decode()
