"""From our messages to a history that providers accept.

How a message is sent depends only on the messages before it, so that caches keep their prefix.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic_ai.messages import (
    BinaryImage,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from enactor._errors import UsageError
from enactor.models._adapter.failures import takes_no_images
from enactor.models._adapter.replies import encodable, load_raw, sendable
from enactor.models._endpoint import Api
from enactor.models._markup import find_actions
from enactor.models._types import (
    CallIds,
    Image,
    Message,
    PlacedImage,
    Reply,
    ToolResult,
    UserMessage,
    sources_text,
)

# Providers refuse blank text, and leaving a turn out would break the alternation of roles.
_NO_TEXT = "(empty)"
_NO_OUTPUT = "(no output)"
_BETWEEN = "OK"  # as the library has the model say for Mistral
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")

# How many, and how many bytes before base64. The limits on a whole request are 32, 20 and 50 MB.
_IMAGE_LIMITS = {"anthropic": (100, 21 * 10**6), "gemini": (3000, 13 * 10**6)}
_OPENAI_IMAGE_LIMITS = (500, 33 * 10**6)


def to_messages(
    history: Sequence[Message],
    api: Api,
    dialect: str | None = None,
    *,
    alternate: bool = False,
    short_ids: bool = False,
) -> list[ModelMessage]:
    """With `alternate`, no user turn follows a tool result or another user turn."""
    messages: list[ModelMessage] = []
    ids = CallIds(are_short=short_ids)
    unanswered: list[tuple[str, ToolCallPart]] = []  # Each call's own id, and the call as sent.
    for message in within_limits(_without_trailing_silence(history), api):
        match message:
            case Reply():
                response = _response(message, api, dialect or api, ids)
                own_ids = (call.id for call in message.calls)
                unanswered = list(zip(own_ids, response.tool_calls, strict=True))
                messages.append(response)
            case ToolResult():
                for part in _result(message, _take(unanswered, message.call_id), api):
                    _add_to_user_turn(messages, part)
            case UserMessage():
                text, images = _text_or(message.text, _NO_TEXT), _files(message.images)
                content = _in_order(message) or ([*images, text] if images else text)
                _add_to_user_turn(messages, UserPromptPart(content))
    if api == "other" or alternate:
        messages = [_as_one_prompt(m) if isinstance(m, ModelRequest) else m for m in messages]
    return _alternating(messages) if alternate else messages


def _as_one_prompt(turn: ModelRequest) -> ModelRequest:
    prompts = [part.content for part in turn.parts if isinstance(part, UserPromptPart)]
    if len(prompts) < 2:
        return turn
    pieces = [piece for each in prompts for piece in ([each] if isinstance(each, str) else each)]
    texts = [piece for piece in pieces if isinstance(piece, str)]
    prompt = UserPromptPart("\n\n".join(texts) if len(texts) == len(pieces) else pieces)
    return ModelRequest([*turn.parts[: -len(prompts)], prompt])


def _alternating(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    turns: list[ModelMessage] = []
    for message in messages:
        if isinstance(message, ModelResponse):
            if not turns or isinstance(turns[-1], ModelResponse):
                turns.append(ModelRequest([UserPromptPart(_NO_TEXT)]))
        elif len(message.parts) > 1 and isinstance(message.parts[-1], UserPromptPart):
            turns += [ModelRequest(message.parts[:-1]), ModelResponse([TextPart(_BETWEEN)])]
            message = ModelRequest(message.parts[-1:])
        turns.append(message)
    return turns


def _without_trailing_silence(history: Sequence[Message]) -> list[Message]:
    """Asking again after an empty reply must not read as a turn for the model to continue."""
    kept = list(history)
    while kept and isinstance(last := kept[-1], Reply) and not (last.text.strip() or last.calls):
        kept.pop()
    return kept


def _response(reply: Reply, api: Api, dialect: str, ids: CallIds) -> ModelResponse:
    response = load_raw(reply.raw, dialect)
    if response is None or not _has_same_calls(response, reply):
        response = _rebuilt(reply)

    parts = [
        _portable(part, ids) if isinstance(part, ToolCallPart) else part
        for part in response.parts
        if not _is_blank(part)
    ]
    # In Chat Completions it has no place among the parts, and may arrive after its call.
    while api != "compatible" and parts and isinstance(parts[-1], ThinkingPart):
        parts.pop()  # Reasoning that led to nothing is refused.
    if not reply.calls and not reply.text.strip():
        response, parts = replace(response, provider_details=None), []
    return replace(response, parts=parts or [TextPart(_text_or(reply.text, _NO_TEXT))])


def _has_same_calls(response: ModelResponse, reply: Reply) -> bool:
    return [part.tool_call_id for part in response.tool_calls] == [call.id for call in reply.calls]


def _rebuilt(reply: Reply) -> ModelResponse:
    calls = (ToolCallPart(call.name, sendable(call.arguments), call.id) for call in reply.calls)
    return ModelResponse([TextPart(encodable(reply.text)), *calls])


def _is_blank(part: ModelResponsePart) -> bool:
    if not isinstance(part, TextPart) or part.content.strip():
        return False
    return "thought_signature" not in (part.provider_details or {})  # Gemini signs empty text.


def _portable(part: ToolCallPart, ids: CallIds) -> ToolCallPart:
    # A model can invent a name that its own provider refuses to be sent.
    name = _NOT_IN_A_NAME.sub("_", part.tool_name)[:64] or "_"
    return replace(part, tool_name=name, tool_call_id=ids.claim(part.tool_call_id))


def _take(unanswered: list[tuple[str, ToolCallPart]], call_id: str) -> ToolCallPart:
    for index, (own_id, call) in enumerate(unanswered):
        if own_id == call_id:
            del unanswered[index]
            return call
    raise UsageError(
        f"The result for {call_id!r} answers no open call: keep a reply and its results together."
    )


def _result(result: ToolResult, call: ToolCallPart, api: Api) -> list[ModelRequestPart]:
    text, images = _text_or(result.text, _NO_OUTPUT), _files(result.images)
    sources = _citable(result) if api == "anthropic" else None
    # These hold no image: a tool message of Chat Completions, an error, and sources.
    is_apart = api in ("openai-chat", "compatible", "other") or result.is_error or sources
    beside: list[str | BinaryImage] = [*images]
    ordered = _in_order(result)
    if ordered and (is_apart or api == "gemini"):  # Gemini keeps a result's text and files apart
        is_apart, marks = True, [f"[image {n}]" for n, _ in enumerate(images, 1)]
        beside = [each for pair in zip(marks, images, strict=True) for each in pair]
        text = "\n\n".join(each if isinstance(each, str) else marks.pop(0) for each in ordered)
    # Where the API has no flag for a failure, the library would wrap its text in JSON.
    is_flagged = result.is_error and api in ("anthropic", "gemini")
    if result.is_error and not is_flagged:
        text = f"The call failed.\n{text}"
    part = ToolReturnPart(
        tool_name=call.tool_name,
        tool_call_id=call.tool_call_id,
        content=(ordered or [text, *images]) if images and not is_apart else text,
        metadata=sources,
        outcome="failed" if is_flagged else "success",
    )
    if not (images and is_apart):
        return [part]
    label = f"[From the result of {call.tool_name} ({call.tool_call_id}), not from the user:]"
    return [part, UserPromptPart([label, *beside])]


def _in_order(message: UserMessage | ToolResult) -> list[str | BinaryImage]:
    """Empty unless its images have places in its text."""
    placed = [image for image in message.images if isinstance(image, PlacedImage)]
    if not placed:
        return []
    parts: list[str | BinaryImage] = []
    start = 0
    for image, file in zip(placed, _files(placed), strict=True):
        parts += [encodable(message.text[start : image.at]), file]
        start = image.at
    parts.append(encodable(message.text[start:]))
    return [part for part in parts if not isinstance(part, str) or part.strip()]


def _files(images: Sequence[Image]) -> list[BinaryImage]:
    return [BinaryImage(image.data, media_type=image.media_type) for image in images]


def _citable(result: ToolResult) -> list[Mapping[str, str]] | None:
    """Anthropic takes nothing else beside sources, so the rest of the text becomes one."""
    spelled = sources_text(result.sources)
    if result.is_error or not (spelled and result.text.startswith(spelled)):
        return None
    rest = encodable(result.text.removeprefix(spelled).strip())
    other = {"source": result.name, "title": "The rest of the result", "text": rest}
    return [*result.sources, *([other] if rest else [])]


def _add_to_user_turn(messages: list[ModelMessage], part: ModelRequestPart) -> None:
    if messages and isinstance(turn := messages[-1], ModelRequest):
        # Nothing may come between the results of one reply.
        turn.parts = sorted([*turn.parts, part], key=lambda p: not isinstance(p, ToolReturnPart))
    else:
        messages.append(ModelRequest([part]))


def _text_or(text: str, placeholder: str) -> str:
    return encodable(text) if text.strip() else placeholder


def within_limits(history: Sequence[Message], api: Api) -> list[Message]:
    """The oldest go first, and many at once, so that a cached prefix seldom changes."""
    most, most_bytes = _IMAGE_LIMITS.get(api, _OPENAI_IMAGE_LIMITS)
    messages = list(history)
    held: dict[int, tuple[int, int]] = {}
    turn_start = 0

    def is_over(share: float) -> bool:
        count, size = map(sum, zip((0, 0), *held.values(), strict=True))
        return bool(count > most * share or size > most_bytes * share)

    for place, message in enumerate(history):
        if isinstance(message, Reply):
            turn_start = place
        elif message.images:
            held[place] = len(message.images), sum(len(image.data) for image in message.images)
            if is_over(1):
                for old in sorted(held, key=lambda each: each == 0):  # the task's go last
                    if is_over(0.5 if 0 < old < turn_start else 1):
                        del held[old]
                        messages[old] = without_images(history[old], "a request holds no more")
    return messages


def refuses_images(failure: BaseException, history: Sequence[Message]) -> bool:
    """Whether to go on without them. A task's own images are not optional."""
    shown = [place for place, m in enumerate(history) if not isinstance(m, Reply) and m.images]
    if not shown:
        return False
    last = shown[-1]
    # With text actions, what code shows comes in a user's turn too.
    is_shown = (
        isinstance(before := history[last - 1], Reply) and find_actions(before.text, False).blocks
    )
    is_task = shown[0] == 0 or (isinstance(history[last], UserMessage) and not is_shown)
    return not is_task and takes_no_images(failure)


def without_images(message: Message, reason: str) -> Message:
    if isinstance(message, Reply) or not message.images:
        return message
    note = f"[{len(message.images)} image(s) left out: {reason}.]"
    return replace(message, text=f"{message.text}\n{note}", images=())
