"""From `provider:name` to a model, with every check that needs no request; and its window."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from enactor._errors import UsageError, missing_extra
from enactor._text import nearest
from enactor.models._endpoint import Api, Endpoint, RequestSettings
from enactor.models._scripted import ScriptedModel
from enactor.models._types import ContextOverflow, Model, Reply, Request

if TYPE_CHECKING:
    from enactor.models._adapter.client import ProviderClient


_BYTES_PER_TOKEN = 4

_KEY_VARIABLE = "ENACTOR_MODEL_API_KEY"

_PROVIDER_OF_FAMILY = {"claude": "anthropic", "gpt": "openai", "gemini": "gemini"}

_STATED = re.compile(
    r"> (\d+) maximum|maximum context length is (\d+)|tokens allowed \((\d+)\)"
    r"|context size \((\d+)|context length of only (\d+)"
)
_PRICE_LIST_NAMES = {"gemini": "google", "openai-chat": "openai", "openai-responses": "openai"}


class ProviderModel:
    """A model at an endpoint, usable from any thread and any event loop."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.served_window: int | None = None  # in tokens, once the server has said
        self._client: ProviderClient | None = None

    async def respond(
        self, request: Request, on_text: Callable[[str], None] | None = None
    ) -> Reply:
        client = await self.client()
        reply = await client.respond(request, on_text)
        if self.endpoint.is_ollama:
            await self._require_whole(request, client)
        return reply

    async def respond_with(
        self, request: Request, on_text: Callable[[str], None] | None, overrides: RequestSettings
    ) -> Reply:
        return await (await self.client()).respond(request, on_text, overrides)

    async def _require_whole(self, request: Request, client: ProviderClient) -> None:
        """Ollama drops what does not fit and answers anyway. It can tell once a model is loaded."""
        self.served_window = self.served_window or await client.loaded_window()
        if self.served_window and _tokens_in(request) > self.served_window:
            raise ContextOverflow(
                f"{self.endpoint.spec}: the conversation is too long (the server's maximum context "
                f"length is {self.served_window} tokens). Raise its OLLAMA_CONTEXT_LENGTH."
            )

    async def client(self) -> ProviderClient:
        # Loading an SDK takes about a second, which only a request should have to pay.
        from enactor.models._adapter.client import ProviderClient
        from enactor.models._adapter.sdks import pool_of_running_loop

        pool = await pool_of_running_loop()
        client = self._client
        if client is None or client.pool is not pool:
            client = self._client = ProviderClient(self.endpoint, pool)
        return client


def _tokens_in(request: Request) -> int:
    texts = [request.instructions, *(f"{t.description}{t.parameters}" for t in request.tools)]
    for message in request.messages:
        calls = message.calls if isinstance(message, Reply) else ()
        texts += [message.text, *(call.arguments for call in calls)]
    return sum(len(text.encode(errors="replace")) for text in texts) // _BYTES_PER_TOKEN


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
    spec: str | Model, base_url: str | None = None, api_key: str | None = None
) -> Model:
    """Return the model that `spec` names or is, or raise `UsageError`. Nothing is contacted."""
    if isinstance(spec, str):
        return ProviderModel(resolve_endpoint(spec, base_url, api_key))
    if isinstance(spec, ProviderModel):  # resolved already, with this base_url
        return spec
    if not isinstance(spec, Model) or isinstance(spec, type):
        raise UsageError(
            f"A {type(spec).__name__} is not a model: "
            "give 'provider:name', or an object with an async `respond` method."
        )
    for name, given in (("base_url", base_url), ("api_key", api_key)):
        if given is not None:
            raise UsageError(f"{name} has no effect on a model object: leave it out.")
    return spec


def model_name(model: Model) -> str:
    """What to call a model in a journal or on a screen."""
    if isinstance(model, ProviderModel):
        return model.endpoint.spec
    return "scripted" if isinstance(model, ScriptedModel) else type(model).__name__


def resolve_endpoint(spec: str, base_url: str | None, api_key: str | None = None) -> Endpoint:
    prefix, name = _split(spec)
    provider = _PROVIDERS[prefix]
    if provider is _GEMINI:
        _require_gemini_extra()

    usual_url = os.environ.get(provider.url_variable) or provider.default_url
    if base_url is not None:
        url = _checked_url(base_url, "base_url")
    else:
        url = _checked_url(usual_url, provider.url_variable)

    parts = urlsplit(url)
    is_hosted = parts.scheme == "https" and f".{parts.hostname}".endswith(f".{provider.domain}")
    is_providers = is_hosted or url.rstrip("/") in (usual_url.rstrip("/"), provider.default_url)
    variables = [_KEY_VARIABLE, *(provider.key_variables if is_providers else ())]
    if is_hosted and base_url is None:  # the general key is more likely meant for another server
        variables.append(variables.pop(0))
    key_variable, key = _find_key(api_key, variables)
    if not key and is_hosted:
        raise UsageError(f"{spec} needs an API key: set {key_variable}, or pass api_key.")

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


def _split(spec: str) -> tuple[str, str]:
    prefix, _, name = spec.strip().partition(":")
    if prefix in _PROVIDERS:
        if not name.strip():
            raise UsageError(f"{spec!r} names no model: write '{prefix}:NAME'.")
        return prefix, name.strip()

    if name and (meant := nearest(prefix, _PROVIDERS, cutoff=0.75)):
        remedy = f"Did you mean '{meant[0]}:{name}'?"
    elif family := _PROVIDER_OF_FAMILY.get(prefix.partition("-")[0]):
        remedy = f"Did you mean '{family}:{name or prefix}'?"
    else:
        remedy = "Write 'provider:name'; for any compatible server, 'openai:name' with a base_url."
    raise UsageError(
        f"The model {spec!r} names no known provider ({', '.join(_PROVIDERS)}). {remedy}"
    )


def _checked_url(url: str, source: str) -> str:
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or " " in url or not url.isprintable():
        # The value is left out because it may hold a password.
        raise UsageError(f"{source} is not an HTTP URL: write it like http://localhost:8000/v1.")
    return url


def _find_key(api_key: str | None, variables: list[str]) -> tuple[str, str]:
    """The key, after the name of its source. An empty `api_key` asks for none to be sent."""
    if api_key is not None and not isinstance(api_key, str):
        raise UsageError(f"api_key must be text, not {type(api_key).__name__}.")
    sources = {name: os.environ.get(name, "") for name in variables}
    for variable, value in (sources if api_key is None else {"api_key": api_key}).items():
        if key := value.strip():
            if not (key.isascii() and key.isprintable()):
                raise UsageError(f"{variable} holds a character that no key has: set it again.")
            return variable, key
    return variables[0], ""


def _require_gemini_extra() -> None:
    try:
        import_module("google.genai")
    except ImportError:
        raise missing_extra("Gemini", "gemini") from None


def listed_window(model: Model) -> int | None:
    """From the price list. A local server has a window of its own, whatever its model's name."""
    if not isinstance(model, ProviderModel):
        return None
    if model.served_window or model.endpoint.api == "compatible":
        return model.served_window
    return _look_up(model.endpoint.provider, model.endpoint.model)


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
