"""`model_settings`, checked against the library's own declarations. It would ignore a bad key."""

import math
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from types import GenericAlias, ModuleType
from typing import Any, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from typing_extensions import is_typeddict

from enactor._errors import UsageError
from enactor._text import nearest
from enactor.models._adapter.library import members
from enactor.models._endpoint import Endpoint

_STAND_INS = ("function", "test")  # the systems of the library's models for tests
_LEAST = {"max_tokens": 1, "max_retries": 0, "temperature": 0, "top_p": 0, "top_k": 0}
_SAMPLING = ("temperature", "top_p", "top_k")
_REFUSES_SAMPLING = ("anthropic_disallows_sampling_settings", "google_ignores_sampling_params")
_ANTHROPIC_CACHING = {
    "anthropic_cache_tool_definitions": True,
    "anthropic_cache_instructions": True,
    "anthropic_cache_messages": True,
}


def check(settings: Mapping[str, Any], model: Model | None, spec: str) -> None:
    """None, or a stand-in, takes any provider's settings, so that tests can use the real ones."""
    for key, value in settings.items():
        if fault := fault_of(key, value, model, spec):
            raise UsageError(f"model_settings: {fault}")
    if model and members(model) == [model] and (asked := settings.keys() & _SAMPLING):
        try:
            sent, _ = model.prepare_request(
                with_sampling(settings, model), ModelRequestParameters()
            )
        except UserError as error:
            raise UsageError(f"model_settings: {error}") from None
        kept = () if _reasons_at_openai(model, settings) else sent or ()
        if dropped := sorted(asked.difference(kept)):
            raise UsageError(
                f"model_settings: {spec} would ignore {dropped[0]!r} while it thinks, or beside "
                "another sampling setting. Leave one of them out."
            )


def _reasons_at_openai(model: Model, settings: Mapping[str, Any]) -> bool:
    """The library drops the sampling settings of such a request only as it sends it."""
    profile: Mapping[str, Any] = model.profile
    given = {**(model.settings or {}), **settings}
    usual = given.get("thinking", profile.get("thinking_enabled_by_default", False))
    is_off = given.get("openai_reasoning_effort", usual) in (False, "none")
    is_forced = profile.get("thinking_always_enabled")
    return bool(profile.get("openai_supports_reasoning") and (is_forced or not is_off))


def fault_of(key: str, value: object, model: Model | None, spec: str) -> str | None:
    """One member of a fallback model is enough to make use of a setting."""
    faults = [_fault(key, value, each, spec) for each in (members(model) if model else [None])]
    return faults[0] if all(faults) else None


def with_defaults(endpoint: Endpoint, model: Model) -> dict[str, Any]:
    """What every request to `endpoint` is sent with."""
    settings = dict(endpoint.settings)
    settings.pop("max_retries", None)  # Enactor does the retrying
    if endpoint.is_object:
        if not any("max_retries" in each.unsupported_settings for each in members(model)):
            settings["max_retries"] = 0
    elif endpoint.api == "openai-responses":
        # By default OpenAI keeps the conversation. Reasoning comes back encrypted instead.
        settings.setdefault("openai_store", False)
    elif endpoint.api == "anthropic" and not any(
        key.startswith(("cache", "anthropic_cache")) for key in settings
    ):
        settings |= _ANTHROPIC_CACHING
    return settings


def with_sampling(settings: Mapping[str, Any], model: Model) -> Any:
    """Only the older version of Anthropic's API has these. In the newer, the library drops them."""
    is_anthropic = all(each.system == "anthropic" for each in members(model))
    if not (is_anthropic and settings.keys() & _SAMPLING):
        return settings
    headers = settings.get("extra_headers") or (model.settings or {}).get("extra_headers", {})
    return {**settings, "extra_headers": {"anthropic-version": "2023-06-01", **headers}}


