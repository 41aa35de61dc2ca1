"""Endpoints for what Pydantic AI has of its own: its providers by name, and its model objects."""

import inspect
import pkgutil
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pydantic_ai import providers
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from enactor._errors import UsageError
from enactor.models._adapter.failures import CLOUD_SDKS
from enactor.models._adapter.sdks import adapted, pool_for
from enactor.models._endpoint import Api, Endpoint, without_query
from enactor.models._keys import KEY_VARIABLE, NO_KEY, checked_url, find_key, is_within

_APIS: dict[str, Api] = {
    "AnthropicModel": "anthropic",
    "GoogleModel": "gemini",
    "OpenAIChatModel": "compatible",
    "OpenAIResponsesModel": "openai-responses",
}
# Of the providers that do not list theirs in `credential_env_vars`.
_KEY_VARIABLES = {
    "azure": ("AZURE_OPENAI_API_KEY",),
    "azure-responses": ("AZURE_OPENAI_API_KEY",),
    "cloudflare": ("CLOUDFLARE_API_TOKEN",),
    "gateway": ("PYDANTIC_AI_GATEWAY_API_KEY", "PAIG_API_KEY"),
    "github": ("GITHUB_API_KEY",),
    "snowflake": ("SNOWFLAKE_TOKEN",),
    "vllm": ("VLLM_API_KEY",),
}
# These sign in with the machine's own identity, which a key meant for another must not displace.
_CLOUDS = ("bedrock", "bedrock-mantle", "google-cloud")
_AZURE_DOMAINS = ("openai.azure.com", "ai.azure.com", "cognitiveservices.azure.com")
_SELF_HOSTED = ("litellm", "vllm")
_ADDED_BY_THE_SDK = {"groq": "/openai/v1", "mistral": "/v1"}
_URL_PARAMETERS = ("base_url", "azure_endpoint", "api_base")
_KEY_PARAMETERS = ("api_key", "token")
_ALSO_TAKE_THE_POOL = ("cloudflare", "google-cloud", "google-interactions", "mistral")


def provider_names() -> list[str]:
    modules = (module.name for module in pkgutil.iter_modules(providers.__path__))
    return [name.replace("_", "-") for name in modules if not name.startswith("_")]


def named_endpoint(
    prefix: str, name: str, base_url: str | None, api_key: str | None
) -> Endpoint | None:
    """None if the library has no such provider."""
    with _explained(f"{prefix}:{name}"):
        try:
            kind = providers.infer_provider_class(prefix)
        except ValueError:
            return None
        make = _maker(prefix, kind)
        url = None if base_url is None else checked_url(base_url, "base_url")
        is_providers = url is None or _is_providers(prefix, make, url)
        own = _KEY_VARIABLES.get(prefix.partition("/")[0], kind.credential_env_vars)
        variables = [*own, KEY_VARIABLE] if url is None else [KEY_VARIABLE, *own]
        variable, key = find_key(api_key, variables if is_providers else [KEY_VARIABLE])
        takes_key = _parameter(make, _KEY_PARAMETERS) and prefix not in _CLOUDS
        if url is None and api_key is None and not takes_key:
            variable, key = "", ""
        sent = key or (None if is_providers and api_key is None else NO_KEY)
        build = partial(_build, prefix, name, make, url, sent)
        model = build()
    return Endpoint(
        prefix,
        name,
        _api_of(model),
        url or model.base_url or "",
        variable,
        key,
        is_providers=is_providers,
        has_list_price=is_providers and prefix not in _SELF_HOSTED,
        build=build,
    )


def object_endpoint(model: Model) -> Endpoint:
    return Endpoint(
        model.system,
        model.model_name,
        _api_of(model),
        model.base_url or "",
        "",
        "",
        build=lambda: model,
        class_name=type(model).__name__,
    )


def members(model: Model) -> list[Model]:
    """The models that do the work of `model`, which may only wrap them."""
    if isinstance(model, FallbackModel):
        return [member for each in model.models for member in members(each)]
    return members(model.wrapped) if isinstance(model, WrapperModel) else [model]


