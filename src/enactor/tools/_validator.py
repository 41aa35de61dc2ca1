"""jsonschema's validators, with an end to the time that a stranger's schema can make them take."""

import math
import re
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import jsonschema
import regex
from jsonschema import ValidationError
from jsonschema.protocols import Validator

from enactor.tools._contract import InvalidArguments, Schema, clip, glimpse
from enactor.tools._schemas import referent

_MATCH_SECONDS = 2.0
_MOST_PARTS = 20_000  # of a few hundred bytes each
_REPEAT = re.compile(r"\+|\{[\d\s]+#?|\{#")  # in verbose mode, a count may hold a comment
_PART = re.compile(rf"\\.|\[(?:\\.|[^\]\\])*\]?|{_REPEAT.pattern}|.", re.DOTALL)
# Syntax beyond JSON Schema's, under which a bracket may not be what it seems.
_UNUSUAL_GROUP = re.compile(r"\(\?(?![:=!<]|P<)|\(\*")
_UNUSUAL_SET = re.compile(r"\[\^?\]|\[.*\[:", re.DOTALL)
_JAVASCRIPTS = re.compile(
    r"\\u\{(?P<point>[0-9A-Fa-f]{1,6})\}|\\c(?P<control>[A-Za-z])|\\k<(?P<group>\w+)>"
    r"|(?P<anything>\[\^\])|\\.",
    re.DOTALL,
)


@lru_cache(128)
def compiled(pattern: str) -> "regex.Pattern[str]":
    """Raises ValueError."""
    try:
        return _compile(pattern)
    except ValueError:
        return _compile(_JAVASCRIPTS.sub(_in_python, pattern))


def _in_python(match: re.Match[str]) -> str:
    """JSON Schema's patterns are JavaScript's, and `regex` lacks a few of their spellings."""
    if match["point"]:
        return rf"\U{match['point']:0>8}"
    if match["control"]:
        return rf"\x{ord(match['control']) % 32:02x}"
    if match["group"]:
        return rf"\g<{match['group']}>"
    return r"[\s\S]" if match["anything"] else match[0]


def _compile(pattern: str) -> "regex.Pattern[str]":
    if len(pattern) > _MOST_PARTS or _unrolled_size(pattern) > _MOST_PARTS:
        raise ValueError("it is too large with its repeats written out; use minLength for a length")
    try:
        return regex.compile(pattern, cache_pattern=False)
    except Exception as error:  # not only `regex.error`
        raise ValueError(str(error)) from None


def matches(pattern: str, text: str) -> bool:
    """Other threads run meanwhile. Raises when it gives up, since `not` would invert a False."""
    try:
        return bool(compiled(pattern).search(text, timeout=_MATCH_SECONDS))
    except (TimeoutError, MemoryError):
        raise InvalidArguments(
            f"matching {glimpse(text)} against the pattern {clip(pattern, 100)!r} was stopped. "
            "Give another value, or simplify the tool's pattern."
        ) from None


def _unrolled_size(pattern: str) -> int:
    """`regex` compiles a copy for each repeat that is required, and no timeout stops that."""
    parts = _PART.findall(re.sub(r"^\(\?[aimsu]+\)", "", pattern))
    outline = "".join("x" if part[0] in "\\[" else part for part in parts)
    if _UNUSUAL_GROUP.search(outline) or any(map(_UNUSUAL_SET.match, parts)):
        # As if every repeat were inside the next.
        return len(pattern) * math.prod(map(_copies, _REPEAT.findall(pattern)))
    groups, last = [0], 0
    for part in parts:
        if part == "(":
            groups.append(0)
        elif part == ")" and len(groups) > 1:
            last = groups.pop() + 1
            groups[-1] += last
        elif _REPEAT.fullmatch(part):
            groups[-1] += last * (_copies(part) - 1)
        else:
            groups[-1] += 1
            last = 1
        if groups[-1] > _MOST_PARTS:
            break
    return sum(groups)


def _copies(repeat: str) -> int:
    digits = re.sub(r"\D", "", repeat)
    return _MOST_PARTS if "#" in repeat or len(digits) > 9 else int(digits or 1) + 1


_CHECK_SECONDS = 10.0  # of the thread's own work, so a busy machine refuses nothing
_deadline: ContextVar[float] = ContextVar("deadline")
_root: ContextVar[Schema] = ContextVar("root")
_Errors = Iterator[ValidationError]
_Keyword = Callable[[Any, Any, Any, Schema], Iterable[ValidationError] | None]


@cache
def bounded(dialect: type[Validator]) -> type[Validator]:
    """Its instances work only under `time_limit`."""
    own: dict[str, Any] = dialect.VALIDATORS
    keywords = {name: _timed(_OURS.get(name, own[name])) for name in own}
    keywords["type"] = _or_null(keywords["type"])
    extended: Any = jsonschema.validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]
    evolve = extended.evolve

    def evolve_in_kind(self: Validator, *, schema: Any, **changes: Any) -> Any:
        """At a `$schema`, jsonschema would go back to its own validator."""
        if isinstance(schema, dict) and "$schema" in schema:
            schema = {key: held for key, held in schema.items() if key != "$schema"}
        return evolve(self, schema=schema, **changes)

    extended.evolve = evolve_in_kind
    return extended  # type: ignore[no-any-return]


