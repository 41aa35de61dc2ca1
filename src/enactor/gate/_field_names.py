"""Fields whose names a result's plain form has lost: a named tuple's, and those with an alias."""

import dataclasses
from collections import deque
from collections.abc import Collection, ValuesView
from typing import Any

from enactor.gate._json_text import Change


def map_declared_fields(value: Any, made: Any, fields: Collection[str], change: Change) -> Any:
    """Plain data with each such field changed. `made` is the object that the tool returned.

    A field that kept its name is left whole, for `map_fields`.
    """

    def field(name: Any, item: Any, own: Any) -> Any:
        return change(name, item) if name in fields else mapped(item, own)

    def mapped(value: Any, made: Any) -> Any:
        if type(value) not in (dict, list, tuple):
            return value
        if getattr(type(made), "__pydantic_root_model__", False):
            return mapped(value, made.root)
        if type(value) is dict:
            parts = _parts(made)
            return {
                key: field(parts[key][0], item, parts[key][1])
                if key in parts and key not in fields
                else item
                for key, item in value.items()
            }
        if not isinstance(made, list | tuple | deque | ValuesView) or len(made) != len(value):
            return value
        names = getattr(made, "_fields", None) or [None] * len(value)
        return type(value)(map(field, names, value, made))

    return mapped(value, made) if fields else value


def _parts(made: Any) -> dict[Any, tuple[Any, Any]]:
    """The name and the object of each field, by its key in the plain form."""
    kind = type(made)
    if isinstance(made, dict):
        return {key: (key, item) for key, item in made.items()}
    if dataclasses.is_dataclass(kind):
        return {f.name: (f.name, getattr(made, f.name)) for f in dataclasses.fields(kind)}
    if not (hasattr(kind, "__pydantic_serializer__") and hasattr(kind, "model_fields")):
        return {}
    aliases = {name: info.serialization_alias for name, info in kind.model_fields.items()}
    aliases |= {name: info.alias for name, info in kind.model_computed_fields.items()}
    return {alias or name: (name, vars(made).get(name)) for name, alias in aliases.items()}
