"""Chat Completions as servers really speak it: their departures are mended before they are read."""

from collections.abc import AsyncIterable
from dataclasses import dataclass
from typing import Any

from openai.types.chat import ChatCompletion, ChatCompletionChunk, ChatCompletionMessageParam
from openai.types.chat.chat_completion_chunk import (
    ChoiceDelta,
    ChoiceDeltaToolCall,
    ChoiceDeltaToolCallFunction,
)
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.openai import LenientChatCompletion, OpenAIChatModel, OpenAIStreamedResponse

from enactor.models._adapter.reasoning import DETAILS
from enactor.models._adapter.replies import as_object, as_text

_NO_TOKENS = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


class LenientChatModel(OpenAIChatModel):
    """Takes whole what the library takes as a stream, where it demands no field."""

    @property
    def streamed_response_cls(self) -> type[OpenAIStreamedResponse]:
        return _LenientStream

    def validate_completion(self, response: ChatCompletion) -> LenientChatCompletion:
        body = response.model_dump(warnings=False)
        if body.get("error") and not body.get("choices"):
            raise ModelAPIError(self.model_name, "The reply is an error.", body=body)
        _fill(body, id="", model=self.model_name)
        body["object"] = "chat.completion"
        if body.get("usage") is not None:
            _fill(body["usage"], **_NO_TOKENS)
        for choice in body.get("choices") or ():
            _fill(choice, index=0)
            _fill(choice["message"], role="assistant")
            for call in choice["message"].get("tool_calls") or ():
                _fill(call, id="")
                _fill(call["function"], name="")
                call["function"]["arguments"] = as_text(call["function"].get("arguments"))
        return LenientChatCompletion.model_validate(body)

    def _process_provider_details(self, response: ChatCompletion) -> dict[str, Any] | None:
        known = super()._process_provider_details(response)
        details = _details_in(response.choices[0].message)
        return {**(known or {}), DETAILS: details} if details else known

    def _map_model_response(self, message: ModelResponse) -> ChatCompletionMessageParam | None:
        """OpenRouter wants its `reasoning_details` back, by whichever name it was reached."""
        sent: Any = super()._map_model_response(message)
        if sent and (details := (message.provider_details or {}).get(DETAILS)):
            sent[DETAILS] = details
        return sent  # type: ignore[no-any-return]


@dataclass
class _Call:
    """As much of a streamed call as has arrived."""

    number: int
    id: str | None
    name: str = ""
    arguments: str = ""

    def is_ended_by(self, id: str | None, name: str | None) -> bool:
        """Some servers give all their calls one index."""
        if not name or bool(id) != bool(self.id) or (id and id == self.id):
            return False
        if id and name != self.name:
            return True
        return bool(id or self.arguments) and as_object(self.arguments) is not None


class _LenientStream(OpenAIStreamedResponse):
    async def validate_chunks(self) -> AsyncIterable[ChatCompletionChunk]:
        calls = _Calls()
        details: list[dict[str, Any]] = []
        async for chunk in super().validate_chunks():
            for choice in (chunk.choices or ())[:1]:
                choice.delta = choice.delta or ChoiceDelta()  # else its finish reason is lost
                for fragment in choice.delta.tool_calls or ():
                    calls.mend(fragment)
                for detail in _details_in(choice.delta):
                    _extend(details, detail)
            yield chunk
        if details:
            self.provider_details = {**(self.provider_details or {}), DETAILS: details}


def _details_in(message: object) -> list[dict[str, Any]]:
    details = getattr(message, DETAILS, None)
    return [each for each in details if isinstance(each, dict)] if isinstance(details, list) else []


def _extend(details: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """A text or a summary is streamed in pieces, with its signature last. The rest comes whole."""
    field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(piece.get("type")))
    last = details[-1] if details else {}
    is_same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    if field and is_same and not (last.get("signature") and piece.get(field)):
        text = (last.get(field) or "") + (piece.get(field) or "")
        last |= {key: value for key, value in piece.items() if value} | {field: text}
    else:
        details.append(dict(piece))


class _Calls:
    def __init__(self) -> None:
        self._latest: dict[int, _Call] = {}  # by the server's index
        self._count = 0

    def mend(self, fragment: ChoiceDeltaToolCall) -> None:
        function = fragment.function = fragment.function or ChoiceDeltaToolCallFunction()
        function.arguments = as_text(function.arguments)
        if not isinstance(fragment.index, int):  # the library then goes by the names
            return
        call = self._latest.get(fragment.index)
        if call is None or call.is_ended_by(fragment.id, function.name):
            call = self._latest[fragment.index] = _Call(self._count, fragment.id)
            self._count += 1
            function.name = function.name or ""  # a call with no name would vanish
        elif function.name == call.name:  # repeated, not continued
            function.name = None
        call.name += function.name or ""
        call.arguments += function.arguments
        fragment.index = call.number


def _fill(fields: dict[str, Any], **defaults: object) -> None:
    fields |= {name: value for name, value in defaults.items() if fields.get(name) is None}
