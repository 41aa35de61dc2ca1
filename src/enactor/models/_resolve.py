"""From `provider:name` to a model, with every check that needs no request."""

import os
from dataclasses import dataclass
from importlib import import_module
from urllib.parse import urlsplit

from enactor._errors import UsageError, missing_extra
from enactor._spelling import nearest
from enactor.models._endpoint import Api, Endpoint
from enactor.models._provider_model import ProviderModel
from enactor.models._scripted import ScriptedModel
from enactor.models._types import Model


@dataclass(frozen=True, slots=True)
class _Provider:
    api: Api
    default_url: str
    url_variable: str
    key_variables: tuple[str, ...]


_OPENAI_URL = "https://api.openai.com/v1"
_RESPONSES = _Provider("openai-responses", _OPENAI_URL, "OPENAI_BASE_URL", ("OPENAI_API_KEY",))
_GEMINI = _Provider(
    "gemini",
    "https://generativelanguage.googleapis.com",
    "GOOGLE_GEMINI_BASE_URL",
    ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
)
_PROVIDERS = {
    "anthropic": _Provider(
        "anthropic", "https://api.anthropic.com", "ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY",)
    ),
    "openai": _RESPONSES,
    "openai-responses": _RESPONSES,
    "openai-chat": _Provider("openai-chat", _OPENAI_URL, "OPENAI_BASE_URL", ("OPENAI_API_KEY",)),
    "gemini": _GEMINI,
    "google": _GEMINI,
    "ollama": _Provider(
        "compatible", "http://localhost:11434/v1", "OLLAMA_BASE_URL", ("OLLAMA_API_KEY",)
    ),
}
_PROVIDER_OF_FAMILY = {"claude": "anthropic", "gpt": "openai", "gemini": "gemini"}


def resolve_model(spec: str | Model, base_url: str | None = None) -> Model:
    """Return the model that `spec` names or is, or raise `UsageError`. Nothing is contacted."""
    if isinstance(spec, str):
        return ProviderModel(resolve_endpoint(spec, base_url))
    if isinstance(spec, ProviderModel):  # resolved already, with this base_url
        return spec
    if not isinstance(spec, Model) or isinstance(spec, type):
        raise UsageError(
            f"A {type(spec).__name__} is not a model: "
            "give 'provider:name', or an object with an async `respond` method."
        )
    if base_url is not None:
        raise UsageError("base_url has no effect on a model object: leave it out.")
    return spec


def model_name(model: Model) -> str:
    """What to call a model in a journal or on a screen."""
    if isinstance(model, ProviderModel):
        return model.endpoint.spec
    return "scripted" if isinstance(model, ScriptedModel) else type(model).__name__


def resolve_endpoint(spec: str, base_url: str | None) -> Endpoint:
    prefix, name = _split(spec)
    provider = _PROVIDERS[prefix]
    if provider is _GEMINI:
        _require_gemini_extra()

    if base_url is not None:
        url = _checked_url(base_url, "base_url")
    else:
        url = os.environ.get(provider.url_variable) or provider.default_url
        url = _checked_url(url, provider.url_variable)

    is_own_server = provider.api not in ("anthropic", "gemini") and not _is_openai(url)
    key_variable, key = _find_key(provider)
    if not key and not is_own_server:
        raise UsageError(f"{spec} needs an API key: set {key_variable}.")
    api = "compatible" if prefix == "openai" and is_own_server else provider.api
    return Endpoint(prefix, name, api, url, key_variable, key)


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


def _is_openai(url: str) -> bool:
    return f".{urlsplit(url).hostname}".endswith(".api.openai.com")


def _find_key(provider: _Provider) -> tuple[str, str]:
    for variable in provider.key_variables:
        if key := os.environ.get(variable, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise UsageError(f"{variable} holds a character that no key has: set it again.")
            return variable, key
    return provider.key_variables[0], ""


def _require_gemini_extra() -> None:
    try:
        import_module("google.genai")
    except ImportError:
        raise missing_extra("Gemini", "gemini") from None
