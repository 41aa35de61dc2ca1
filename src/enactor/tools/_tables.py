"""Tables as parameters, results and answers: who gets a table, and who gets its rows."""

import operator
import sys
from collections.abc import Collection
from typing import Any

from enactor.guest.wire.tables import TYPES, Table, as_rows, holds_table, library_of
from enactor.guest.wire.values import plain
from enactor.tools._contract import PYTHON_TYPE, Schema
from enactor.tools._schemas import facets, field_schemas, item_schema, subschemas, types_of

_LIBRARIES = {name: library for library, name in TYPES.items()}


def library_in(schema: Any) -> str | None:
    """If it is the marked schema of a table."""
    mark = schema.get(PYTHON_TYPE) if isinstance(schema, dict) else None
    return _LIBRARIES.get(mark) if isinstance(mark, str) else None


def libraries_in(schema: Any) -> set[str]:
    return {*filter(None, map(library_in, subschemas(schema)))}


def stand_in_for_table(hint: Any) -> Any:
    """What pydantic takes for a type of table: in JSON, it is rows. None for any other hint."""
    for library, name in TYPES.items():
        if (module := sys.modules.get(library)) and hint is getattr(module, name.partition(".")[2]):
            return _stand_in(library)
    return None


def _stand_in(library: str) -> Any:
    from typing import Annotated

    import pydantic

    def build(value: Any, as_list: Any) -> Any:
        if library_of(value) == library:
            return value
        value = plain(value) if library_of(value) else value
        if type(value) is not Table:
            return from_rows(library, as_list(value))
        if library_of(table := value.native(library)) == library:
            return table
        return from_rows(library, table)

    class Mark:
        def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Any:
            return handler(core) | {PYTHON_TYPE: TYPES[library]}

    return Annotated[list[dict[str, Any]], pydantic.WrapValidator(build), Mark()]


def from_rows(library: str, rows: list[dict[str, Any]]) -> Any:
    """Raises ValueError if they make no table of that library."""
    module = sys.modules[library]
    try:
        if library == "pandas":
            return module.DataFrame(rows)
        if library == "polars":
            return module.DataFrame(rows, infer_schema_length=None)
        names = dict.fromkeys(name for row in rows for name in row)
        return module.table({name: [row.get(name) for row in rows] for name in names})
    except Exception as error:
        raise ValueError(f"the rows make no {TYPES[library]}: {str(error)[:200]}") from None


def fitted(value: Any, schemas: list[Any], root: Schema) -> Any:
    """Plain data with rows in place of each table for which `schemas` name no type of table."""
    if not holds_table(value):
        return value
    parts = facets(schemas, root)
    if type(value) is Table:
        if any(map(library_in, parts)):
            return value
        from enactor.tools._conform import mismatches

        # Unnamed integer labels are left out for a parameter that has no place for them.
        schema, first = {**root, "anyOf": schemas}, value.head(1)
        labelled, bare = (
            {*mismatches(first.rows(labelled=each), schema)} for each in (True, False)
        )
        return value.rows(labelled=not labelled - bare)
    if not parts:
        return as_rows(value)
    if type(value) is dict:
        return {key: fitted(item, field_schemas(parts, key), root) for key, item in value.items()}
    return type(value)(
        fitted(item, [item_schema(part, index) for part in parts], root)
        for index, item in enumerate(value)
    )


def as_declared(value: Any, schemas: list[Any], root: Schema) -> Any:
    """A result with rows in place of each table for which the stub promises a list."""
    if not holds_table(value) or not (parts := facets(schemas, root)):
        return value
    if type(value) is Table:
        is_list = any("array" in types_of(part) for part in parts)
        return fitted(value, schemas, root) if is_list else value
    if type(value) is dict:
        new: Any = {
            key: as_declared(item, field_schemas(parts, key), root) for key, item in value.items()
        }
        return value if all(new[key] is value[key] for key in value) else new
    new = [
        as_declared(item, [item_schema(part, index) for part in parts], root)
        for index, item in enumerate(value)
    ]
    return value if all(map(operator.is_, new, value)) else type(value)(new)


def rows_note(lacking: Collection[str]) -> str:
    names = " or ".join(TYPES[library] for library in sorted(lacking))
    return f"A {names} cannot cross into this sandbox, so here such a table is a list of row dicts."
