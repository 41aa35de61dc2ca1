"""From a client's history to the model's. Calls from code, and their results, are left out."""

import base64
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from enactor.agent import NO_RESULT, RUN_PYTHON, block_outputs, for_model
from enactor.guest.wire.images import BadImage
from enactor.models import (
    CallIds,
    Image,
    Message,
    PlacedImage,
    Reply,
    ToolCall,
    ToolResult,
    UserMessage,
)
from enactor.serve._gateway import params
from enactor.serve._gateway.blocks import (
    Block,
    CodeFailure,
    CodeResult,
    CodeUse,
    Document,
    Part,
    Picture,
    Said,
    SearchResult,
    Text,
    ToolAnswer,
    ToolReference,
    ToolUse,
    framed,
)
from enactor.serve._gateway.catalogue import Catalogue
from enactor.serve._gateway.state import Original
from enactor.serve._http.errors import ApiError
from enactor.session import NO_OUTPUT


class _Turn:
    """One reply of the model, whose blocks and results may be spread over many messages."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.calls: dict[str, ToolCall] = {}  # by the ids of their blocks
        self.results: dict[str, ToolResult] = {}

    def answer(self, id: str, text: str, has_failed: bool, images: Sequence[Image] = ()) -> None:
        if id in self.calls:
            self.results[id] = ToolResult("", "", text, has_failed, images)


def transcript(
    history: Iterable[params.Message],
    catalogue: Catalogue,
    recall: Callable[[str], Original | None],
    *,
    text_actions: bool,
) -> list[Message]:
    """`history` must have passed `check_history`."""
    messages: list[Message] = []
    ids = CallIds()
    for each in _turns(history, catalogue):
        if isinstance(each, UserMessage):
            messages.append(each)
        elif text_actions:  # the code is in the text
            messages.append(Reply("\n\n".join(each.texts)))
            if outputs := [result.text for result in each.results.values()]:
                messages.append(UserMessage(block_outputs(outputs)))
        else:
            messages += _with_results(each, _original(each, recall, ids))
    return messages


def _turns(history: Iterable[params.Message], catalogue: Catalogue) -> list[_Turn | UserMessage]:
    turns: list[_Turn | UserMessage] = []
    turn = _Turn()  # the latest
    for message in history:
        for block in message.blocks:
            if isinstance(block, ToolAnswer):
                if block.tool_use_id in turn.calls:
                    text, images = _read(block.content)
                    turn.answer(block.tool_use_id, text, block.has_failed, images)
            elif isinstance(block, CodeResult):
                turn.answer(block.tool_use_id, *_output(block))
            elif message.role == "assistant" and _is_the_models(block):
                if turns[-1:] != [turn] or (turn.calls and len(turn.results) == len(turn.calls)):
                    turns.append(turn := _Turn())
                _add(turn, block, catalogue)
        said = [block for block in message.blocks if isinstance(block, Said)]
        if said and message.role != "assistant":
            turns.append(UserMessage(*_read(said)))
    return turns


def _is_the_models(block: Block) -> bool:
    return not block.is_from_code if isinstance(block, ToolUse) else type(block) in (Text, CodeUse)


def _add(turn: _Turn, block: Block, catalogue: Catalogue) -> None:
    if isinstance(block, Text):
        turn.texts.append(block.text)
    elif isinstance(block, ToolUse | CodeUse):
        name = RUN_PYTHON.name if isinstance(block, CodeUse) else catalogue.api_name(block.name)
        turn.calls[block.id] = ToolCall("", name, json.dumps(block.input, ensure_ascii=False))


def _original(turn: _Turn, recall: Callable[[str], Original | None], ids: CallIds) -> Original:
    """As the provider gave it, if that is still known and the client has not changed it."""
    known = recall(next(iter(turn.calls))) if turn.calls else None
    if known and known.block_ids.keys() == turn.calls.keys():
        return known
    calls = [replace(call, id=ids.claim("")) for call in turn.calls.values()]
    block_ids = {id: call.id for id, call in zip(turn.calls, calls, strict=True)}
    return Original(Reply("\n\n".join(turn.texts), calls), block_ids, {})


def _with_results(turn: _Turn, original: Original) -> list[Message]:
    results = {original.block_ids[id]: result for id, result in turn.results.items()}
    messages: list[Message] = [original.reply]
    for call in original.reply.calls:
        refusal = ToolResult("", "", original.refusals.get(call.id, NO_RESULT), is_error=True)
        messages.append(replace(results.get(call.id, refusal), call_id=call.id, name=call.name))
    return messages


def _output(block: CodeResult) -> tuple[str, bool]:
    output = block.content
    if isinstance(output, CodeFailure):
        return f"The code did not run: {output.error_code}", True
    parts = (output.stdout, output.stderr and f"stderr:\n{output.stderr}")
    text = "\n".join(part.rstrip("\n") for part in parts if part.strip())
    return text or NO_OUTPUT, output.return_code != 0


def _read(content: str | Sequence[Part] | None) -> tuple[str, list[Image]]:
    if not content or isinstance(content, str):
        return str(content or ""), []
    text = ""
    images: list[Image] = []
    for part in content:
        if isinstance(part, Picture):
            image = _image(part)
            images.append(
                PlacedImage(image.data, image.media_type, image.width, image.height, len(text))
            )
        else:
            text += ("\n\n" if text else "") + _text(part)
    return text, images


def _text(part: Text | Document | SearchResult | ToolReference) -> str:
    if isinstance(part, Text | SearchResult):
        return part.text
    if isinstance(part, ToolReference):
        return f"Tool: {part.tool_name}"
    if part.source.type != "text":
        raise ApiError(400, 'Only a document with a "text" source is supported. Send its text.')
    return framed(part.type, {"title": part.title, "context": part.context}, part.source.data)


def _image(picture: Picture) -> Image:
    if picture.source.type != "base64":
        raise ApiError(400, 'This server fetches nothing. Send each image with a "base64" source.')
    try:
        return for_model(base64.b64decode(picture.source.data, validate=True))[0]
    except BadImage as error:
        raise ApiError(400, f"An image in `messages` {error}.") from None
    except ValueError:
        raise ApiError(400, "The data of an image in `messages` is not valid base64.") from None
