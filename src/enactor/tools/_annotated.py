"""Validation and schemas from annotations, by pydantic."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Mapping
from decimal import Decimal
from inspect import Parameter
from typing import Annotated, Any, NotRequired

import pydantic
import pydantic_core
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from enactor._errors import UsageError
from enactor.guest.wire.tables import library_of
from enactor.guest.wire.values import MAX_DEPTH, CannotCross, is_too_deep, plain
from enactor.tools._conform import mismatches, takes_bytes, with_bytes
from enactor.tools._contract import (
    RETURNS,
    Arguments,
    InvalidArguments,
    Path,
    Schema,
    clip,
    glimpse,
)
from enactor.tools._hints import adapt, described, joined, marked_schema, wording

_EXTRA = "**"  # the field that holds what `**kwargs` takes; no parameter can have this name


class AnnotatedArguments:
    """A function's parameters, validated together as one TypedDict."""

    def __init__(self, declared: list[Parameter]) -> None:
        try:
            self._adapter, self._schema = _compile(declared)
        except Exception as error:
            raise _blame(declared, error) from None
        properties = self._schema["properties"]
        self._wording = {each.name: wording(each.annotation) for each in declared}
        extra = properties.pop(_EXTRA, {}).get("additionalProperties", False)
        if isinstance(extra, dict):
            extra = described(extra, self._wording[declared[-1].name])
        self._schema["additionalProperties"] = extra
        named = [each.name for each in declared if each.kind is not Parameter.VAR_KEYWORD]
        if len(named) != len(properties):
            raise UsageError("every parameter must be in its schema once. Check the aliases.")
        self._name_of = dict(zip(properties, named, strict=True))  # these differ for an alias
        self._takes_bytes = takes_bytes(self._schema)
        self.parameters = {key: key in self._schema.get("required", ()) for key in properties}

    def described(self, descriptions: Mapping[str, str]) -> Schema:
        """The marked schema, with `descriptions` for the parameters that no `Field` describes."""
        properties = dict(self._schema["properties"])
        for key, name in self._name_of.items():
            said = properties[key].get("description", "")
            if name in descriptions and said == self._wording[name]:
                text = joined([descriptions[name], said])
                properties[key] = {**properties[key], "description": text}
        return {**self._schema, "properties": properties}

    def check(self, given: Arguments) -> tuple[Arguments, Arguments]:
        """The canonical arguments and the function's keywords, from plain data."""
        if is_too_deep(given):
            raise InvalidArguments(f"the arguments are nested more than {MAX_DEPTH} deep")
        if self._takes_bytes:
            given = with_bytes(given, [self._schema], self._schema)
        canonical, keywords = self._validate(given)
        if _same(canonical, given):
            return canonical, keywords
        # What is approved or recorded is validated again later, and must then mean the same.
        # A user's validator may not accept its own output; the input is then the stable form.
        try:
            is_stable = _same(self._validate(canonical)[0], canonical)
        except InvalidArguments:
            is_stable = False
        return canonical if is_stable else given, keywords

    def _validate(self, given: Arguments) -> tuple[Arguments, Arguments]:
        if problems := mismatches(given, self._schema):
            raise InvalidArguments.at(problems)
        fields = plain(given)
        if extra := {key: fields.pop(key) for key in given if key not in self._name_of}:
            fields[_EXTRA] = extra
        if clashes := sorted(extra.keys() & self._name_of.values()):
            raise InvalidArguments.at([((key,), "unknown argument") for key in clashes])
        try:
            keywords = self._adapter.validate_python(fields, strict=False)
        except pydantic.ValidationError as error:
            details = error.errors(include_url=False, include_context=False)
            raise InvalidArguments.at([_problem(detail) for detail in details[:10]]) from None
        except Exception as error:  # pydantic lets through most of what a user's validator raises
            raise InvalidArguments.at([((), f"{type(error).__name__}: {error}")]) from error
        keywords.update(keywords.pop(_EXTRA, {}))
        canonical = {
            key: _canonical(value, keywords[self._name_of.get(key, key)], (key,))
            for key, value in given.items()
        }
        return canonical, keywords


def result_schema(hint: Any) -> Schema | None:
    """The marked schema of a return annotation, or None if it says nothing that we can state."""
    try:
        schema = marked_schema(pydantic.TypeAdapter(adapt(hint)), "serialization")
        if said := wording(hint):
            schema = described(schema, said) | {RETURNS: said}
        return schema or None
    except Exception:
        return None


def _compile(declared: list[Parameter]) -> tuple[pydantic.TypeAdapter[Any], Schema]:
    fields = dict(map(_field, declared))
    with warnings.catch_warnings():
        # A default that JSON cannot hold is left out of the schema, which is all we want.
        warnings.simplefilter("ignore", pydantic.json_schema.PydanticJsonSchemaWarning)
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(
            TypedDict("Arguments", fields)  # type: ignore[operator]
        )
        schema = marked_schema(adapter, "validation")
    for parameter in declared:
        if parameter.name in schema["properties"] and _is_json(parameter.default):
            default = pydantic_core.to_jsonable_python(parameter.default)
            schema["properties"][parameter.name]["default"] = default
    return adapter, schema


