"""What a prediction may do with the code's values: only what the code could not notice.

So it changes nothing, uses up no iterator, and runs no method of a class of the code's own.
"""

import datetime as dt
import functools
import itertools
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from decimal import Decimal
from types import BuiltinFunctionType, FunctionType, GenericAlias, UnionType
from typing import Any, NamedTuple

UNKNOWN: Any = object()
_MOST_PARTS = 20_000  # of a value that is looked through
_SCALARS = frozenset({type(None), bool, int, float, str, bytes, Decimal, range, slice})
_SCALARS |= {dt.date, dt.datetime, dt.timedelta}
CONSTANTS = _SCALARS | {tuple, frozenset}
_PLAIN = CONSTANTS | {list, dict, set, type({}.keys()), type({}.values()), type({}.items())}
_COLLECTIONS = {Counter, OrderedDict, defaultdict, deque, type(OrderedDict().items())}
_EMPTY: list[Any] = [(), [], "", range(0), {}, {}.values(), {}.items()]
_ITERATORS = {enumerate, zip, *(type(make(each)) for each in _EMPTY for make in (iter, reversed))}
_MODULES = ("builtins", "decimal", "datetime", "json", "urllib.parse", "posixpath", "itertools")
# fmt: off
# These do not look into the items of what they are given.
_SHALLOW = frozenset([
    "bool", "enumerate", "isinstance", "islice", "len", "list", "product", "reversed", "tuple",
    "zip",
])
_FUNCTIONS = _SHALLOW | {
    "abs", "all", "any", "chr", "dict", "divmod", "float", "format", "int", "map", "max", "min",
    "ord", "range", "repr", "round", "set", "sorted", "str", "sum",
    "Decimal", "timedelta", "date", "dumps", "quote", "quote_plus", "urlencode",
    "basename", "join", "splitext",
}
METHODS = frozenset([
    "capitalize", "endswith", "format", "get", "isoformat", "items", "join", "keys", "lower",
    "lstrip", "removeprefix", "removesuffix", "replace", "rstrip", "split", "splitlines",
    "startswith", "strftime", "strip", "title", "upper", "values", "zfill",
    "astype", "drop_duplicates", "dropna", "head", "iterrows", "itertuples", "nlargest",
    "nsmallest", "reset_index", "sort_values", "tail", "to_dict", "to_list", "tolist", "unique",
])
# fmt: on


class Own(NamedTuple):
    """An iterator that the prediction has made, and so may use up."""

    items: Iterator[Any]


class _Method(NamedTuple):
    bound: Any
    name: str


def own_copy(iterable: Any) -> Any:
    """Something to go through that leaves `iterable` as it is; else `UNKNOWN`."""
    if type(iterable) in _COLLECTIONS:
        return [*iterable]
    if type(iterable) not in _ITERATORS:
        return iterable if is_plain(iterable) else UNKNOWN
    make, parts, *state = iterable.__reduce__()
    parts = [own_copy(part) for part in parts]
    if any(part is UNKNOWN for part in parts):
        return UNKNOWN
    twin = make(*map(bare, parts))
    if state and state[0] is not None:
        twin.__setstate__(state[0])
    return Own(twin)


def is_plain(value: Any) -> bool:
    """To read it, though not its items, runs only Python's own code or a data library's."""
    kind: Any = type(value)
    return _is_plain_kind(kind) and (kind is not type or value.__module__ in _MODULES)


def is_plain_throughout(*values: Any, with_classes: bool = False) -> bool:
    level, room = [*values], _MOST_PARTS
    while not _SCALARS.issuperset(map(type, level)):
        parts: list[Any] = []
        for value in level:
            kind = type(value)
            if kind in _SCALARS or (with_classes and issubclass(kind, type)):
                continue
            if kind is Own or not is_plain(value):
                return False
            if kind in _PLAIN or issubclass(kind, tuple):
                if (room := room - len(value)) < 0:
                    return False
                parts += (*value, *value.values()) if kind is dict else value
        level = parts
    return True


def attribute(holder: Any, name: str) -> Any:
    is_field = issubclass(type(holder), tuple) and name in getattr(type(holder), "_fields", ())
    return getattr(holder, name) if is_field or is_plain(holder) else vars(holder)[name]


def item(holder: Any, key: Any) -> Any:
    may_read = is_plain(holder) and is_plain_throughout(key, with_classes=True)
    return holder[key] if may_read else UNKNOWN


def method(holder: Any, name: str) -> Any:
    """One of `METHODS`. A path has none, since its `replace` moves the file."""
    if name not in METHODS or not is_plain(holder) or type(holder).__module__.startswith("pathlib"):
        return UNKNOWN
    return _Method(attempt(getattr, holder, name), name)


def is_pure(callee: Any) -> bool:
    if type(callee) not in (type, FunctionType, BuiltinFunctionType):
        return type(callee) is _Method
    return callee.__name__ in _FUNCTIONS and callee.__module__ in _MODULES


def call_pure(callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """What a callee that `is_pure` gives."""
    function, name = callee if type(callee) is _Method else (callee, callee.__name__)
    if name == "isinstance":
        is_safe = is_plain(args[0]) and is_plain_throughout(*args[1:])
    elif name in _SHALLOW:
        is_safe = all(map(is_plain, (*args, *kwargs.values())))
    else:
        args = [_listed(each) if type(each) is Own else each for each in args]
        is_safe = is_plain_throughout(*args, *kwargs.values()) and "inplace" not in kwargs
    result = function(*map(bare, args), **kwargs) if is_safe else UNKNOWN
    is_new = name not in ("get", "max", "min")
    return Own(result) if is_new and hasattr(type(result), "__next__") else result


def bare(value: Any) -> Any:
    return value.items if type(value) is Own else value


def attempt(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except Exception:  # the real code will meet it in its turn
        return UNKNOWN


def _listed(own: Own) -> Any:
    items = [*itertools.islice(own.items, _MOST_PARTS)]
    return items if len(items) < _MOST_PARTS else UNKNOWN


@functools.lru_cache(maxsize=128)
def _is_plain_kind(kind: type) -> bool:
    if kind in _PLAIN or kind in (Own, type, GenericAlias, UnionType):
        return True
    if issubclass(kind, tuple):
        is_named = kind.__bases__ == (tuple,) and hasattr(kind, "_fields")
        return is_named and not any(
            (name in METHODS and name not in vars(kind)["_fields"])
            or type(member) is property
            or (type(member) is FunctionType and member.__module__ != "collections")
            for name, member in vars(kind).items()
        )
    is_known = kind.__module__.partition(".")[0] in ("numpy", "pandas", "typing", "pathlib")
    return is_known and not (hasattr(kind, "__next__") or kind.__module__.startswith("pandas.io"))
