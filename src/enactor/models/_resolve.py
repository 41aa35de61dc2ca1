"""From `provider:name` to a model, with every check that needs no request."""

import os
from dataclasses import dataclass, replace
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
    domain: str


_KEY_VARIABLE = "ENACTOR_MODEL_API_KEY"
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
_PROVIDER_OF_FAMILY = {"claude": "anthropic", "gpt": "openai", "gemini": "gemini"}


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
