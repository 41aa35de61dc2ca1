"""Annotations as pydantic takes them, and their schemas marked with the types that code sees."""

import functools
import operator
import sys
import typing
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required

import pydantic
import typing_extensions
from pydantic.json_schema import JsonSchemaMode

from enactor.tools._contract import PYTHON_TYPE, Schema
from enactor.tools._schema_walk import edited
from enactor.tools._wording import WordedSchema

# pydantic's names for the types that the codec carries as themselves, and Python's.
_NATIVE = {
    name.lower(): name
    for name in (
        *("bytes", "date", "datetime", "Decimal", "time", "timedelta", "UUID"),
        *("frozenset", "set", "tuple"),
    )
}


def adapt(hint: Any, twins: dict[type, Any] | None = None) -> Any:
    """`hint`, with stand-ins for the types that cross although pydantic does not know them."""
    twins = {} if twins is None else twins
    if sys.version_info < (3, 12) and typing.is_typeddict(hint):
        return twins.get(hint) or _twin(hint, twins)
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if stand_in := _data_stand_in(origin or hint):
        return stand_in
    if origin is None or origin is Literal:
        return hint
    adapted = tuple(adapt(argument, twins) for argument in arguments)
    if all(map(operator.is_, adapted, arguments)):
        return hint
    if origin is UnionType:
        return functools.reduce(operator.or_, adapted)
    return origin[adapted if len(adapted) > 1 else adapted[0]]


def marked_schema(adapter: pydantic.TypeAdapter[Any], mode: JsonSchemaMode) -> Schema:
    """The adapter's JSON Schema with `PYTHON_TYPE` marks. Records that it takes are closed."""
    schema = adapter.json_schema(mode=mode, schema_generator=_Generator)
    return edited(schema, _close) if mode == "validation" else schema


def bytes_as_shown(schema: Schema) -> None:
    """Edit a marked schema of bytes into the form that they have in a typed call's result."""
    if schema.get(PYTHON_TYPE) == "bytes" and schema.get("type") == "string":
        schema.pop("format", None)
        schema.update(type="object", properties={"base64": {"type": "string"}}, required=["base64"])


class _Generator(WordedSchema):
    def generate_inner(self, schema: Any) -> Schema:
        result = super().generate_inner(schema)
        is_replaced = self.mode == "serialization" and _runs(schema.get("serialization"))
        if schema["type"] in _NATIVE and "$ref" not in result and not is_replaced:
            result[PYTHON_TYPE] = _NATIVE[schema["type"]]
        return result

    def dict_schema(self, schema: Any) -> Schema:
        result = super().dict_schema(schema)
        keys = schema.get("keys_schema", {"type": "any"})["type"]
        if keys in ("int", "float", "bool", *_NATIVE):
            result[PYTHON_TYPE] = _NATIVE.get(keys, keys)  # on an object, the type of its keys
        return result

    def ser_schema(self, schema: Any) -> Schema | None:
        return super().ser_schema(schema) if _runs(schema) else None

    def field_is_required(self, field: Any, total: bool) -> bool:
        has_default = field["schema"]["type"] == "default"
        if field["type"] != "typed-dict-field":
            return self.mode == "serialization" or not has_default
        return not has_default and super().field_is_required(field, total)

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value


def _runs(serializer: Any) -> bool:
    """Results are dumped in Python mode, where a serializer meant for JSON does not run."""
    return serializer is not None and not serializer.get("when_used", "").startswith("json")


def _close(schema: Schema) -> None:
    """pydantic drops unknown fields unless a model allows them; we refuse them."""
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)


def _twin(original: Any, twins: dict[type, Any]) -> Any:
    """Before Python 3.12, pydantic takes only the TypedDict of `typing_extensions`."""
    hints = typing.get_type_hints(original, include_extras=True)
    twin = twins[original] = typing_extensions.TypedDict(original.__name__, {})  # type: ignore[operator]
    twin.__doc__, twin.__module__ = original.__doc__, original.__module__
    twin.__required_keys__ = original.__required_keys__
    if hasattr(original, "__pydantic_config__"):
        twin.__pydantic_config__ = original.__pydantic_config__
    for key, hint in hints.items():  # filled in last, since a field may refer to the class
        adapted = adapt(hint, twins)
        if typing.get_origin(adapted) not in (Required, NotRequired):
            adapted = (Required if key in original.__required_keys__ else NotRequired)[adapted]
        twin.__annotations__[key] = adapted
    return twin


def _data_stand_in(hint: Any) -> Any:
    """numpy and pandas values cross as lists. Neither is imported unless the user did so."""
    pandas, numpy = sys.modules.get("pandas"), sys.modules.get("numpy")
    if pandas and hint is pandas.DataFrame:
        return Annotated[list[dict[str, Any]], pydantic.AfterValidator(lambda rows: hint(rows))]
    if numpy and hint is numpy.ndarray:
        return Annotated[list[Any], pydantic.AfterValidator(lambda items: numpy.array(items))]
    if numpy and isinstance(hint, type) and issubclass(hint, numpy.integer | numpy.floating):
        return int if issubclass(hint, numpy.integer) else float
    return None
