"""Checking an answer against the agent's `output_type`."""

import contextlib
import json
import re
import typing
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from enactor._errors import UsageError
from enactor.guest.wire.tables import as_native, holds_table
from enactor.guest.wire.values import CannotCross, plain
from enactor.tools import PYTHON_TYPE, edited, fitted, library_in, stand_in_for_table, to_text

# A fence inside a JSON string closes nothing, and the end of the reply closes any.
_FENCED = re.compile(
    r"""(`{3,}+|~{3,}+) [ ]?(?:json5\s|[a-zA-Z]*+)
    ((?: "(?>(?:\\.|[^"\\\n]++)*)"? | (?!\1). )*) (\1|\Z)""",
    re.DOTALL | re.VERBOSE,
)
_LISTED_PROBLEMS = 10
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
_Place = tuple[int | str, ...]


class InvalidAnswer(Exception):
    pass


class AnswerType:
    def __init__(self, output_type: Any) -> None:
        self.schema: dict[str, Any] | None = None
        self.fields: set[str] = set()  # at any depth
        self._adapter = None
        self._marked: dict[str, Any] = {}  # its schema, which says where it has tables
        if output_type is None:
            return
        from pydantic import PydanticUserError, TypeAdapter

        from enactor.tools import WordedSchema, adapt, described, libraries_in, wording

        try:
            self._adapter = TypeAdapter(
                adapt(output_type) if _names_table(output_type) else output_type
            )
            schema = self._marked = self._adapter.json_schema(schema_generator=WordedSchema)
            if libraries_in(schema):
                schema = edited(schema, _word_table)
            self.schema = described(schema, wording(output_type))
        except (PydanticUserError, NameError) as error:
            cause = str(error).partition("\n")[0]
            raise UsageError(f"output_type {output_type!r} has no JSON schema: {cause}") from None
        for part in (self.schema, *self.schema.get("$defs", {}).values()):
            self.fields.update(part.get("properties", ()))
        if output_type is str:
            self.schema = None  # plain text needs no quotes, nor any instruction

    @classmethod
    def of(cls, output_type: Any) -> "AnswerType":
        return output_type if isinstance(output_type, AnswerType) else cls(output_type)

    def read(self, text: str) -> Any:
        """The plain data that a reply holds, before any check."""
        try:
            return text if self.schema is None else json.loads(_json_in(text.strip()))
        except (ValueError, RecursionError):
            return text.strip()  # a word, without its quotes

    def handed_on(self, answer: Any, written: Any) -> Any:
        """Of an answer and its form with sealed tokens, what whoever asked may have."""
        return answer

    def from_text(self, text: str) -> Any:
        if self._adapter is None or self.schema is None:
            return text
        return self._first_valid(
            (self._adapter.validate_json, _json_in(text)),
            (self._adapter.validate_python, text),  # a word or a date, without its quotes
        )

    def from_value(self, value: Any) -> Any:
        if self._adapter is None:
            return value
        with contextlib.suppress(CannotCross):  # it is left as it is unless it has a table
            if holds_table(data := plain(value)):
                value = (
                    as_native(fitted(data, [self._marked], self._marked)) if self._marked else value
                )
        validate_json = self._adapter.validate_json
        return self._first_valid(
            (self._adapter.validate_python, value),
            (lambda given, **how: validate_json(to_text(given), **how), value),
        )

    def _first_valid(self, *readings: tuple[Callable[..., Any], Any]) -> Any:
        """If none is valid, the problems of the first reading are the ones reported."""
        from pydantic import ValidationError

        failures = []
        for validate, given in readings:
            try:
                answer = validate(given)
                problems = self._dropped_keys(validate, given, answer)
            except ValidationError as error:
                problems = [(each["loc"], each["msg"]) for each in error.errors()]
            if not problems:
                return answer
            failures.append(problems)
        raise InvalidAnswer(
            "; ".join(
                f"{'.'.join(map(str, place)) or 'answer'}: {problem}"
                for place, problem in failures[0][:_LISTED_PROBLEMS]
            )
        )

    def _dropped_keys(
        self, validate: Callable[..., Any], given: Any, answer: Any
    ) -> list[tuple[_Place, str]]:
        """Pydantic ignores unknown keys, so a default would pass for what the model said."""
        from pydantic import ValidationError

        assert self._adapter
        try:
            validate(given, extra="forbid")
            return []
        except ValidationError as error:
            unknown = [each["loc"] for each in error.errors() if each["type"] in _UNKNOWN_KEY]
        # A type that allows extras has kept them, as has another member of a union.
        dump = partial(self._adapter.dump_python, answer, mode="json", warnings=False)
        with contextlib.suppress(ValueError):  # it has no JSON form
            by_name, by_alias = dump(by_alias=False), dump(by_alias=True)
            unknown = [place for place in unknown if not _holds(by_name, by_alias, place)]
        return [(place, "The schema has no such key here") for place in unknown]


def _names_table(hint: Any) -> bool:
    return stand_in_for_table(hint) is not None or any(map(_names_table, typing.get_args(hint)))


def _word_table(schema: dict[str, Any]) -> None:
    if library_in(schema):
        schema["description"] = f"A table. In code, give a {schema.pop(PYTHON_TYPE)} or its rows."


def _json_in(text: str) -> str:
    """What the reply's one fence holds, or else the reply."""
    if (after := _after_json(text)) is not None and not after.strip("`~ \r\n"):
        return text.removesuffix(after)  # at most the closing fence was written
    if len(fenced := _FENCED.findall(text)) != 1 or not (held := fenced[0][1].strip()):
        return text
    closing = fenced[0][2]
    rest = None if closing or held[0] not in "[{" else _after_json(held)
    return str(held.removesuffix(rest) if rest and not re.search(r"[][{}]", rest) else held)


def _after_json(text: str) -> str | None:
    """What follows the value with which `text` begins, if it begins with one."""
    try:
        return text[json.JSONDecoder().raw_decode(text)[1] :]
    except (ValueError, RecursionError):
        return None


def _holds(by_name: Any, by_alias: Any, place: _Place) -> bool:
    """Whether an answer, in its two spellings, has something at `place`."""
    is_found = False
    for step in map(str, place):
        pairs = zip(_children(by_name), _children(by_alias), strict=False)
        found = next(((a, b) for (name, a), (alias, b) in pairs if step in (name, alias)), None)
        is_found = found is not None  # if not, and steps follow, it names a member of a union
        by_name, by_alias = found or (by_name, by_alias)
    return is_found


def _children(value: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(value, list):
        return ((str(index), item) for index, item in enumerate(value))
    return value.items() if isinstance(value, dict) else ()