def _field(parameter: Parameter) -> tuple[str, Any]:
    hint = adapt(parameter.annotation)
    if parameter.kind is Parameter.VAR_KEYWORD:
        return _EXTRA, NotRequired[dict[str, hint]]  # type: ignore[valid-type]
    if isinstance(parameter.default, FieldInfo):
        return parameter.name, Annotated[hint, parameter.default]
    if parameter.default is Parameter.empty and parameter.kind is not Parameter.VAR_POSITIONAL:
        return parameter.name, hint
    return parameter.name, NotRequired[hint]  # the function applies its own default


def _is_json(default: Any) -> bool:
    if default is Parameter.empty or isinstance(default, FieldInfo):
        return False
    try:
        pydantic_core.from_json(pydantic_core.to_json(plain(default)), allow_inf_nan=False)
    except (ValueError, pydantic_core.PydanticSerializationError):
        return False
    return True


def _blame(declared: list[Parameter], error: Exception) -> UsageError:
    """Name the parameter that pydantic could not handle."""
    subject = "its parameters"
    for parameter in declared:
        try:
            _compile([parameter])
        except Exception as own:
            subject, error = f"the annotation of {parameter.name!r}", own
            break
    cause = clip(str(error).partition("\n")[0].partition(". ")[0].rstrip("."), 300)
    return UsageError(
        f"{subject} cannot be described to a model ({cause}). Use plain data types, "
        "a dataclass, a TypedDict or a pydantic model, or fix the value with functools.partial."
    )


def _problem(detail: pydantic_core.ErrorDetails) -> tuple[Path, str]:
    path = tuple(step for step in detail["loc"] if step != _EXTRA)
    if detail["type"] == "missing":
        return path, "required, but missing"
    return path, f"{clip(detail['msg'], 300)}, got {glimpse(detail['input'])}"


def _same(left: Any, right: Any) -> bool:
    """Equality of plain data, under which 1 is not 1.0 and NaN is NaN."""
    if type(left) is not type(right):
        return False
    if type(left) is dict:
        return left.keys() == right.keys() and all(_same(left[key], right[key]) for key in left)
    if type(left) in (list, tuple):
        return len(left) == len(right) and all(map(_same, left, right))
    if type(left) in (float, Decimal):
        return str(left) == str(right)
    return bool(left == right)


def _canonical(given: Any, rich: Any, path: Path) -> Any:
    """`rich` as plain data of its own, with only the keys that `given` has."""
    if isinstance(rich, pydantic.RootModel):
        rich = rich.root
    if library_of(rich):  # in the form in which it came
        return given
    if type(given) is dict:
        fields = _fields(rich)
        if given.keys() <= fields.keys():
            return {key: _canonical(item, fields[key], (*path, key)) for key, item in given.items()}
        if isinstance(rich, Mapping) and len(rich) == len(given):  # the keys were coerced
            pairs = zip(given.items(), rich.items(), strict=True)
            return {
                _canonical(key, new_key, path): _canonical(item, new_item, (*path, key))
                for (key, item), (new_key, new_item) in pairs
            }
        if isinstance(rich, Mapping) and len(rich) < len(given):
            _refuse_merged_keys(given, rich, path)
    elif type(given) in (list, tuple) and type(rich) in (list, tuple) and len(given) == len(rich):
        return type(rich)(map(_canonical, given, rich, ((*path, n) for n in range(len(rich)))))
    try:
        return plain(rich)
    except (CannotCross, TypeError):  # a secret, say, or a set of frozen models
        return given


def _refuse_merged_keys(given: dict[Any, Any], rich: Mapping[Any, Any], path: Path) -> None:
    """pydantic keeps the last of `1` and `"1"`. Fewer keys prove nothing: validators drop some."""
    firsts: dict[Any, Any] = {}
    converter = functools.cache(pydantic.TypeAdapter)
    kinds = dict.fromkeys(map(type, rich))
    for key in given:
        converted = key
        for kind in kinds:
            if converted not in rich:
                with contextlib.suppress(Exception):  # it is no key of that kind
                    converted = converter(kind).validate_python(key)
        if converted in rich and (first := firsts.setdefault(converted, key)) is not key:
            problem = f"the keys {glimpse(first)} and {glimpse(key)} are the same. Give one"
            raise InvalidArguments.at([(path, problem)])


def _fields(rich: Any) -> Mapping[Any, Any]:
    """The values in a mapping, model or dataclass, under the keys that a call uses."""
    if isinstance(rich, Mapping):
        return rich
    if isinstance(rich, pydantic.BaseModel):
        values = dict(rich)
    elif dataclasses.is_dataclass(rich):
        values = {each.name: getattr(rich, each.name, None) for each in dataclasses.fields(rich)}
    else:
        return {}
    infos = getattr(type(rich), "__pydantic_fields__", {})
    return values | {
        info.validation_alias: values[name]
        for name, info in infos.items()
        if isinstance(info.validation_alias, str) and name in values
    }
