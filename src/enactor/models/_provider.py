"""From `provider:name` to a model, with every check that needs no request; and its window."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from enactor._errors import UsageError, missing_extra
from enactor._loading import loading
from enactor._text import BYTES_PER_TOKEN, nearest
from enactor.models._endpoint import Api, Endpoint, RequestSettings
from enactor.models._keys import KEY_VARIABLE, checked_url, find_key, is_within
from enactor.models._request_loop import OnText, on_request_loop, request_loop
from enactor.models._scripted import ScriptedModel
from enactor.models._types import ContextOverflow, Model, Reply, Request

if TYPE_CHECKING:
    from pydantic_ai.models import Model as LibraryModel

    from enactor.models._adapter.client import ProviderClient


_PROVIDER_OF_FAMILY = {"claude": "anthropic", "gpt": "openai", "gemini": "gemini"}
_OTHER_NAMES = {
    **dict.fromkeys(("vertex", "vertexai", "vertex-ai", "google-vertex"), "google-cloud"),
    "google-gla": "google",
    "aws": "bedrock",
    "grok": "xai",
}

_STATED = re.compile(
    r"> (\d+) maximum|maximum (?:context|prompt) length is (\d+)|tokens allowed \((\d+)\)"
    r"|context (?:size|length) \((\d+)|context length (?:of|is) only (\d+)"
    r"|maximum (?:model|allowed) length (?:of |\()(\d+)|with (\d+) maximum context"
)
_PRICE_LIST_NAMES = {
    **dict.fromkeys(("gemini", "google-cloud"), "google"),
    **dict.fromkeys(("openai-chat", "openai-responses"), "openai"),
    "azure-responses": "azure",
    "bedrock": "aws",
    "xai": "x-ai",
}


class ProviderModel:
    """A model at an endpoint, usable from any thread and any event loop."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.served_window: int | None = None  # in tokens, once the server has said
        self._client: tuple[object, ProviderClient] | None = None  # after the loop that made it

    async def respond(self, request: Request, on_text: OnText | None = None) -> Reply:
        reply = await self.respond_with(request, on_text, RequestSettings())
        if self.endpoint.is_ollama:
            await self._require_whole(request)
        return reply

    async def respond_with(
        self, request: Request, on_text: OnText | None, overrides: RequestSettings
    ) -> Reply:
        respond = functools.partial((await self.client()).respond, request, overrides)
        # The connections of the user's own client belong to the user's loop.
        return await (
            respond(on_text) if self.endpoint.is_object else on_request_loop(respond, on_text)
        )

    async def _require_whole(self, request: Request) -> None:
        """Ollama drops what does not fit and answers anyway. It can tell once a model is loaded."""
        if not self.served_window:
            client = await self.client()
            self.served_window = await on_request_loop(lambda _: client.loaded_window())
        if self.served_window and _tokens_in(request) > self.served_window:
            raise ContextOverflow(
                f"{self.endpoint.spec}: the conversation is too long (the server's maximum context "
                f"length is {self.served_window} tokens). Raise its OLLAMA_CONTEXT_LENGTH."
            )

    async def client(self) -> ProviderClient:
        return self._made_client() or await on_request_loop(self._make_client)

    def _made_client(self) -> ProviderClient | None:
        """A forked child has a loop of its own, and cannot use its parent's connections."""
        return self._client[1] if self._client and self._client[0] is request_loop() else None

    async def _make_client(self, _: object) -> ProviderClient:
        # Loading an SDK takes about a second, which only a request should have to pay.
        with loading():
            from enactor.models._adapter.client import ProviderClient

            client = self._made_client() or ProviderClient(self.endpoint)
        self._client = request_loop(), client
        return client


def _tokens_in(request: Request) -> int:
    texts = [request.instructions, *(f"{t.description}{t.parameters}" for t in request.tools)]
    for message in request.messages:
        calls = message.calls if isinstance(message, Reply) else ()
        texts += [message.text, *(call.arguments for call in calls)]
    return sum(len(text.encode(errors="replace")) for text in texts) // BYTES_PER_TOKEN


