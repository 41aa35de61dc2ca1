"""Asking the model behind the gateway, and sorting the calls in its reply."""

import time
from collections.abc import Callable
from typing import Literal

from enactor._errors import ModelError
from enactor.agent._prompts.actions import Style
from enactor.agent._turn import Code, read_turn
from enactor.gate._admission import Refusal, admit
from enactor.gate._admission import Request as CallRequest
from enactor.gate._call import as_call
from enactor.journal._records import CallRecord
from enactor.models import Reply, Request
from enactor.models._errors import ContextOverflow
from enactor.models._provider_model import ProviderModel
from enactor.models._steering import Steering
from enactor.serve._api.errors import ApiError
from enactor.serve._gateway.blocks import CODE_TOOL, DIRECT, CodeUse, ToolUse, new_id
from enactor.serve._gateway.catalogue import Catalogue
from enactor.serve._gateway.originals import Original
from enactor.serve._gateway.params import Params

# Any other is a 502: a provider's 401 or 404 is about the server's key or model, not the client's.
_STATUSES = {400: 400, 413: 413, 422: 400, 429: 429, 408: 504, 504: 504, 503: 529, 529: 529}


def steering(params: Params, catalogue: Catalogue, *, may_force: bool) -> Steering:
    choice: Literal["none", "required"] | list[str] | None = None
    if params.choice.type == "none" and catalogue.offer.tools:
        choice = "none"
    elif params.choice.type == "any" and may_force:
        choice = "required"
    elif params.choice.type == "tool" and may_force:
        choice = [catalogue.forced_name(params.choice)]
    sampling = params.temperature, params.top_p, params.top_k
    return Steering(params.max_tokens, *sampling, params.stop_sequences, choice)


async def ask(
    model: ProviderModel, request: Request, on_text: Callable[[str], None] | None, how: Steering
) -> Reply:
    try:
        return await model.steered(request, on_text, how)
    except ContextOverflow as error:
        raise ApiError(400, f"prompt is too long: {error}") from None
    except ModelError as error:
        status = _STATUSES.get(error._status or 0, 502)
        raise ApiError(status, f"The model behind this server failed: {error}") from None


def sort_calls(
    reply: Reply, params: Params, catalogue: Catalogue, *, text_actions: bool
) -> tuple[list[CodeUse | ToolUse], Original]:
    """The blocks for the calls that may go ahead. Only the model hears of the others."""
    style: Style = "direct" if not catalogue.runs_code else "text" if text_actions else "hybrid"
    blocks: list[CodeUse | ToolUse] = []
    original = Original(reply, {}, {})
    may_act = params.choice.type != "none" and reply.finish != "refusal"
    for action in read_turn(reply, style, catalogue.setup.tools).actions if may_act else ():
        if isinstance(action, Code):
            blocks.append(CodeUse(new_id("srvtoolu"), CODE_TOOL, {"code": action.source}, DIRECT))
            original.block_ids[blocks[-1].id] = action.call.id if action.call else ""
            continue
        for call, request in zip(action.calls, action.requests, strict=True):
            try:
                if blocks and params.choice.disable_parallel_tool_use:
                    raise Refusal("denied", "Not run: make one call at a time.")
                blocks.append(_direct(request, catalogue))
                original.block_ids[blocks[-1].id] = call.id
            except Refusal as refusal:
                original.refusals[call.id] = str(refusal)
    return blocks, original


def _direct(request: CallRequest, catalogue: Catalogue) -> ToolUse:
    """The gate's checks. The rest is the client's, so the call needs no container or journal."""
    authority = catalogue.setup.authority
    record = CallRecord("", 0, 0, new_id("toolu"), request.name, "direct", 0, b"", time.time())
    entry, validated = admit(authority.tools, None, request, record)
    if not entry.tool._is_delegated:
        raise Refusal("invalid", f"{entry.name} is not a typed tool.")
    verdict = authority.rulebook.judge(entry, lambda: as_call(record))
    if verdict.decision == "deny":
        raise Refusal("denied", f"{entry.name} was denied by {verdict.by}.")
    return ToolUse(record.id, entry.name, validated.arguments, DIRECT)
