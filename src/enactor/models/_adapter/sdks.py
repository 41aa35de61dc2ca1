"""Each provider's SDK, set up alike: our connections, no retries, prompts left as written."""

import functools
import os
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

import httpx2
from pydantic_ai.models import Model
from pydantic_ai.profiles import DEFAULT_PROFILE, ModelProfile, merge_profile
from pydantic_ai.profiles.openai import OpenAIModelProfile

from enactor._bounded_body import bound
from enactor.models._endpoint import Endpoint, without_query
from enactor.models._keys import NO_KEY

# It would add to the instructions that <system> blocks have authority. We send none.
_UNANNOUNCED = ModelProfile(default_framing_announcement="never")
# The library's transformers would close open objects and drop constraints.
_AS_WRITTEN = merge_profile(_UNANNOUNCED, ModelProfile(json_schema_transformer=None))
_CHAT = OpenAIModelProfile(
    openai_chat_streaming_requires_finish_reason=True,
    # A server that counts in every chunk gives running totals, which must not be added up.
    openai_chat_streaming_repeats_usage_totals=True,
    # Tags that never occur, so that content arrives untouched. The library reads <think>
    # differently in a stream and in a whole reply; `VisibleText` does not.
    thinking_tags=("\0<think>", "\0</think>"),
)
# Other servers ignore OpenAI's newer name for the limit. `thinking` is sent as `reasoning_effort`.
_COMPATIBLE = OpenAIModelProfile(
    openai_chat_supports_max_completion_tokens=False, supports_thinking=True
)

MAX_RESPONSE_BYTES = 256 * 2**20  # a stream takes a few hundred for each token
TIMEOUT = httpx2.Timeout(600, connect=5)  # of silence, not of the whole reply
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100, keepalive_expiry=60)

responses: ContextVar[list[httpx2.Response]] = ContextVar("responses")  # this attempt's good ones


def sdk_model(endpoint: Endpoint) -> Model:
    """The library's model for `endpoint`. Only the SDK that it needs is imported."""
    if endpoint.build:
        return endpoint.build()
    build = {"anthropic": _anthropic, "gemini": _gemini}.get(endpoint.api, _openai)
    return build(endpoint)


def adapted(model: Model, provider: Any) -> Model:
    """The library's own choice of `model` for `provider`, with all that its profile knows."""
    kind: Any = type(model)
    profile = _UNANNOUNCED
    if any(parent.__name__ == "OpenAIChatModel" for parent in kind.__mro__):
        from enactor.models._adapter.openai_chat import LenientChatModel

        kind = LenientChatModel if kind.__name__ == "OpenAIChatModel" else kind
        profile = merge_profile(profile, _CHAT)
    made: Model = kind(model.model_name, provider=provider, profile=profile)
    if made.system != "xai":  # whose client can be made only in the loop that will use it
        client: Any = getattr(made, "client", None)
        if hasattr(client, "max_retries"):
            client.max_retries = 0
        _forget_variables(client)
    return made


def _forget_variables(client: Any) -> None:
    """Two SDKs read these from their makers' variables, whichever server they are to speak to."""
    maker = type(client).__module__.partition(".")[0]
    if maker == "openai":
        client.organization = client.project = client.admin_api_key = None
    if maker in ("openai", "anthropic"):
        lines = os.environ.get(f"{maker.upper()}_CUSTOM_HEADERS", "").splitlines()
        names = {line.partition(":")[0].strip() for line in lines}
        client._custom_headers = {k: v for k, v in client._custom_headers.items() if k not in names}


def _anthropic(endpoint: Endpoint) -> Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.providers.anthropic import AnthropicProvider

    from enactor.models._adapter.anthropic_citations import CitingAnthropicModel

    client = AsyncAnthropic(
        api_key=endpoint.key or NO_KEY,
        base_url=without_query(endpoint.base_url),
        http_client=pool_for(endpoint.base_url),
        max_retries=0,
        timeout=TIMEOUT,
        open_telemetry=False,  # its spans would count the tokens again, and quote errors
    )
    if not endpoint.is_providers:
        _forget_variables(client)
    provider = AnthropicProvider(anthropic_client=client)
    return CitingAnthropicModel(endpoint.model, provider=provider, profile=_AS_WRITTEN)


def _openai(endpoint: Endpoint) -> Model:
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from enactor.models._adapter.openai_chat import LenientChatModel

    client = AsyncOpenAI(
        api_key=endpoint.key or NO_KEY,
        base_url=without_query(endpoint.base_url),
        http_client=pool_for(endpoint.base_url),
        max_retries=0,
        timeout=TIMEOUT,
    )
    if not endpoint.is_providers or endpoint.provider == "ollama":
        _forget_variables(client)
    provider = OpenAIProvider(openai_client=client)
    if not endpoint.speaks_chat:
        return OpenAIResponsesModel(endpoint.model, provider=provider, profile=_AS_WRITTEN)

    def profile(guessed_from_name: ModelProfile) -> ModelProfile:
        if endpoint.api == "compatible":  # there, a name says nothing of what OpenAI's would accept
            return merge_profile(DEFAULT_PROFILE, _COMPATIBLE, _AS_WRITTEN, _CHAT)
        return merge_profile(guessed_from_name, _AS_WRITTEN, _CHAT)

    return LenientChatModel(endpoint.model, provider=provider, profile=profile)


def _gemini(endpoint: Endpoint) -> Model:
    from google.genai.types import HttpRetryOptions
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    provider = GoogleProvider(
        api_key=endpoint.key or NO_KEY,
        base_url=without_query(endpoint.base_url),
        http_client=pool_for(endpoint.base_url),
        retry_options=HttpRetryOptions(attempts=1),
    )
    # Gemini takes only part of JSON Schema, so it keeps the library's transformer.
    return GoogleModel(endpoint.model, provider=provider, profile=_UNANNOUNCED)


def pool_for(base_url: str) -> httpx2.AsyncClient:
    """Connections for the request loop, which models share. A forked child has its own."""
    return _pool(urlsplit(base_url).query, os.getpid())


@functools.cache
def _pool(query: str, process: int) -> httpx2.AsyncClient:
    async def add_query(request: httpx2.Request) -> None:
        # Left in its base_url, an SDK would put its path after the query.
        if query:
            request.url = request.url.copy_merge_params(query)

    hooks: Any = {"request": [add_query], "response": [_watch]}
    return httpx2.AsyncClient(timeout=TIMEOUT, limits=_LIMITS, event_hooks=hooks)


async def _watch(response: httpx2.Response) -> None:
    bound(response, MAX_RESPONSE_BYTES)
    if response.is_success:
        responses.get([]).append(response)
