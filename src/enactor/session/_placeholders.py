"""What a rehearsal answers in place of a call that it does not make, and finding that again.

The first set of values is unique, so that each is recognised in a later call's arguments. The
second is as unlike the first as the schema allows, so that a branch on a result goes the other way.
"""

import ast
import itertools
import re
from collections import Counter
from collections.abc import Hashable, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from enactor.gate import Hole, fingerprint
from enactor.guest.wire.tables import as_rows
from enactor.session._preflight import parse_quietly
from enactor.tools import PYTHON_TYPE, Schema, facets, from_rows, item_schema, library_in, types_of

_NUMBER, _DAY, _UUID = 7_391_000_000, datetime(4700, 1, 1), 0x7391 << 112
_SHAPES = re.compile(
    r"zq\d+qz|7391\d{6}(?:\.5)?|[4-9]\d{3}-\d\d-\d\d(?: 00:00:00)?|73910000-0000-[-0-9a-f]{22}"
)
_TRACES = re.compile(r"(?i)zq\d+qz|7391\d{6}")  # also of a value that the code has worked on
_DEPTH = 6
_HOLDERS: dict[object, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
Keys = dict[str, Any]  # the keys that code looks up in a value, each with those beneath it


class Hints:
    """What an action's source says of the results that it expects."""

    def __init__(self, source: str) -> None:
        self._nodes = [*ast.walk(tree)] if (tree := parse_quietly(source)) else []
        self._keys: dict[int, Keys] = {}
        self.all_keys: Keys = {key: {} for node in self._nodes for key in _lookup(node)[1]}
        # For each key, and "" for a plain name: constants that would turn a comparison.
        self.turning: dict[str, list[Any]] = {}
        for node in self._nodes:
            if isinstance(node, ast.Compare):
                self._note_comparison(node)
        self.shared_lines = _lines_of_helpers(self._nodes)

    def keys_at(self, line: int) -> Keys:
        """Those looked up in the result of the call at this line."""
        if line not in self._keys:
            names = {
                target.id
                for node in self._nodes
                if isinstance(node, ast.Assign) and node.lineno <= line <= (node.end_lineno or 0)
                for target in node.targets
                if isinstance(target, ast.Name)
            }
            keys = self._keys[line] = {}
            for root, path in map(_lookup, self._nodes):
                is_named = isinstance(root, ast.Name) and root.id in names
                if is_named or (isinstance(root, ast.Call) and root.lineno == line):
                    place = keys
                    for key in path:
                        place = place.setdefault(key, {})
        return self._keys[line]

    def _note_comparison(self, node: ast.Compare) -> None:
        sides = [node.left, *node.comparators]
        keys = [
            (_lookup(side)[1] or [""])[-1]
            for side in sides
            if isinstance(side, ast.Name | ast.Subscript | ast.Call)
        ]
        is_ordering = isinstance(node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE)
        for side in sides:
            for each in side.elts if isinstance(side, ast.Tuple | ast.List | ast.Set) else [side]:
                if isinstance(each, ast.Constant):
                    value: Any = each.value
                    value = value - 1 if is_ordering and type(value) in (int, float) else value
                    for key in keys:
                        self.turning.setdefault(key, []).append(value)


def _lines_of_helpers(nodes: list[ast.AST]) -> set[int]:
    """Those of the functions that are used in more than one place, and of those that they use."""
    kinds = ast.FunctionDef, ast.AsyncFunctionDef
    functions = {node.name: node for node in nodes if isinstance(node, kinds)}
    uses = Counter(node.id for node in nodes if isinstance(node, ast.Name))
    uses.update(node.attr for node in nodes if isinstance(node, ast.Attribute))
    shared = [name for name in functions if uses[name] > 1]
    for name in shared:
        used = {node.id for node in ast.walk(functions[name]) if isinstance(node, ast.Name)}
        shared += (used & functions.keys()).difference(shared)
    spans = (range(functions[n].lineno, (functions[n].end_lineno or 0) + 1) for n in shared)
    return {*itertools.chain(*spans)}


def _lookup(node: ast.AST) -> tuple[ast.AST, list[str]]:
    """`a["b"].get("c")` is `a` and its two keys."""
    match node:
        case ast.Subscript(inner, ast.Constant(str(key))) | ast.Call(
            ast.Attribute(inner, "get"), [ast.Constant(str(key)), *_]
        ):
            root, path = _lookup(inner)
            return root, [*path, key]
    return node, []


class Placeholders:
    def __init__(self, hints: Hints, *, is_contrary: bool) -> None:
        self._hints, self._is_contrary = hints, is_contrary
        self._serials = itertools.count(1)
        self._sources: dict[Hashable, list[Any]] = {}  # by the value
        self._texts: dict[str, list[Any]] = {}  # by how it is written
        self._holders: dict[str, list[str]] = {}  # texts of the dicts and lists around a value

    def result(self, step: int, schema: Schema | None, line: int) -> Any:
        root = schema or {}
        return self._make(root, root, self._hints.keys_at(line), [step, []])

    def holes(self, value: Any, path: tuple[Any, ...] = ()) -> Iterator[Hole]:
        """The places in a call's arguments that hold a placeholder."""
        if path and (source := self._sources.get(fingerprint(value))):
            yield [*path], False, [source]
        elif type(value) is str and (parts := self._parts(value)) != [value]:
            yield [*path], True, parts
        elif type(value) in (dict, list, tuple):
            for key, item in value.items() if type(value) is dict else enumerate(value):
                yield from self.holes(item, (*path, key))

    def is_in(self, value: Any) -> bool:
        """Also where the code has made something else of it."""
        value = as_rows(value, whole=True)
        return bool(next(self.holes([value]), None) or _TRACES.search(repr(value)))

    def _parts(self, text: str) -> list[Any]:
        parts: list[Any] = []
        done = 0
        for match in _SHAPES.finditer(text):
            if match.start() < done or match[0] not in self._texts:
                continue
            for found in (*reversed(self._holders.get(match[0], ())), match[0]):
                start = text.find(found, max(done, match.end() - len(found)))
                if 0 <= start <= match.start():
                    parts += [text[done:start], self._texts[found]]
                    done = start + len(found)
                    break
        return [*parts, text[done:]]

    def _make(self, schema: Any, root: Schema, keys: Keys, source: list[Any]) -> Any:
        step, path = source
        parts = facets([schema], root)
        choices = [each for part in parts for each in part.get("enum", ())]
        choices += [part["const"] for part in parts if "const" in part]
        kinds = [kind for part in parts for kind in types_of(part)]
        if len(path) > _DEPTH or (kinds and set(kinds) == {"null"}):
            return None
        if self._is_contrary and "null" in kinds:
            return None
        if choices:
            others = [each for each in self._turning(path) if each in choices[1:]]
            return (others or choices[-1:])[0] if self._is_contrary else choices[0]
        kind = next((each for each in kinds if each != "null"), "object" if keys else "string")
        own = next((part for part in parts if kind in types_of(part)), {})
        value: Any
        if kind == "object":
            fields = own.get("properties") or dict.fromkeys(
                keys or self._hints.all_keys or ["id"], own.get("additionalProperties", {})
            )
            value = {
                key: self._make(inner, root, keys.get(key, {}), [step, [*path, key]])
                for key, inner in fields.items()
            }
        elif kind == "array":
            length = len(own.get("prefixItems", ())) or 1 + self._is_contrary
            value = _HOLDERS.get(own.get(PYTHON_TYPE), list)(
                self._make(item_schema(own, index), root, {}, [step, [*path, index]])
                for index in range(length)
            )
            if library := library_in(own):
                return from_rows(library, value)
        elif kind == "boolean":
            return not self._is_contrary
        else:
            mark = next((part[PYTHON_TYPE] for part in parts if PYTHON_TYPE in part), kind)
            value = self._scalar(mark, path)
        self._remember(value, source)
        return value

    def _scalar(self, kind: str, path: list[Any]) -> Any:
        serial = 0 if self._is_contrary else next(self._serials)
        day = _DAY + timedelta(serial) if serial else datetime(1970, 1, 1)
        number = _NUMBER + serial if serial else 0
        value: Any = {
            "integer": number,
            "number": number + 0.5 if serial else 0.0,
            "Decimal": Decimal(number),
            "date": date(day.year, day.month, day.day),
            "datetime": day,
            "UUID": UUID(int=_UUID + serial),
            "bytes": b"zq%dqz" % serial,
        }.get(kind, f"zq{serial}qz" if serial else "")
        if serial:
            return value
        alike = (int, float) if type(value) is float else (type(value),)
        return next((type(value)(e) for e in self._turning(path) if type(e) in alike), value)

    def _turning(self, path: list[Any]) -> list[Any]:
        turning = self._hints.turning
        return [*turning.get(path[-1] if path else "", ()), *turning.get("", ())]

    def _remember(self, value: Any, source: list[Any]) -> None:
        """A dict or a list is unique only through a value in it."""
        if self._is_contrary or not (inner := _SHAPES.search(text := str(value))):
            return
        self._sources[fingerprint(value)] = self._texts[text] = source
        if inner[0] != text:
            self._holders.setdefault(inner[0], []).append(text)
