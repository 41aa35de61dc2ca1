"""Each provider's SDK, set up alike: our connections, no retries, prompts left as written.

There is one pool of HTTP connections for each event loop, closed when that loop shuts down.
"""

import asyncio
from collections.abc import AsyncGenerator

import httpx2
from pydantic_ai.models import Model
from pydantic_ai.profiles import DEFAULT_PROFILE, ModelProfile, merge_profile

from enactor._bounded_body import bound
from enactor.models._endpoint import Endpoint

# Anthropic demands a limit. This one fits a long program, and arrives within the timeout.
_ANTHROPIC_MAX_TOKENS = 16_384
_NO_KEY = "no-key"  # Given none, an SDK would send the one in its provider's variable.

_AS_WRITTEN = ModelProfile(
    # The library's transformers would close open objects and drop constraints.
    json_schema_transformer=None,
    # It would add to the instructions that <system> blocks have authority. We send none.
    default_framing_announcement="never",
)

MAX_RESPONSE_BYTES = 256 * 2**20  # a stream takes a few hundred for each token
TIMEOUT = httpx2.Timeout(600, connect=5)
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100, keepalive_expiry=60)


def sdk_model(endpoint: Endpoint, pool: httpx2.AsyncClient) -> Model:
    """The library's model for `endpoint`. Only the SDK that it needs is imported."""
    match endpoint.api:
        case "anthropic":
            return _anthropic(endpoint, pool)
        case "gemini":
            return _gemini(endpoint, pool)
        case "openai-responses" | "openai-chat" | "compatible":
            return _openai(endpoint, pool)


def _anthropic(endpoint: Endpoint, pool: httpx2.AsyncClient) -> Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModelSettings
    from pydantic_ai.providers.anthropic import AnthropicProvider

    from enactor.models._adapter.anthropic_citations import CitingAnthropicModel

    client = AsyncAnthropic(
        api_key=endpoint.key or _NO_KEY,
        base_url=endpoint.base_url,
        http_client=pool,
        max_retries=0,
        timeout=TIMEOUT,
        open_telemetry=False,  # its spans would count the tokens again, and quote errors
    )
    if not endpoint.is_providers:
        client._custom_headers = {}  # read from the provider's own variable
    return CitingAnthropicModel(
        endpoint.model,
        provider=AnthropicProvider(anthropic_client=client),
        profile=_AS_WRITTEN,
        settings=AnthropicModelSettings(
            max_tokens=_ANTHROPIC_MAX_TOKENS,
            anthropic_cache_tool_definitions=True,
            anthropic_cache_instructions=True,
            anthropic_cache_messages=True,
        ),
    )


def _openai(endpoint: Endpoint, pool: httpx2.AsyncClient) -> Model:
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    from enactor.models._adapter.openai_chat import LenientChatModel

    client = AsyncOpenAI(
        api_key=endpoint.key or _NO_KEY,
        base_url=endpoint.base_url,
        http_client=pool,
        max_retries=0,
        timeout=TIMEOUT,
    )
    if not endpoint.is_providers:  # all of these are read from the provider's own variables
        client.organization = client.project = client.admin_api_key = None
        client._custom_headers = {}
    provider = OpenAIProvider(openai_client=client)
    if not endpoint.speaks_chat:
        # By default OpenAI keeps the conversation. Reasoning comes back encrypted instead.
        settings = OpenAIResponsesModelSettings(openai_store=False)
        return OpenAIResponsesModel(
            endpoint.model, provider=provider, profile=_AS_WRITTEN, settings=settings
        )

    chat = OpenAIModelProfile(
        openai_chat_streaming_requires_finish_reason=True,
        # A server that counts in every chunk gives running totals, which must not be added up.
        openai_chat_streaming_repeats_usage_totals=True,
        # Tags that never occur, so that content arrives untouched. The library reads <think>
        # differently in a stream and in a whole reply; `VisibleText` does not.
        thinking_tags=("\0<think>", "\0</think>"),
    )

    def profile(guessed_from_name: ModelProfile) -> ModelProfile:
        # On another server, a model's name says nothing of what OpenAI's would accept.
        base = DEFAULT_PROFILE if endpoint.api == "compatible" else guessed_from_name
        return merge_profile(base, _AS_WRITTEN, chat)

    return LenientChatModel(endpoint.model, provider=provider, profile=profile)


def _gemini(endpoint: Endpoint, pool: httpx2.AsyncClient) -> Model:
    from google.genai.types import HttpRetryOptions
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    provider = GoogleProvider(
        api_key=endpoint.key or _NO_KEY,
        base_url=endpoint.base_url,
        http_client=pool,
        retry_options=HttpRetryOptions(attempts=1),
    )
    # Gemini takes only part of JSON Schema, so it keeps the library's transformer.
    profile = ModelProfile(default_framing_announcement="never")
    return GoogleModel(endpoint.model, provider=provider, profile=profile)


# A connection belongs to the loop that opened it. Each entry also keeps its owner alive.
_pools: dict[
    asyncio.AbstractEventLoop, tuple[httpx2.AsyncClient, AsyncGenerator[httpx2.AsyncClient]]
] = {}


async def pool_of_running_loop() -> httpx2.AsyncClient:
    """The pool that all models share on this loop. It holds no key."""
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        _forget_closed_loops()
        owner = _own_pool(loop)
        _pools[loop] = await anext(owner), owner
    return _pools[loop][0]


async def _own_pool(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[httpx2.AsyncClient]:
    # A loop has no shutdown hook, but it does close the async generators suspended on it.
    pool = httpx2.AsyncClient(timeout=TIMEOUT, limits=_LIMITS, event_hooks={"response": [_bound]})
    try:
        yield pool
    finally:
        _pools.pop(loop, None)
        await pool.aclose()


async def _bound(response: httpx2.Response) -> None:
    bound(response, MAX_RESPONSE_BYTES)


def _forget_closed_loops() -> None:
    """Let go of the loops that were closed by hand, without `shutdown_asyncgens`."""
    for loop in _pools.copy():
        if loop.is_closed():
            _pools.pop(loop, None)
