"""What code asks of the helper model with `returns=`, and checking a reply against that."""

import ast
import contextlib
import datetime as dt
import functools
import json
import operator
import re
from decimal import Decimal
from typing import Any, Literal, Optional, Union

from enactor._errors import UsageError
from enactor.agent._answers import AnswerType, InvalidAnswer
from enactor.gate import Refusal
from enactor.guest.wire.hints import schema_of
from enactor.guest.wire.tables import as_rows
from enactor.guest.wire.values import CannotCross, plain
from enactor.tools import (
    InvalidArguments,
    Schema,
    SchemaContract,
    facets,
    subschemas,
    to_text,
    types_of,
)

_TEXT: Schema = {"type": "string"}
_KEYWORDS = ("type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref", "properties", "items")
_WORDS = {"true": True, "yes": True, "false": False, "no": False, "none": None, "null": None}
_TYPES = (str, int, float, bool, list, set, tuple, dict, Decimal, dt.date, dt.datetime)
_NAMES: dict[str, Any] = {each.__name__: each for each in _TYPES}
_NAMES |= {"Any": Any, "Literal": Literal, "Optional": Optional, "Union": Union}
_HOW = 'Give a type, such as bool, list[str] or Literal["a", "b"], or a JSON Schema.'


class Returns(AnswerType):
    """An answer type that is given as JSON Schema. Its values are JSON data."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(None)
        self.whole, self.schema = schema, None if schema == _TEXT else schema
        # Only an object can be a contract. References go to the root, so definitions move there.
        shared: Schema = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
        inner = {key: value for key, value in schema.items() if key not in (*shared, "$schema")}
        root: Schema = {"type": "object", "properties": {"answer": inner}, **shared}
        self._contract = SchemaContract("", root, None)
        self._parts = facets([schema], schema)
        self.fields = {key for part in self._parts for key in part.get("properties", ())}

    def from_text(self, text: str) -> Any:
        try:
            return self.from_value(self.read(text))
        except InvalidAnswer:
            word = text.strip().strip("\"'`*.").casefold()
            choices = [each for part in self._parts for each in part.get("enum", ())]
            if len(alike := [each for each in choices if str(each).casefold() == word]) == 1:
                return alike[0]
            if any("string" in types_of(part) for part in self._parts) and word not in _WORDS:
                return self.from_value(text.strip())  # such as 12.50, where text is wanted
            if word not in _WORDS:
                raise
        return self.from_value(_WORDS[word])

    def handed_on(self, answer: Any, written: Any) -> Any:
        """Code keeps the tokens, but for bools and choices: a token for False would be true."""
        if type(written) is dict and type(answer) is dict and written.keys() == answer.keys():
            return {key: self.handed_on(answer[key], item) for key, item in written.items()}
        if type(written) in (list, tuple) and type(answer) is list:
            return [*map(self.handed_on, answer, written)]
        choices = [each for part in subschemas(self.whole) for each in part.get("enum", ())]
        return answer if type(answer) is bool or answer in choices else written

    def from_value(self, value: Any) -> Any:
        try:
            with contextlib.suppress(CannotCross):  # which the check reports
                value = as_rows(plain(value))  # JSON Schema knows no table
            return self._contract.check({"answer": value if self.schema else to_text(value)})[0][
                "answer"
            ]
        except InvalidArguments as error:
            raise InvalidAnswer(str(error)) from None


def as_returns(given: Any) -> Returns:
    """A type has become its schema in the sandbox; in Monty, its annotation."""
    try:
        if isinstance(given, str):
            given = schema_of(
                _hint(ast.parse(re.sub(r"<class '([\w.]+)'>", r"\1", given), mode="eval").body)
            )
        elif isinstance(given, list | tuple | set | frozenset) and given:
            given = {
                "enum": sorted(given, key=str) if isinstance(given, set | frozenset) else given
            }
        given = _TEXT if given is None else given
        if not isinstance(given, dict) or (given and given.keys().isdisjoint(_KEYWORDS)):
            raise TypeError("it is neither")
        return _cached(json.dumps(given, allow_nan=False))
    except (UsageError, SyntaxError, TypeError, ValueError, RecursionError) as error:
        cause = str(error).replace("its input_schema", "it").rstrip(".")
        raise Refusal("invalid", f"`returns` cannot be used: {cause}. {_HOW}") from None


@functools.lru_cache(maxsize=64)
def _cached(schema: str) -> Returns:
    return Returns(json.loads(schema))


def _hint(node: ast.expr) -> Any:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) if name in _NAMES:
            return _NAMES[name]
        case ast.Subscript(value=outer, slice=inner):
            return _hint(outer)[_hint(inner)]
        case ast.Tuple(elts=parts):
            return tuple(map(_hint, parts))
        case ast.BinOp(left=left, op=ast.BitOr(), right=right):
            return operator.or_(_hint(left), _hint(right))
        case ast.Name(id=name) | ast.Attribute(attr=name):
            raise TypeError(f"{name} is no type that is known here")
    return ast.literal_eval(node)