def _fault(key: str, value: object, model: Model | None, spec: str) -> str | None:
    if model is not None and model.system in _STAND_INS:
        model = None
    kinds = [ModelSettings, *(_classes_of(model) if model else _classes_by_prefix(key))]
    declared = {name: kind for kind in reversed(kinds) for name in kind.__annotations__}
    if key not in declared:
        return _unknown(key, declared, spec)
    if model and key != "max_retries" and _lacks(model, key, value):
        return f"{spec} has no setting {key!r}, and would ignore it. {_instead(key, declared)}"
    if key == "tool_choice" and value != "auto":
        return "'tool_choice' would hold for every step, so that no run could end. Leave it out."
    return _bad_value(key, value, declared[key])


def _lacks(model: Model, key: str, value: object) -> bool:
    profile: Mapping[str, Any] = model.profile
    if key in _SAMPLING and any(map(profile.get, _REFUSES_SAMPLING)):
        return True
    if key == "thinking" and value:
        return not (profile.get("supports_thinking") or profile.get("thinking_always_enabled"))
    return key in {
        *model.unsupported_settings,
        *profile.get("openai_unsupported_model_settings", ()),
    }


def _instead(key: str, declared: Iterable[str]) -> str:
    if key == "thinking" and (own := [name for name in declared if name.endswith("_effort")]):
        return f"Leave it out, or send {own[0]!r}."
    return "Leave it out."


def _unknown(key: str, declared: Iterable[str], spec: str) -> str:
    names = list(declared)
    meant = [name for name in names if name.endswith(f"_{key}")] or nearest(key, names, cutoff=0.75)
    remedy = f"Did you mean {meant[0]!r}?" if meant else f"It has: {', '.join(sorted(names))}."
    return f"{spec} has no setting {key!r}. {remedy}"


def _bad_value(key: str, value: object, kind: type) -> str | None:
    # No value is quoted, since it may be a header.
    with suppress(NameError, PydanticUserError):  # a type that only a type checker can read
        config = ConfigDict(arbitrary_types_allowed=True)
        listed: Any = GenericAlias(list, get_type_hints(kind)[key])  # a TypedDict takes no config
        adapter = TypeAdapter(listed, config=config)
        try:
            # Not strictly at first: a config file or the journal has a word for an SDK's enum.
            [read] = adapter.validate_python([value], extra="forbid")
            if isinstance(value, bool) or (isinstance(value, str | int | float) and read != value):
                adapter.validate_python([value], strict=True)
        except ValidationError as error:
            return f"{key!r} is not valid: {_reasons(error)}."
    if isinstance(value, float) and not math.isfinite(value):
        return f"{key!r} must be a finite number."
    if isinstance(value, int | float) and value < _LEAST.get(key, value):
        return f"{key!r} must be at least {_LEAST[key]}."
    return None


def _reasons(error: ValidationError) -> str:
    reasons = [
        f"{each['loc'][-1]}: {each['msg']}"
        if each["type"] in ("extra_forbidden", "missing")
        else each["msg"]
        for each in error.errors()
    ]
    return "; or ".join(list(dict.fromkeys(reasons))[:4])


def _classes_of(model: Model) -> list[type]:
    """A model's class is declared beside that of its settings, mostly under the same name."""
    found = []
    for parent in type(model).__mro__:
        beside = _classes_in(sys.modules.get(parent.__module__))
        found += [
            each for each in beside if each.__name__ == f"{parent.__name__}Settings"
        ] or beside
    return found


def _classes_by_prefix(key: str) -> list[type]:
    if (prefix := key.partition("_")[0]).isidentifier():
        with suppress(ImportError):
            return _classes_in(import_module(f"pydantic_ai.models.{prefix}"))
    return []


def _classes_in(module: ModuleType | None) -> list[type]:
    common = ModelSettings.__annotations__.keys()
    typed = (each for each in list(vars(module).values()) if is_typeddict(each)) if module else ()
    return [each for each in typed if each.__annotations__.keys() > common]
