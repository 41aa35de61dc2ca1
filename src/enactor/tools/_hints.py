"""Annotations as pydantic takes them, and schemas with the types and words that it leaves out.

The words are `Annotated` text and enums' names. They go into descriptions, which are no part of
the hash that an approval is bound to.
"""

import contextlib
import enum
import functools
import operator
import re
import sys
import typing
from collections.abc import Iterable, Iterator, Mapping
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required

import pydantic
import typing_extensions
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from enactor.tools._contract import PYTHON_TYPE, Schema
from enactor.tools._schemas import edited
from enactor.tools._tables import stand_in_for_table

_QUALIFIERS = (Annotated, typing.NotRequired, typing.Required)
_RECORDS = ("model", "dataclass", "typed-dict")
_HOLD_FIELDS = ("model-fields", "dataclass-args", "typed-dict")


class WordedSchema(GenerateJsonSchema):
    """Describes each field of each record with the wording of its annotation."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._hints: Mapping[str, Any] = {}  # of the record that was entered last
        self._field_hints: dict[int, Any] = {}

    def generate_inner(self, schema: Any) -> Schema:
        if schema["type"] in _RECORDS:
            self._hints = _hints_of(schema.get("cls"))
        if schema["type"] in _HOLD_FIELDS:
            fields = schema["fields"]
            named = fields if isinstance(fields, dict) else {each["name"]: each for each in fields}
            self._field_hints |= {id(field): self._hints.get(name) for name, field in named.items()}
        return described(super().generate_inner(schema), wording(self._field_hints.get(id(schema))))


def wording(hint: Any) -> str:
    """The words in `hint`. Those in a record's fields are left to the record."""
    return joined(_texts(hint, ()))


def described(schema: Schema, text: str) -> Schema:
    """`schema`, with `text` after any description that it has."""
    return (
        schema | {"description": joined([schema.get("description", ""), text])} if text else schema
    )


def joined(texts: Iterable[str]) -> str:
    """Each text once, as sentences."""
    whole = ""
    for text in filter(None, map(str.strip, texts)):
        if text.startswith(whole):
            whole = text
        elif not re.search(rf"(?:^|[.!?] ){re.escape(text)}(?:[.!?]|$)", whole):
            whole += f"{'' if whole.endswith(tuple('.!?')) else '.'} {text}"
    return whole


def _texts(hint: Any, within: tuple[Any, ...]) -> Iterator[str]:
    if hint is None or any(hint is outer for outer in within):
        return
    within = (*within, hint)
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    kind = origin or hint
    if origin is Annotated:
        # pydantic states the description of a field's own `Field`.
        is_own = all(typing.get_origin(outer) in _QUALIFIERS for outer in within)
        notes = [each for each in arguments[1:] if not (is_own and isinstance(each, FieldInfo))]
        yield from map(_text_of, notes)
        yield from _texts(arguments[0], within)
    elif origin is Literal:
        yield _names(each for each in arguments if isinstance(each, enum.Enum))
    elif _is_a(kind, enum.Enum):
        yield _names(kind)
    elif _is_a(kind, pydantic.RootModel):
        yield from _texts(_hints_of(kind).get("root"), within)
    elif _is_a(kind, tuple) and hasattr(kind, "_fields"):
        yield from _labelled(_hints_of(kind).items(), within)
    elif _is_a(kind, Mapping) and len(arguments) == 2:
        yield from _labelled(zip(("Keys", "Values"), arguments, strict=True), within)
    elif kind is tuple and ... not in arguments:
        yield from _labelled(((f"[{n}]", each) for n, each in enumerate(arguments)), within)
    else:  # a union, a list, an alias or a NewType
        inner = (getattr(kind, "__value__", None), getattr(kind, "__supertype__", None))
        for each in (*inner, *arguments):
            yield from _texts(each, within)


def _labelled(parts: Iterable[tuple[str, Any]], within: tuple[Any, ...]) -> Iterator[str]:
    for label, hint in parts:
        if text := joined(_texts(hint, within)):
            yield f"{label}: {text}"


def _text_of(note: object) -> str:
    if isinstance(note, FieldInfo):
        return note.description or ""
    text = getattr(note, "documentation", note)  # of `typing_extensions.Doc`
    return text if isinstance(text, str) else ""


def _names(members: Iterable[enum.Enum]) -> str:
    """Nothing if the values spell the names already."""
    pairs = [(member.value, member.name) for member in members]
    if all(re.sub(r"\W", "_", str(value)).upper() == name.upper() for value, name in pairs):
        return ""
    return ", ".join(f"{value!r} = {name}" for value, name in pairs)


def _is_a(kind: Any, base: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)


def _hints_of(record: Any) -> Mapping[str, Any]:
    if fields := getattr(record, "__pydantic_fields__", None):
        return {
            name: Annotated[field.annotation, None, *field.metadata]
            for name, field in fields.items()
        }
    with contextlib.suppress(NameError, TypeError):  # a name that only pydantic could resolve
        return typing.get_type_hints(record, include_extras=True)
    return getattr(record, "__annotations__", {})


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
    """numpy's values cross as lists. No library is imported unless the user did so."""
    numpy = sys.modules.get("numpy")
    if table := stand_in_for_table(hint):
        return table
    if numpy and hint is numpy.ndarray:
        return Annotated[list[Any], pydantic.AfterValidator(lambda items: numpy.array(items))]
    if numpy and isinstance(hint, type) and issubclass(hint, numpy.integer | numpy.floating):
        return int if issubclass(hint, numpy.integer) else float
    return None
