"""Asking the model behind the gateway, and sorting the calls in its reply."""

import re
from collections.abc import Callable, Sequence
from typing import Literal

from enactor._errors import ModelError, http_status
from enactor.agent import RUN_PYTHON, Code, is_written_call, read_turn
from enactor.gate import Refusal, readable_arguments
from enactor.gate import Request as CallRequest
from enactor.journal import CallRecord
from enactor.models import ContextOverflow, ProviderModel, Reply, Request, RequestSettings
from enactor.serve._gateway.blocks import CODE_TOOL, DIRECT, CodeUse, ToolUse, new_id
from enactor.serve._gateway.catalogue import Catalogue
from enactor.serve._gateway.params import Params
from enactor.serve._gateway.state import Original
from enactor.serve._http.errors import ApiError
from enactor.session import Style

# Any other is a 502: a provider's 401 or 404 is about the server's key or model, not the client's.
_STATUSES = {400: 400, 413: 413, 422: 400, 429: 429, 408: 504, 504: 504, 503: 529, 529: 529}
_ABOUT_THE_CHOICE = re.compile(r"tool[_ ]?choice", re.IGNORECASE)


def steering(params: Params, catalogue: Catalogue, *, may_force: bool) -> RequestSettings:
    choice: Literal["none", "required"] | list[str] | None = None
    if params.choice.type == "none" and catalogue.offer.tools:
        choice = "none"
    elif params.choice.type == "any" and may_force:
        choice = "required"
    elif params.choice.type == "tool" and may_force:
        choice = [catalogue.forced_name(params.choice)]
    sampling = params.temperature, params.top_p, params.top_k
    return RequestSettings(params.max_tokens, *sampling, choice, tuple(params.stops))


def demand(how: RequestSettings) -> str | None:
    """What to tell a model that has not made the call that it must."""
    if isinstance(how.tool_choice, list):
        return f"You must call {how.tool_choice[0]} now, and no other tool."
    return "You must call one of your tools now." if how.tool_choice == "required" else None


async def ask(
    model: ProviderModel,
    request: Request,
    on_text: Callable[[str], None] | None,
    how: RequestSettings,
) -> Reply:
    try:
        return await model.respond_with(request, on_text, how)
    except ContextOverflow as error:
        raise ApiError(400, f"prompt is too long: {error}") from None
    except ModelError as error:
        if how.tool_choice and _ABOUT_THE_CHOICE.search(str(error)):  # under any status, or none
            raise ApiError(400, f"tool_choice: the model cannot honour it. {error}") from None
        status = _STATUSES.get(http_status(error) or 0, 502)
        raise ApiError(status, f"The model behind this server failed: {error}") from None


def has_written_call(reply: Reply, params: Params, catalogue: Catalogue) -> bool:
    """With no tool on offer, such text is only text."""

    def is_tool(name: str) -> bool:
        is_code = catalogue.runs_code and name in (RUN_PYTHON.name, CODE_TOOL)
        return is_code or catalogue.toolbox.tools.find(name) is not None

    may_act = params.choice.type != "none" and bool(catalogue.runs_code or catalogue.offer.tools)
    return may_act and reply.finish == "stop" and is_written_call(reply.text.strip(), is_tool, ())


def sort_calls(
    reply: Reply,
    params: Params,
    catalogue: Catalogue,
    how: RequestSettings,
    gate: Callable[[Sequence[CallRequest]], list[CallRecord]],
    *,
    text_actions: bool,
) -> tuple[list[CodeUse | ToolUse], Original]:
    """The blocks for the calls that may go ahead. Only the model hears of the others."""
    style: Style = "direct" if not catalogue.runs_code else "text" if text_actions else "hybrid"
    blocks: list[CodeUse | ToolUse] = []
    original = Original(reply, {}, {})
    may_act = params.choice.type != "none" and reply.finish != "refusal"

    def is_passed_over(name: str) -> bool:
        return isinstance(how.tool_choice, list) and name not in how.tool_choice

    for action in read_turn(reply, style, catalogue.toolbox.tools).actions if may_act else ():
        if isinstance(action, Code) and action.call and is_passed_over(RUN_PYTHON.name):
            original.refusals[action.call.id] = demand(how) or ""
            continue
        if isinstance(action, Code):
            blocks.append(CodeUse(new_id("srvtoolu"), CODE_TOOL, {"code": action.source}, DIRECT))
            original.block_ids[blocks[-1].id] = action.call.id if action.call else ""
            continue
        for place, request in enumerate(action.requests):
            entry = catalogue.toolbox.tools.find(request.name)
            if entry and is_passed_over(entry.api_name):
                request.refusal = Refusal("invalid", demand(how) or "")
            elif (blocks or place) and params.choice.disable_parallel_tool_use:
                request.refusal = Refusal("denied", "Not run: make one call at a time.")
            elif entry and not entry.is_delegated:
                request.refusal = Refusal("invalid", f"{entry.name} is not a typed tool.")
        for call, record in zip(action.calls, gate(action.requests), strict=True):
            if record.status == "ok" and record.arguments:
                arguments = readable_arguments(record.arguments)
                blocks.append(ToolUse(new_id("toolu"), record.tool, arguments, DIRECT))
                original.block_ids[blocks[-1].id] = call.id
            else:
                original.refusals[call.id] = record.error or ""
    return blocks, original


# Stop sequences are matched here, as most providers do not say if one was.


def first_stop(text: str, sequences: Sequence[str]) -> tuple[str, str | None]:
    """The text before the sequence that is complete first, and that sequence."""
    found = [(at + len(each), at, each) for each in sequences if (at := text.find(each)) >= 0]
    if not found:
        return text, None
    _, at, sequence = min(found)
    return text[:at], sequence


class UntilStop:
    """Passes streamed text on, but for an end that may turn out to begin a stop sequence."""

    def __init__(self, sequences: Sequence[str], on_text: Callable[[str], None]) -> None:
        self._sequences, self._on_text = sequences, on_text
        self._margin = max(map(len, sequences), default=1) - 1
        self._held = ""
        self._has_stopped = False

    def add(self, text: str) -> None:
        if not self._has_stopped:
            text, sequence = first_stop(self._held + text, self._sequences)
            self._has_stopped = sequence is not None
            safe = len(text) if self._has_stopped else max(0, len(text) - self._margin)
            self._held = text[safe:]
            if safe:
                self._on_text(text[:safe])

    def finish(self) -> None:
        if self._held:
            self._on_text(self._held)
