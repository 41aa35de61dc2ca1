"""What a tool takes and returns, whether annotations or a JSON Schema say so."""

import keyword
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from enactor import _text
from enactor._text import nearest

Schema: TypeAlias = dict[str, Any]
Arguments: TypeAlias = dict[str, Any]
Path: TypeAlias = tuple[object, ...]

# Marks a subschema with the Python type that code sees there. Only stubs and checks read it.
PYTHON_TYPE = "x-enactor-type"
# Marks an output schema with the wording of the return annotation, for the stub.
RETURNS = "x-enactor-returns"

_MAX_PROBLEMS = 5
_MAX_LISTED = 20


class InvalidArguments(Exception):
    """A call does not fit its tool. The message is short, and says how to repair the call."""

    paths: Sequence[Path] = ()  # of the fields at fault, where they are known

    @classmethod
    def at(cls, problems: Sequence[tuple[Path, str]]) -> "InvalidArguments":
        """One error for several problems, each a field's path and what is wrong there."""
        lines = [
            f"{_spell(path)}: {clip(text, 400)}" if path else clip(text, 400)
            for path, text in problems[:_MAX_PROBLEMS]
        ]
        if len(problems) > _MAX_PROBLEMS:
            lines.append("and more")
        error = cls("; ".join(lines))
        error.paths = [path for path, _ in problems]
        return error


class Contract(Protocol):
    """Holds no reference to the function, so that it can be cached beside it weakly."""

    @property
    def description(self) -> str: ...

    @property
    def parameters(self) -> Mapping[str, bool]:
        """Each parameter in order, and whether it is required."""

    @property
    def accepts_extra(self) -> bool: ...

    @property
    def input_schema(self) -> Schema: ...

    @property
    def output_schema(self) -> Schema | None: ...

    @property
    def code_schemas(self) -> tuple[Schema, Schema | None]:
        """The input and output schemas, with `PYTHON_TYPE` marks where they are known."""

    def check(self, arguments: Arguments) -> tuple[Arguments, Sequence[Any], Arguments]:
        """The canonical arguments, then the function's own positional and keyword arguments."""


def check_keys(contract: Contract, arguments: Arguments) -> None:
    """Refuse unknown and missing arguments."""
    known = contract.parameters
    unknown = [
        key
        for key in arguments
        if key not in known and not (contract.accepts_extra and isinstance(key, str))
    ]
    problems = [((key,), unknown_key(key, known)) for key in unknown[: _MAX_PROBLEMS + 1]]
    problems += [
        ((name,), "required, but missing")
        for name, required in known.items()
        if required and name not in arguments
    ]
    if problems:
        raise InvalidArguments.at(problems)


def unknown_key(key: object, known: Iterable[str]) -> str:
    """What to say of a key that is not one of `known`."""
    names = list(known)
    if not names:
        return "unknown argument (none is accepted)"
    if close := nearest(key, names):
        return f"unknown argument (did you mean {close[0]!r}?)"
    rest = ", ..." if len(names) > _MAX_LISTED else ""
    return f"unknown argument (accepted: {', '.join(names[:_MAX_LISTED])}{rest})"


def glimpse(value: object) -> str:
    """A value in a few characters, however large it is."""
    if isinstance(value, str | bytes):
        return clip(repr(value[:60]), 60)
    if value is None or isinstance(value, float):
        return repr(value)
    if isinstance(value, int) and value.bit_length() < 128:
        return repr(value)
    return type(value).__name__


def clip(text: str, limit: int) -> str:
    """At most about `limit` characters, which always encode as UTF-8."""
    return _text.encodable(_text.clip(text, limit))


def _spell(path: Path) -> str:
    steps = (
        f".{clip(step, 60)}" if isinstance(step, str) else f"[{glimpse(step)}]" for step in path
    )
    return clip("".join(steps).removeprefix("."), 200)


def identifier(name: str) -> str:
    """`name` if Python can use it as it is, else the closest name that it can."""
    if not (name.isascii() and name.isidentifier()):
        # The parser normalises identifiers, so any other form could never be typed.
        letters = unicodedata.normalize("NFKC", name)
        name = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in letters)
        name = name if name.isidentifier() else f"_{name}"
    return f"{name}_" if keyword.iskeyword(name) or name == "__debug__" else name
