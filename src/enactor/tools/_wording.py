"""What annotations say in words, which pydantic leaves out: `Annotated` text and enums' names.

All of it goes into descriptions. Those are no part of the hash that an approval is bound to.
"""

import contextlib
import enum
import re
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal

import pydantic
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from enactor.tools._contract import Schema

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