@dataclass(frozen=True, slots=True)
class _Provider:
    api: Api
    default_url: str
    url_variable: str
    key_variables: tuple[str, ...]
    domain: str


_RESPONSES = _Provider(
    "openai-responses",
    "https://api.openai.com/v1",
    "OPENAI_BASE_URL",
    ("OPENAI_API_KEY",),
    "api.openai.com",
)
_GEMINI = _Provider(
    "gemini",
    "https://generativelanguage.googleapis.com",
    "GOOGLE_GEMINI_BASE_URL",
    ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "generativelanguage.googleapis.com",
)
_PROVIDERS = {
    "anthropic": _Provider(
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        "api.anthropic.com",
    ),
    "openai": _RESPONSES,
    "openai-responses": _RESPONSES,
    "openai-chat": replace(_RESPONSES, api="openai-chat"),
    "gemini": _GEMINI,
    "google": _GEMINI,
    "ollama": _Provider(
        "compatible",
        "http://localhost:11434/v1",
        "OLLAMA_BASE_URL",
        ("OLLAMA_API_KEY",),
        "ollama.com",
    ),
}


def resolve_model(
    spec: str | Model | LibraryModel,
    base_url: str | None = None,
    api_key: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """Return the model that `spec` names or is, or raise `UsageError`. Nothing is contacted."""
    if isinstance(spec, str):
        return ProviderModel(resolve_endpoint(spec, base_url, api_key, settings))
    if isinstance(spec, ProviderModel):  # resolved already, with this base_url and these settings
        return spec
    is_librarys = any(each.__module__ == "pydantic_ai.models" for each in type(spec).__mro__)
    if not (is_librarys or isinstance(spec, Model)) or isinstance(spec, type):
        raise UsageError(
            f"A {type(spec).__name__} is not a model: give 'provider:name', a Pydantic AI model, "
            "or an object with an async `respond` method."
        )
    for name, given in (("base_url", base_url), ("api_key", api_key)):
        if given is not None:
            raise UsageError(f"{name} has no effect on a model object: leave it out.")
    if not isinstance(spec, Model):
        from enactor.models._adapter.library import object_endpoint

        return ProviderModel(_with_settings(object_endpoint(spec), settings))
    if settings and not isinstance(spec, ScriptedModel):
        raise UsageError(f"model_settings has no effect on a {type(spec).__name__}: leave it out.")
    check_settings(settings)
    return spec


def check_settings(settings: Mapping[str, Any] | None) -> None:
    """As far as can be told without knowing the model."""
    if settings:
        from enactor.models._adapter.settings import check

        check(settings, None, "the model")


def resumed_model(model: Model, remembered: Mapping[str, Any]) -> Model:
    """`model` with a run's own settings, but for those that it sets itself or does not have."""
    if not isinstance(model, ProviderModel):
        return model
    endpoint = model.endpoint
    if remembered.keys() <= endpoint.settings.keys():
        return model
    from enactor.models._adapter.sdks import sdk_model
    from enactor.models._adapter.settings import fault_of

    built = sdk_model(endpoint)
    kept = {k: v for k, v in remembered.items() if not fault_of(k, v, built, endpoint.spec)}
    return ProviderModel(replace(endpoint, settings={**kept, **endpoint.settings}))


def model_name(model: Model) -> str:
    """What to call a model in a journal or on a screen."""
    if isinstance(model, ProviderModel):
        return model.endpoint.spec
    return "scripted" if isinstance(model, ScriptedModel) else type(model).__name__


def resolve_endpoint(
    spec: str,
    base_url: str | None,
    api_key: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Endpoint:
    prefix, colon, name = (part.strip() for part in spec.partition(":"))
    if not name and (colon or prefix in _PROVIDERS):
        raise UsageError(f"{spec!r} names no model: write '{prefix}:NAME'.")
    if prefix in _PROVIDERS:
        return _with_settings(_own_endpoint(prefix, name, base_url, api_key), settings)
    known = list(_PROVIDERS)
    if name:
        from enactor.models._adapter.library import named_endpoint, provider_names

        if endpoint := named_endpoint(prefix, name, base_url, api_key):
            return _with_settings(endpoint, settings)
        known += provider_names()
    raise UsageError(f"The model {spec!r} names no known provider. {_remedy(prefix, name, known)}")


def _with_settings(endpoint: Endpoint, settings: Mapping[str, Any] | None) -> Endpoint:
    if not settings:
        return endpoint
    from enactor.models._adapter.sdks import sdk_model
    from enactor.models._adapter.settings import check

    check(settings, sdk_model(endpoint), endpoint.spec)
    return replace(endpoint, settings=settings)


def _own_endpoint(prefix: str, name: str, base_url: str | None, api_key: str | None) -> Endpoint:
    """These few are resolved without the library, which takes a second to load."""
    provider = _PROVIDERS[prefix]
    if provider is _GEMINI:
        _require_gemini_extra()

    usual_url = os.environ.get(provider.url_variable) or provider.default_url
    if base_url is not None:
        url = checked_url(base_url, "base_url")
    else:
        url = checked_url(usual_url, provider.url_variable)

    is_hosted = is_within(url, provider.domain)
    is_providers = is_hosted or url.rstrip("/") in (usual_url.rstrip("/"), provider.default_url)
    variables = [KEY_VARIABLE, *(provider.key_variables if is_providers else ())]
    if is_hosted and base_url is None:  # the general key is more likely meant for another server
        variables.append(variables.pop(0))
    key_variable, key = find_key(api_key, variables)
    if not key and is_hosted:
        raise UsageError(f"{prefix}:{name} needs an API key: set {key_variable}, or pass api_key.")

    api = "compatible" if prefix == "openai" and not is_hosted else provider.api
    may_be_local = not is_hosted and "gpt-oss" in name.lower()  # its weights are open
    has_list_price = is_providers and api != "compatible" and not may_be_local
    return Endpoint(
        prefix,
        name,
        api,
        url,
        key_variable,
        key,
        is_providers=is_providers,
        has_list_price=has_list_price,
    )


def _remedy(prefix: str, name: str, known: list[str]) -> str:
    meant = (
        [_OTHER_NAMES[prefix]] if prefix in _OTHER_NAMES else nearest(prefix, known, cutoff=0.75)
    )
    if name and meant and meant[0] != prefix:
        return f"Did you mean '{meant[0]}:{name}'?"
    if family := _PROVIDER_OF_FAMILY.get(prefix.partition("-")[0]):
        return f"Did you mean '{family}:{name or prefix}'?"
    return (
        f"Write 'provider:name', with {', '.join(_PROVIDERS)} or another provider of Pydantic AI; "
        "for any compatible server, 'openai:name' with a base_url."
    )


def _require_gemini_extra() -> None:
    with suppress(ImportError):
        if find_spec("google.genai"):
            return
    raise missing_extra("Gemini", "gemini")


def listed_window(model: Model) -> int | None:
    """From the price list. A local server has a window of its own, whatever its model's name."""
    if not isinstance(model, ProviderModel):
        return None
    endpoint = model.endpoint
    if model.served_window or (endpoint.api == "compatible" and not endpoint.has_list_price):
        return model.served_window
    return _look_up(endpoint.provider, endpoint.model)


def stated_window(overflow: ContextOverflow) -> int | None:
    """Most providers name their limit when they refuse a request."""
    found = _STATED.search(str(overflow))
    return int(found[found.lastindex or 0]) if found else None


@functools.cache
def _look_up(provider: str, model: str) -> int | None:
    from genai_prices import Usage, calc_price

    try:
        price = calc_price(Usage(), model, provider_id=_PRICE_LIST_NAMES.get(provider, provider))
    except LookupError:
        return None
    return price.model.context_window
