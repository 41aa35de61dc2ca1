"""Tools as typed Python stubs, for a model that writes code."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from enactor.tools._contract import RETURNS, Schema
from enactor.tools._render import in_order
from enactor.tools._schema_walk import facets
from enactor.tools._stub_types import TypeWriter, notes, printable

if TYPE_CHECKING:
    from enactor.tools._toolset import Entry


def render_stubs(entries: Iterable["Entry"]) -> str:
    """One module of stubs: each type once, then a function for each tool."""
    types = TypeWriter()
    functions = [_function(entry, types) for entry in entries]
    return "\n\n".join([*types.definitions, *functions])


def _function(entry: "Entry", types: TypeWriter) -> str:
    takes, gives = entry.code_schemas
    schemas = _parameter_schemas(takes)
    parameters, lines = [], [entry.description]
    follows_optional = False
    for name, python_name, required in entry.parameters:
        schema = schemas.get(name, {})
        if required and follows_optional and "*" not in parameters:
            parameters.append("*")
        follows_optional |= not required
        annotation = types.write(schema, takes, name)
        parameter = python_name if annotation == "Any" else f"{python_name}: {annotation}"
        parameters.append(parameter if required else f"{parameter} = {_default(schema)}")
        if said := notes(schema):
            lines.append(f"{python_name}: {said}")
    if entry.accepts_extra:
        parameters.append(_extra(entry, takes, types))
        if said := notes(takes.get("additionalProperties")):
            lines.append(f"Other keywords: {said}")
    returns = "Any"
    if gives is not None:
        returns = types.write(gives, gives, gives.get("title") or f"{entry.python_name}_result")
        if RETURNS in gives:
            lines.append(f"Returns: {gives[RETURNS]}")
    lines += [f">>> {_call(entry, example)}" for example in entry.tool.examples]
    return f"def {entry.python_name}({', '.join(parameters)}) -> {returns}:{_body(lines)}"


def _parameter_schemas(root: Schema) -> dict[str, Any]:
    """A parameter that several branches describe may be any of them."""
    found: dict[str, list[Any]] = {}
    for part in facets([root], root):
        for name, schema in part.get("properties", {}).items():
            if schema not in found.setdefault(name, []):
                found[name].append(schema)
    merged = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in found.items()}
    return {**merged, **root.get("properties", {})}


def _extra(entry: "Entry", takes: Schema, types: TypeWriter) -> str:
    name = "kwargs"
    while any(parameter.python_name == name for parameter in entry.parameters):
        name += "_"
    annotation = types.write(takes.get("additionalProperties"), takes, "extra")
    return f"**{name}" if annotation == "Any" else f"**{name}: {annotation}"


def _default(schema: Any) -> str:
    return (
        _literal(schema["default"]) if isinstance(schema, dict) and "default" in schema else "..."
    )


def _call(entry: "Entry", example: dict[str, Any]) -> str:
    keywords = {parameter.name: parameter.python_name for parameter in entry.parameters}
    spelled = [
        f"{keywords[key]}={_literal(value)}" if key in keywords else f"**{_literal({key: value})}"
        for key, value in example.items()
    ]
    return f"{entry.python_name}({', '.join(spelled)})"


def _literal(value: Any) -> str:
    """Like `repr`, but the same in every run, so that a provider's cache of the prompt holds."""
    if isinstance(value, dict):
        return (
            f"{{{', '.join(f'{_literal(key)}: {_literal(item)}' for key, item in value.items())}}}"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, set | frozenset) and value:
        return f"{{{', '.join(map(_literal, in_order(value)))}}}"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return repr(value)


def _body(paragraphs: list[str]) -> str:
    lines = [line.rstrip() for text in paragraphs for line in text.splitlines() if line.strip()]
    if not lines:
        return " ..."
    text = "\n    ".join(printable(line.replace("\\", "\\\\")) for line in lines)
    text = text.replace('"""', '\\"\\"\\"')
    closing = ' """' if text.endswith('"') else '"""'
    return f'\n    """{text}{closing}'
