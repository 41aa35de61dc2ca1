"""One request to a provider, tried until it gives a whole reply or cannot."""

import logging
from asyncio import sleep
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import replace
from itertools import count

import httpx2
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.exceptions import ModelSchemaTooComplexError
from pydantic_ai.messages import (
    InstructionPart,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import ModelRequestParameters, StreamedResponse
from pydantic_ai.settings import ModelSettings

from enactor.models._adapter.failures import (
    PROVIDER_FAILURES,
    explain,
    reading_reply,
    require_end,
    retry_delay,
)
from enactor.models._adapter.history import refuses_images, to_messages, without_images
from enactor.models._adapter.replies import LiveText, VisibleText, encodable, to_reply
from enactor.models._adapter.sdks import sdk_model
from enactor.models._adapter.tools import to_definitions
from enactor.models._endpoint import Endpoint, RequestSettings
from enactor.models._types import Reply, Request

_log = logging.getLogger("enactor.models")
_NO_VISION = "this model takes no images"


class ProviderClient:
    """An endpoint's SDK, bound to the connections of one event loop."""

    def __init__(self, endpoint: Endpoint, pool: httpx2.AsyncClient) -> None:
        self.pool = pool
        self._endpoint = endpoint
        self._model = sdk_model(endpoint, pool)
        self._settings = _settings_of(endpoint)
        self._offers_strict = True

    async def respond(
        self,
        request: Request,
        on_text: Callable[[str], None] | None,
        overrides: RequestSettings | None = None,
    ) -> Reply:
        settings = _settings_with(self._endpoint, overrides) if overrides else self._settings
        live = LiveText(on_text) if on_text else None
        attempts = count(1)
        while True:
            strict = self._offers_strict
            try:
                response = await self._attempt(request, live, settings, strict=strict)
                break
            except PROVIDER_FAILURES as failure:
                if strict and isinstance(failure, ModelSchemaTooComplexError):
                    # The limit on a compiled grammar is unpublished, so it is found by meeting it.
                    self._offers_strict = False
                    continue
                if refuses_images(failure, request.messages):
                    _log.warning("%s takes no images, so they are left out.", self._endpoint.model)
                    blind = [without_images(m, _NO_VISION) for m in request.messages]
                    request = replace(request, messages=blind)
                    continue
                attempt = next(attempts)
                error = explain(failure, self._endpoint, attempt)
                delay = retry_delay(failure, attempt)
                if delay is None:
                    raise error from None  # The provider's own words may quote the key.
            _log.info("Retrying in %.1f s: %s", delay, error)
            await sleep(delay)

        reply = to_reply(response, request, self._endpoint)
        if live:
            live.finish(reply.text)
        return reply

    async def loaded_window(self) -> int | None:
        """The context length with which Ollama has loaded the model, if it says."""
        endpoint = self._endpoint
        url = f"{endpoint.address.rstrip('/').removesuffix('/v1')}/api/ps"
        headers = {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}
        with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError):
            for loaded in (await self.pool.get(url, headers=headers, timeout=5)).json()["models"]:
                if loaded["name"] in (endpoint.model, f"{endpoint.model}:latest"):
                    return int(loaded["context_length"])
        return None

    async def _attempt(
        self, request: Request, live: LiveText | None, settings: ModelSettings, *, strict: bool
    ) -> ModelResponse:
        messages = to_messages(request.messages, self._endpoint.api)
        instructions = encodable(request.instructions)
        parameters = ModelRequestParameters(
            function_tools=to_definitions(request.tools, self._endpoint.api, strict=strict),
            instruction_parts=[InstructionPart(instructions)] if instructions.strip() else [],
        )
        if live is None:
            with reading_reply():
                response = await model_request(
                    self._model,
                    messages,
                    model_settings=settings,
                    model_request_parameters=parameters,
                    instrument=False,
                )
        else:
            opening = model_request_stream(
                self._model,
                messages,
                model_settings=settings,
                model_request_parameters=parameters,
                instrument=False,
            )
            response = await self._follow(opening, live)
        require_end(response)
        return response

    async def _follow(
        self, opening: AbstractAsyncContextManager[StreamedResponse], live: LiveText
    ) -> ModelResponse:
        """A failure of the listener is its own, and is not taken for the provider's."""
        visible = VisibleText(self._endpoint)
        async with AsyncExitStack() as stack:
            with reading_reply():
                stream = await stack.enter_async_context(opening)
            events = aiter(stream)
            while True:
                with reading_reply():
                    if (event := await anext(events, None)) is None:
                        return stream.get()
                if delta := _text_of(event):
                    live.update(visible.after(delta))


def _settings_of(endpoint: Endpoint) -> ModelSettings:
    settings = ModelSettings()
    if endpoint.temperature is not None:
        settings["temperature"] = endpoint.temperature
    if endpoint.max_tokens is not None and endpoint.api == "compatible":
        # The library sends OpenAI's newer name, which other servers ignore.
        settings["extra_body"] = {"max_tokens": endpoint.max_tokens}
    elif endpoint.max_tokens is not None:
        settings["max_tokens"] = endpoint.max_tokens
    return settings


def _settings_with(endpoint: Endpoint, overrides: RequestSettings) -> ModelSettings:
    settings = _settings_of(replace(endpoint, max_tokens=overrides.max_tokens))
    if overrides.temperature is not None:
        settings["temperature"] = overrides.temperature
    if overrides.top_p is not None:
        settings["top_p"] = overrides.top_p
    if overrides.top_k is not None:
        settings["top_k"] = overrides.top_k
    if overrides.tool_choice:
        settings["tool_choice"] = overrides.tool_choice
    return settings


def _text_of(event: object) -> str:
    match event:
        case PartStartEvent(part=TextPart(content=text)):
            return text
        case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
            return text
    return ""
