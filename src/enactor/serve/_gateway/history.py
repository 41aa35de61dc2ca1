"""Checking that a request's messages answer every call once, and finding the results for code."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from enactor._text import clip
from enactor.serve._api.errors import ApiError
from enactor.serve._gateway.blocks import (
    Block,
    CodeResult,
    CodeUse,
    Document,
    Picture,
    Text,
    ToolAnswer,
    ToolUse,
)
from enactor.serve._gateway.params import Message

_NAMED_IDS = 10


@dataclass
class HistoryEnd:
    """How a history ends."""

    for_code: dict[str, tuple[str, bool]] = field(default_factory=dict)  # text, and whether failed
    open_code: set[str] = field(default_factory=set)  # server_tool_use ids with no result yet


def check_history(messages: Sequence[Message]) -> HistoryEnd:
    if messages[0].role == "assistant":
        raise ApiError(400, "messages.0: the first message must be the user's.")
    ending = HistoryEnd()
    asked: dict[str, ToolUse] = {}
    said: list[Block] = []
    for place, message in enumerate(messages):
        if message.role == "assistant":
            _note_calls(place, message.blocks, asked, ending.open_code)
            ending.for_code = {}
            continue
        if not message.blocks:
            raise _refusal(place, "`content` is empty. Give it text, an image or a tool_result")
        said += message.blocks
        if place + 1 == len(messages) or messages[place + 1].role == "assistant":
            ending.for_code = _pair(place, said, asked, is_last=place + 1 == len(messages))
            asked, said = {}, []
    if asked:
        raise _missing(len(messages) - 1, asked)
    last = messages[-1]
    if last.role == "assistant" and last.blocks and not isinstance(last.blocks[-1], CodeResult):
        raise ApiError(400, "Prefill is not supported. End `messages` with a user's message.")
    return ending


def listed(ids: Collection[str]) -> str:
    named = ", ".join(clip(each, 80) for each in list(ids)[:_NAMED_IDS])
    return named + (f" and {len(ids) - _NAMED_IDS:,} more" if len(ids) > _NAMED_IDS else "")


def _note_calls(
    place: int, blocks: Sequence[Block], asked: dict[str, ToolUse], open_code: set[str]
) -> None:
    for block in blocks:
        match block:
            case ToolUse() | CodeUse() if block.id in asked or block.id in open_code:
                raise _refusal(place, f"the id {listed([block.id])} is duplicated")
            case ToolUse():
                asked[block.id] = block
            case CodeUse():
                open_code.add(block.id)
            case CodeResult() if block.tool_use_id in open_code:
                open_code.remove(block.tool_use_id)
            case CodeResult():
                unknown = listed([block.tool_use_id])
                raise _refusal(place, f"the result for {unknown} follows no such server_tool_use")
            case ToolAnswer() | Picture() | Document():
                raise _refusal(place, "results, images and documents belong in a user's message")


def _pair(
    place: int, said: Sequence[Block], asked: dict[str, ToolUse], *, is_last: bool
) -> dict[str, tuple[str, bool]]:
    answers: dict[str, ToolAnswer] = {}
    for block in said:
        if not isinstance(block, Text | Picture | Document | ToolAnswer):
            raise _refusal(place, f"a {block.type} block belongs in an assistant's message")
        if not isinstance(block, ToolAnswer):
            continue
        if (id := block.tool_use_id) in answers:
            raise _refusal(place, f"the tool_result for {listed([id])} is duplicated. Send it once")
        if id not in asked:
            raise _refusal(
                place,
                f"unexpected tool_result for the unknown tool_use_id {listed([id])}. The message "
                f"before it has these tool_use blocks: {listed(asked) or 'none'}",
            )
        answers[id] = block
    if missing := [id for id in asked if id not in answers]:
        raise _missing(place, missing)
    for_code = [answer for id, answer in answers.items() if is_last and asked[id].is_from_code]
    if for_code and len(said) > len(answers):
        raise _refusal(place, "while code waits, the last message may hold only tool_result blocks")
    return {each.tool_use_id: (_text_for_code(place, each), each.has_failed) for each in for_code}


def _text_for_code(place: int, answer: ToolAnswer) -> str:
    id, content = listed([answer.tool_use_id]), answer.content or ""
    if answer.status == "running":
        raise _refusal(place, f"code waits for the whole result of {id}, so it cannot be running")
    if isinstance(content, str):
        return content
    texts = [part.text for part in content if isinstance(part, Text)]
    if len(texts) < len(content):
        raise _refusal(place, f"the tool_result for {id} goes to code, so it may hold only text")
    return "\n".join(texts)


def _missing(place: int, ids: Collection[str]) -> ApiError:
    remedy = "Answer every tool_use in the next message"
    return _refusal(place, f"a tool_result is missing for {listed(ids)}. {remedy}")


def _refusal(place: int, problem: str) -> ApiError:
    return ApiError(400, f"messages.{place}: {problem}.")