@contextmanager
def time_limit(root: Schema) -> Iterator[None]:
    """For one check against `root`, which raises InvalidArguments if the time runs out."""
    deadline, schema = _deadline.set(time.thread_time() + _CHECK_SECONDS), _root.set(root)
    try:
        yield
    finally:
        _deadline.reset(deadline)
        _root.reset(schema)


def _check_time() -> None:
    if time.thread_time() > _deadline.get():
        raise InvalidArguments(
            f"checking them was stopped after {_CHECK_SECONDS:g} seconds. Pass less at a time, "
            "or simplify the tool's schema."
        )


def _timed(keyword: _Keyword) -> _Keyword:
    def timed(validator: Any, rule: Any, value: Any, schema: Schema) -> Any:
        _check_time()
        return keyword(validator, rule, value, schema)

    return timed


def _matches(pattern: str, text: str) -> bool:
    _check_time()
    return matches(pattern, text)


def is_named(key: str, schema: Schema) -> bool:
    patterns = schema.get("patternProperties", ())
    return key in schema.get("properties", ()) or any(_matches(each, key) for each in patterns)


def _or_null(keyword: _Keyword) -> _Keyword:
    """OpenAPI's way to allow null, which tools made from its documents keep."""

    def check(validator: Any, rule: Any, value: Any, schema: Schema) -> Any:
        is_allowed = value is None and schema.get("nullable") is True
        return None if is_allowed else keyword(validator, rule, value, schema)

    return check


def _pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> _Errors:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError("does not match")


def _pattern_properties(validator: Any, rules: Schema, value: Any, schema: Schema) -> _Errors:
    for key in value if isinstance(value, dict) else ():
        for pattern, rule in rules.items():
            if _matches(pattern, key):
                yield from validator.descend(value[key], rule, path=key, schema_path=pattern)


def _additional_properties(validator: Any, rule: Any, value: Any, schema: Schema) -> _Errors:
    if isinstance(value, dict):
        yield from _others(validator, rule, value, lambda key: is_named(key, schema))


def _unevaluated_properties(validator: Any, rule: Any, value: Any, schema: Schema) -> _Errors:
    if isinstance(value, dict):
        evaluated = _evaluated(validator, value, schema)
        yield from _others(validator, rule, value, evaluated.__contains__)


def _others(validator: Any, rule: Any, value: Schema, is_known: Callable[[str], bool]) -> _Errors:
    """If others are forbidden, the error's message is the first one's key."""
    for key in value:
        if not is_known(key):
            if rule is False:
                yield ValidationError(key)
                return
            yield from validator.descend(value[key], rule, path=key)


def _evaluated(validator: Any, value: Schema, schema: Schema) -> set[str]:
    """The keys that `schema` covers without its own `unevaluatedProperties`."""
    _check_time()
    if "additionalProperties" in schema:
        return set(value)
    keys = {key for key in value if is_named(key, schema)}
    for part in _applied(validator, value, schema):
        if isinstance(part, dict):
            covers_all = "unevaluatedProperties" in part
            keys.update(value if covers_all else _evaluated(validator, value, part))
    return keys


def _applied(validator: Any, value: Schema, schema: Schema) -> Iterator[Any]:
    def fits(part: Any) -> bool:
        return next(validator.descend(value, part), None) is None

    for keyword in schema.keys() & {"$ref", "$dynamicRef"}:
        yield referent(schema[keyword], _root.get())
    yield from (part for key, part in schema.get("dependentSchemas", {}).items() if key in value)
    yield from schema.get("allOf", ())
    yield from filter(fits, [*schema.get("anyOf", ()), *schema.get("oneOf", ())])
    if "if" in schema:
        yield from map(schema.get, ("if", "then") if fits(schema["if"]) else ("else",))


def _multiple_of(validator: Any, step: float, value: Any, schema: Schema) -> _Errors:
    """In decimal, as JSON is written. In binary, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and _exactly(value) % _exactly(step):
        yield ValidationError("is not a multiple")


def _exactly(number: float) -> Fraction:
    return Fraction(repr(number) if isinstance(number, float) else number)


def _unique_items(validator: Any, is_on: bool, value: Any, schema: Schema) -> _Errors:
    """jsonschema's own compares each object with every other."""
    if is_on and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError("has equal items")


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value  # in JSON, true is not 1


_OURS: dict[str, _Keyword] = {
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
    "unevaluatedProperties": _unevaluated_properties,
    "multipleOf": _multiple_of,
    "uniqueItems": _unique_items,
}