def _api_of(model: Model) -> Api:
    apis = {_own_api(member) for member in members(model)}
    return apis.pop() if len(apis) == 1 else "other"


def _own_api(model: Model) -> Api:
    # By name, since to import a class is to import its SDK.
    known = [_APIS[each.__name__] for each in type(model).__mro__ if each.__name__ in _APIS]
    api: Api = known[0] if known else "other"
    is_openai = is_within(model.base_url or "", "api.openai.com")
    return "openai-chat" if api == "compatible" and is_openai else api


@contextmanager
def _explained(spec: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        extra = re.search(r"pydantic-ai-slim\[[\w,-]+\]", str(error))
        remedy = f'an extra: pip install "{extra[0]}"' if extra else f"a package: {error}"
        raise UsageError(f"{spec} needs {remedy}") from None
    except UserError as error:
        cause = str(error).partition(" To try Pydantic AI")[0]
        cause = re.sub(r"pass it via `\w+\((?:\.\.\., )?(\w+)=\.\.\.\)`", r"pass \1", cause)
        raise UsageError(f"{spec} cannot be used. {cause}") from None
    except Exception as error:
        if not type(error).__module__.startswith(CLOUD_SDKS):
            raise
        raise UsageError(f"{spec} cannot sign in. {error}") from None


def _maker(prefix: str, kind: Callable[..., Any]) -> Callable[..., Any]:
    if not prefix.startswith("gateway/"):
        return kind
    from pydantic_ai.providers.gateway import gateway_provider

    return partial(gateway_provider, prefix.removeprefix("gateway/"))


def _parameter(make: Callable[..., Any], spellings: tuple[str, ...]) -> str | None:
    return next((name for name in spellings if name in inspect.signature(make).parameters), None)


def _is_providers(prefix: str, make: Callable[..., Any], url: str) -> bool:
    """Whether the provider would go to `url` of its own accord."""
    if prefix.startswith("azure") and is_within(url, *_AZURE_DOMAINS):
        return True
    if prefix not in _CLOUDS:
        with suppress(UserError):  # it has no address of its own
            usual = _provider(prefix, make, None, NO_KEY).base_url
            return bool(f"{usual.rstrip('/')}/".startswith(f"{_address(prefix, url)}/"))
    return False


def _address(prefix: str, url: str) -> str:
    return without_query(url).rstrip("/").removesuffix(_ADDED_BY_THE_SDK.get(prefix, ""))


def _provider(prefix: str, make: Callable[..., Any], url: str | None, key: str | None) -> Any:
    arguments: dict[str, Any] = {}
    address = url and _address(prefix, url)
    for label, spellings, value in [
        ("base_url", _URL_PARAMETERS, address),
        ("api_key", _KEY_PARAMETERS, key),
    ]:
        if value and not (parameter := _parameter(make, spellings)):
            raise UserError(f"Its provider takes no {label}: give a Pydantic AI model object.")
        if value:
            arguments[str(parameter)] = value

    query = urlsplit(url or "").query
    if address and "azure_endpoint" in arguments:
        arguments["azure_endpoint"] = re.sub(r"/openai(/deployments/.*)?/?$", "", address)
        arguments["api_version"] = parse_qs(query).get("api-version", [None])[0]
    # The others need another kind of client, or would put their credentials on the shared one.
    is_plain_openai = _parameter(make, ("openai_client",)) and _parameter(make, _KEY_PARAMETERS)
    if is_plain_openai or prefix in _ALSO_TAKE_THE_POOL:
        arguments["http_client"] = pool_for(url or "")
    elif query:
        raise UserError("Its provider takes no query in base_url.")
    return make(**arguments)


def _build(
    prefix: str, name: str, make: Callable[..., Any], url: str | None, key: str | None
) -> Model:
    if prefix == "litellm" and url is None:  # it would fall back on OpenAI's address
        raise UserError("Pass the address of its proxy as base_url.")
    provider = _provider(prefix, make, url, key)
    return adapted(infer_model(f"{prefix}:{name}", lambda _: provider), provider)
