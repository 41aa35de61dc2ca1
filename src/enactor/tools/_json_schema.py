"""The contract of a tool that is defined by JSON Schema."""

import base64
import contextlib
import datetime as dt
import json
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import Any
from uuid import UUID

import jsonschema
from jsonschema.protocols import Validator
from referencing import Registry

from enactor._errors import UsageError
from enactor.guest.wire.sizes import check_each_part_once
from enactor.guest.wire.values import CannotCross, plain
from enactor.tools._contract import (
    Arguments,
    InvalidArguments,
    Path,
    Schema,
    check_keys,
    clip,
    glimpse,
    unknown_key,
)
from enactor.tools._render import in_order, to_jsonable
from enactor.tools._schemas import (
    facets,
    field_schemas,
    item_schema,
    referent,
    subschemas,
    types_of,
    unbundle,
)
from enactor.tools._validator import bounded, compiled, is_named, time_limit

MAX_CHARS = 2_000_000  # of a schema, as JSON
_MAX_DEPTH = 200  # of lists and dicts
_IN_PLACE = ("allOf", "anyOf", "oneOf", "if", "then", "else")
_DEPENDING = ("dependencies", "dependentRequired", "dependentSchemas")
_OPENING = ("additionalProperties", "unevaluatedProperties")
_FORMATS = jsonschema.FormatChecker(())
_FORMATS.checks("regex", ValueError)(lambda text: not isinstance(text, str) or bool(compiled(text)))


class SchemaContract:
    """A `Contract` from JSON Schema. The handler receives JSON data under the original keys."""

    def __init__(self, description: str | None, input_schema: object, output_schema: object):
        if not isinstance(description, str | None):
            raise UsageError(f"its description must be text, not {type(description).__name__}.")
        self.description = description or ""
        self.input_schema = root = self._adopt(input_schema, "input_schema")
        if "object" not in (types_of(root) or ["object"]):
            raise UsageError('its input_schema must have "type": "object".')
        self.output_schema = (
            None if output_schema is None else self._adopt(output_schema, "output_schema")
        )
        self.code_schemas = (root, self.output_schema)
        parts = _parts(root)
        required = [key for part in facets([root], root, ("allOf",)) for key in _required(part)]
        named = [key for part in parts for key in _names(part)]
        self.parameters: Mapping[str, bool] = {key: key in required for key in named}
        self._patterns = [each for part in parts for each in part.get("patternProperties", ())]
        self._is_open = any(part.get(key, False) is not False for part in parts for key in _OPENING)
        self.accepts_extra = self._is_open or bool(self._patterns)

    @staticmethod
    def _adopt(given: object, role: str) -> Schema:
        return _checked(given, role)

    def check(self, arguments: Arguments) -> tuple[Arguments, Sequence[Any], Arguments]:
        check_keys(self, arguments)
        try:
            canonical = self._json_form(plain(arguments, "arguments"), [self.input_schema], ())
            with time_limit(self.input_schema):
                self._refuse_unknown(arguments)
                errors = list(islice(self._validator.iter_errors(canonical), 6))
        except (CannotCross, ValueError, ArithmeticError) as error:
            raise InvalidArguments.at([((), str(error))]) from None
        except RecursionError:
            raise InvalidArguments("the arguments or their schema nest too deeply") from None
        if errors:
            raise InvalidArguments.at([_problem(error) for error in errors])
        return canonical, (plain(canonical),), {}

    def _refuse_unknown(self, arguments: Arguments) -> None:
        named = {"properties": self.parameters, "patternProperties": self._patterns}
        for key in () if self._is_open else arguments:
            if not is_named(key, named):
                raise InvalidArguments.at([((key,), unknown_key(key, self.parameters))])

    @cached_property
    def _validator(self) -> Validator:
        # An empty registry has no way to retrieve anything.
        return bounded(_dialect(self.input_schema))(self.input_schema, registry=Registry())

    def _json_form(self, value: Any, schemas: list[Any], path: Path) -> Any:
        """Plain data as JSON data; where it has two JSON forms, the one that `schemas` want."""
        if value is None or type(value) in (str, int, bool):
            return value
        parts = facets(schemas, self.input_schema)
        if type(value) is dict:
            converted = {}
            for key, item in value.items():
                (name,) = to_jsonable({key: None}) if type(key) is not str else (key,)
                if name in converted:
                    raise InvalidArguments.at([((*path, name), "two keys have this JSON form")])
                held = field_schemas(parts, name)
                converted[name] = self._json_form(item, held, (*path, name))
            return converted
        if isinstance(value, list | tuple | set | frozenset):
            return [
                self._json_form(item, [item_schema(part, index) for part in parts], (*path, index))
                for index, item in enumerate(in_order(value))
            ]
        return _scalar_form(value, parts, path)


def _scalar_form(value: Any, parts: list[Schema], path: Path) -> Any:
    wanted = {name for part in parts for name in types_of(part)}
    if type(value) is Decimal:
        is_number = value.is_finite() and wanted & {"number", "integer"} and "string" not in wanted
        if not is_number or Decimal(repr(float(value))) != value:
            return str(value)
        value = float(value)
    if type(value) is float and math.isfinite(value):
        return int(value) if value.is_integer() and wanted - {"null"} == {"integer"} else value
    if isinstance(value, dt.date | dt.time | dt.timedelta | UUID):
        return to_jsonable(value)
    if type(value) is bytes and any(map(_takes_base64, parts)):
        return base64.b64encode(value).decode()
    raise InvalidArguments.at([(path, f"this tool takes JSON, which cannot hold {glimpse(value)}")])


