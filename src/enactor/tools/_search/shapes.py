"""The shape of a tool's result: no values, lengths or data as keys.

A key is hidden unless it is a usual word for a field or the tool's definition has it. Only the run
that got the result also sees a guess: keys that several rows have, or in a dict of mixed types.
"""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from enactor.guest.wire.tables import Table
from enactor.tools._render import sample_of, table_shape
from enactor.tools._search.catalogue import words

_MAX_DEPTH = 5
_MAX_CHARS = 1200
_MAX_FIELDS = 100
_COLLECTIONS = (dict, list, tuple, set, frozenset)
_FIELD_NAME = re.compile(r"[_@$]{0,2}[A-Za-z][A-Za-z_-]{0,38}\d?|sha256|base64")
_USUAL = """
address after amount at author before body by category city code content count country created
currency cursor data date day description email end entries error errors file files first format
from has height id ids index is items key kind label labels language last level limit line link
location max message messages meta metadata min month name names next number offset ok output owner
page path phone price query reason records result results role rows score size source start state
status success summary tags target text time timestamp timezone title to total type unit updated
url user users value values version width year
"""
_USUAL_WORDS = frozenset(_USUAL.split())


def shape_of(
    value: object,
    vocabulary: Collection[str] = (),
    arguments: object = None,
    *,
    is_own: bool = True,
) -> str:
    """`vocabulary` has the words of the tool's definition; `arguments` are the call's."""
    writer = _Writer(_USUAL_WORDS.union(vocabulary), _texts_in(arguments), may_guess=is_own)
    text = writer.write([value], 0)
    return text if len(text) <= _MAX_CHARS else f"{text[:_MAX_CHARS]}..."


class _Writer:
    def __init__(self, vocabulary: frozenset[str], data: set[str], *, may_guess: bool) -> None:
        self._vocabulary, self._data, self._may_guess = vocabulary, data, may_guess

    def write(self, values: list[Any], depth: int) -> str:
        """The shape that `values` have between them."""
        groups: dict[type, list[Any]] = {}
        for value in values:
            groups.setdefault(type(value), []).append(value)
        shapes = [self._group(kind, group, depth) for kind, group in groups.items()]
        return " | ".join(sorted(shapes, key=lambda shape: (shape == "None", shape)))

    def _group(self, kind: type, group: list[Any], depth: int) -> str:
        if kind is Table:
            names = self._field_names([group[0].types()] * 2)  # as if of several rows
            return table_shape(group[0], names.__contains__)
        if kind not in _COLLECTIONS or depth == _MAX_DEPTH or not any(group):
            return "None" if group[0] is None else kind.__name__
        if kind is not dict:
            return f"{kind.__name__}[{self.write(sample_of(group), depth + 1)}]"
        fields = self._field_names(group)
        parts = []
        for key in fields:
            held = [each[key] for each in group if key in each]
            mark = "?" if len(held) < len(group) else ""
            parts.append(f"{key}{mark}: {self.write(held, depth + 1)}")
        hidden = sample_of([(pair for pair in d.items() if pair[0] not in fields) for d in group])
        if hidden:
            keys, items = (self.write(list(side), depth + 1) for side in zip(*hidden, strict=True))
            if not fields:
                return f"dict[{keys}, {items}]"
            parts.append(f"<{keys}>: {items}")
        return f"{{{', '.join(parts)}}}"

    def _field_names(self, group: list[dict[Any, Any]]) -> list[str]:
        if any(len(each) > _MAX_FIELDS for each in group):
            return []
        counts = Counter(key for each in group for key in each)
        names = [key for key in counts if type(key) is str and _FIELD_NAME.fullmatch(key)]
        is_mostly_names = len(counts) < 2 * len(names) <= 2 * _MAX_FIELDS
        is_record = is_mostly_names and any(map(_mixes_types, group))
        return [
            name
            for name in names
            if self._vocabulary.issuperset(words(name))
            or (
                self._may_guess
                and name.lower() not in self._data
                and (is_record or counts[name] == len(group) > 1)
            )
        ]


def _mixes_types(mapping: dict[Any, Any]) -> bool:
    kinds = {float if type(item) is int else type(item) for item in mapping.values()}
    return len(kinds - {type(None)}) > 1


def _texts_in(arguments: object) -> set[str]:
    if type(arguments) is Table:
        return _texts_in([*arguments.texts()])
    if isinstance(arguments, _COLLECTIONS):
        items = arguments.values() if isinstance(arguments, dict) else arguments
        return {text for item in items for text in _texts_in(item)}
    return {arguments.lower()} if isinstance(arguments, str) else set()
