"""One request to a provider, tried until it gives a whole reply or cannot."""

import logging
from asyncio import sleep
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import asdict, replace
from itertools import count
from typing import Any, TypeVar

import httpx2
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.messages import (
    InstructionPart,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse

from enactor._threads import to_thread
from enactor.models._adapter.failures import (
    PROVIDER_FAILURES,
    explain,
    reading_reply,
    require_end,
    retry_delay,
)
from enactor.models._adapter.history import refuses_images, to_messages, without_images
from enactor.models._adapter.library import members
from enactor.models._adapter.quirks import Quirk, quirk_of
from enactor.models._adapter.reasoning import Prefix, without_stale
from enactor.models._adapter.replies import LiveText, VisibleText, encodable, ended_early, to_reply
from enactor.models._adapter.sdks import pool_for, responses, sdk_model
from enactor.models._adapter.settings import with_defaults, with_sampling
from enactor.models._adapter.tools import to_definitions
from enactor.models._endpoint import Endpoint, RequestSettings
from enactor.models._types import Reply, Request

T = TypeVar("T")
_log = logging.getLogger("enactor.models")
_NO_VISION = "this model takes no images"


class ProviderClient:
    """An endpoint's SDK, and what has been learnt of its server."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._model = sdk_model(endpoint)
        self._settings = with_defaults(endpoint, self._model)
        self._quirks = _known_quirks(endpoint, self._model)
        own = self._model.settings or {}
        self._retries: int | None = endpoint.settings.get("max_retries", own.get("max_retries"))
        for member in members(self._model):
            _ = member.profile  # it loads the price list, which the caller's loop must not

    async def respond(
        self, request: Request, overrides: RequestSettings, on_text: Callable[[str], None] | None
    ) -> Reply:
        settings = with_sampling(_overridden(self._settings, overrides), self._model)
        live = LiveText(on_text) if on_text else None
        quirks, attempts = self._quirks, count(1)
        while True:
            answers: list[httpx2.Response] = []
            responses.set(answers)
            try:
                response = await self._attempt(request, live, settings, quirks, overrides.until)
                break
            except PROVIDER_FAILURES as failure:
                kinds = "".join(answer.headers.get("content-type", "") for answer in answers)
                is_whole = Quirk.NO_STREAM not in quirks and "application/json" in kinds
                if quirk := Quirk.NO_STREAM if is_whole else quirk_of(failure, quirks):
                    quirks |= {quirk}
                    continue
                if refuses_images(failure, request.messages):
                    _log.warning("%s takes no images, so they are left out.", self._endpoint.model)
                    blind = [without_images(m, _NO_VISION) for m in request.messages]
                    request = replace(request, messages=blind)
                    continue
                attempt = next(attempts)
                error = explain(failure, self._endpoint, attempt)
                delay = retry_delay(failure, attempt, self._retries)
                if delay is None:
                    raise error from None  # The provider's own words may quote the key.
            finally:
                for answer in answers:  # Google's SDK leaves open a stream that was left early
                    await answer.aclose()
            if Quirk.NO_STREAM not in self._quirks:  # an outage is no sign that it cannot stream
                quirks -= {Quirk.NO_STREAM}
            _log.info("Retrying in %.1f s: %s", delay, error)
            await sleep(delay)

        self._quirks |= quirks - {Quirk.NO_OLD_REASONING}  # only now that they have helped
        reply = await self._compute(lambda: to_reply(response, request, self._endpoint))
        if live:
            live.finish(reply.text)
        return reply

    async def loaded_window(self) -> int | None:
        """The context length with which Ollama has loaded the model, if it says."""
        endpoint = self._endpoint
        url = f"{endpoint.address.rstrip('/').removesuffix('/v1')}/api/ps"
        headers = {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}
        pool = pool_for(endpoint.base_url)
        with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError):
            for loaded in (await pool.get(url, headers=headers, timeout=5)).json()["models"]:
                if loaded["name"] in (endpoint.model, f"{endpoint.model}:latest"):
                    return int(loaded["context_length"])
        return None

    async def _compute(self, work: Callable[[], T]) -> T:
        """The user's own model is asked in the user's loop, which must not wait for the rest."""
        return await to_thread(work) if self._endpoint.is_object else work()

    def _translate(
        self, request: Request, quirks: frozenset[Quirk]
    ) -> tuple[Prefix, ModelRequestParameters]:
        api, instructions = self._endpoint.api, encodable(request.instructions)
        tools = to_definitions(
            request.tools,
            api,
            strict=Quirk.NO_STRICT not in quirks,
            patterns=Quirk.NO_PATTERNS not in quirks,
        )
        parameters = ModelRequestParameters(
            function_tools=tools,
            instruction_parts=[InstructionPart(instructions)] if instructions.strip() else [],
        )
        messages = to_messages(
            request.messages,
            api,
            self._endpoint.dialect,
            alternate=Quirk.ALTERNATING_ROLES in quirks,
            short_ids=Quirk.SHORT_IDS in quirks,
        )
        prefix = without_stale(
            messages,
            parameters,
            afresh=Quirk.NO_OLD_REASONING in quirks,
            keep_stale=Quirk.ALL_REASONING in quirks,
        )
        return prefix, parameters

    async def _attempt(
        self,
        request: Request,
        live: LiveText | None,
        settings: dict[str, Any],
        quirks: frozenset[Quirk],
        until: tuple[str, ...],
    ) -> ModelResponse:
        prefix, parameters = await self._compute(lambda: self._translate(request, quirks))
        if Quirk.NO_STREAM_OPTIONS in quirks:
            from openai import omit

            body = {**settings.get("extra_body", {}), "stream_options": omit}
            settings = settings | {"extra_body": body}
        how: dict[str, Any] = {
            "model_settings": settings,
            "model_request_parameters": parameters,
            "instrument": False,
        }
        if Quirk.NO_STREAM in quirks:
            with reading_reply(self._endpoint):
                response = await model_request(self._model, prefix.messages, **how)
        else:  # even with no listener, so that only silence times out
            opening = model_request_stream(self._model, prefix.messages, **how)
            response = await self._follow(opening, live, until)
        require_end(response, must_say=not self._endpoint.may_be_users_code)
        return prefix.bind(response)

    async def _follow(
        self,
        opening: AbstractAsyncContextManager[StreamedResponse],
        live: LiveText | None,
        until: tuple[str, ...],
    ) -> ModelResponse:
        """A failure of the listener is its own, and is not taken for the provider's."""
        visible = VisibleText(self._endpoint)
        async with AsyncExitStack() as stack:
            with reading_reply(self._endpoint):
                stream = await stack.enter_async_context(opening)
            events = aiter(stream)
            while True:
                with reading_reply(self._endpoint):
                    if (event := await anext(events, None)) is None:
                        return stream.get()
                if (live or until) and (delta := _text_of(event)):
                    text = visible.after(delta)
                    if live:
                        live.update(text)
                    if any(each in text for each in until):
                        return ended_early(stream.get())


def _known_quirks(endpoint: Endpoint, model: Model) -> frozenset[Quirk]:
    quirks = set()
    # Any such server may have Mistral's or Gemma's template, and all accept what those demand.
    is_another = endpoint.api == "openai-chat" and not (endpoint.is_providers or endpoint.build)
    if endpoint.api == "compatible" or is_another:
        quirks.add(Quirk.ALTERNATING_ROLES)
    for member in members(model):
        has_no_stream = type(member).request_stream is Model.request_stream
        if has_no_stream or getattr(member, "stream_function", True) is None:  # a FunctionModel's
            quirks.add(Quirk.NO_STREAM)
    return frozenset(quirks)


def _overridden(settings: dict[str, Any], overrides: RequestSettings) -> dict[str, Any]:
    """A request may lower the limit on tokens, but not raise it."""
    given = {name: value for name, value in asdict(overrides).items() if value is not None}
    del given["until"]
    if "max_tokens" in given and "max_tokens" in settings:
        given["max_tokens"] = min(given["max_tokens"], settings["max_tokens"])
    return settings | given


def _text_of(event: object) -> str:
    match event:
        case PartStartEvent(part=TextPart(content=text)):
            return text
        case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
            return text
    return ""