def _takes_base64(schema: Schema) -> bool:
    return schema.get("contentEncoding") == "base64" or schema.get("format") in ("byte", "base64")


def _parts(root: Schema) -> list[Schema]:
    """The schemas that may apply to the arguments as a whole."""
    parts = facets([root], root, _IN_PLACE)
    dependent = [rule for part in parts for _, rule in _dependencies(part)]
    return facets([*parts, *dependent], root, _IN_PLACE)


def _dependencies(schema: Schema) -> list[tuple[str, Any]]:
    tables = (schema[key] for key in _DEPENDING if isinstance(schema.get(key), dict))
    return [pair for table in tables for pair in table.items()]


def _names(schema: Schema) -> list[str]:
    """The arguments that `schema` mentions, by any keyword."""
    names = [*schema.get("properties", ()), *_required(schema)]
    for name, rule in _dependencies(schema):
        names += [name, *rule] if isinstance(rule, list) else [name]
    match schema:
        case {"propertyNames": {"enum": list(choices)}}:
            names += choices
    return [name for name in names if isinstance(name, str)]


def _required(schema: Schema) -> list[str]:
    required = schema.get("required")
    return required if isinstance(required, list) else []


def _dialect(schema: Schema) -> type[Validator]:
    default = _likely_dialect(schema)
    if not isinstance(declared := schema.get("$schema"), str):
        return default
    # The drafts changed from http to https, and people write either for any of them.
    scheme = "http" if "/draft-0" in declared else "https"
    address = f"{scheme}://{declared.partition('://')[2]}"
    return jsonschema.validators.validator_for({"$schema": address}, default=default)


def _likely_dialect(schema: Schema) -> type[Validator]:
    """The newest, unless a keyword has a form that only an older draft allows."""
    parts = list(subschemas(schema))
    bounds = (part.get(key) for part in parts for key in ("exclusiveMinimum", "exclusiveMaximum"))
    if any(isinstance(bound, bool) for bound in bounds):
        return jsonschema.Draft4Validator
    for part in parts:
        if isinstance(part.get("items"), list) or str(part.get("$id")).partition("#")[2]:
            return jsonschema.Draft7Validator
    return jsonschema.Draft202012Validator


def _checked(given: object, role: str) -> Schema:
    """A private copy of a valid schema that refers to nothing outside itself."""
    if not isinstance(given, Mapping):
        raise UsageError(f"its {role} must be a dict, not {type(given).__name__}.")
    try:
        check_each_part_once(dict(given), _MAX_DEPTH)
        if len(text := json.dumps(dict(given), allow_nan=False)) > MAX_CHARS:
            raise OverflowError
        schema: Schema = json.loads(text)
        dialect = _dialect(schema)
        dialect.check_schema(schema, format_checker=_FORMATS)  # type: ignore[call-arg]
        unbundle(schema, "id" if "id" in dialect.META_SCHEMA else "$id")
    except jsonschema.SchemaError as error:
        problem = clip(error.message, 200) + (f" ({error.cause})" if error.cause else "")
        raise UsageError(
            f"its {role} is not valid JSON Schema at {error.json_path}: {problem}"
        ) from None
    except OverflowError:
        raise UsageError(
            f"its {role} is over {MAX_CHARS:,} characters as JSON. Put what repeats under $defs."
        ) from None
    except RecursionError:
        raise UsageError(f"its {role} is nested too deeply. Move parts under $defs.") from None
    except (TypeError, ValueError) as error:
        raise UsageError(f"its {role} is not JSON: {error}") from None
    _refuse_outside_references(schema, role)
    return schema


def _refuse_outside_references(root: Schema, role: str) -> None:
    pending, seen = list(subschemas(root)), set()
    for schema in pending:
        for reference in (str(schema[key]) for key in ("$ref", "$dynamicRef") if key in schema):
            target = referent(reference, root)
            if target is None:
                raise UsageError(
                    f"its {role} refers to {clip(reference, 200)!r}, which is not part of it. "
                    "Nothing is fetched: put that definition under $defs."
                )
            if reference not in seen:  # a target may lie under a keyword that we do not know
                seen.add(reference)
                pending += subschemas(target)


def _problem(error: jsonschema.ValidationError) -> tuple[Path, str]:
    """jsonschema's own messages quote the whole value, however large."""
    with contextlib.suppress(TypeError):  # it cannot rank draft 3's types that are schemas
        error = jsonschema.exceptions.best_match([error])
    path, rule, got = tuple(error.absolute_path), error.validator_value, glimpse(error.instance)
    if error.validator == "required" or error.validator == "dependentRequired":
        return path, error.message
    if error.validator == "additionalProperties" and isinstance(error.schema, dict):
        key = error.message
        return (*path, key), unknown_key(key, error.schema.get("properties", {}))
    if error.validator == "type" and types_of({"type": rule}):
        return path, f"expected {' or '.join(types_of({'type': rule}))}, got {got}"
    spelled = clip(json.dumps(rule, ensure_ascii=False), 300)
    if error.validator == "enum":
        return path, f"expected one of {spelled}, got {got}"
    return path, f"must satisfy {error.validator or 'the schema'} {spelled}, got {got}"
