"""Tools as typed Python stubs, with a TypedDict for each distinct record."""

import math
import re
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any

from enactor.guest.wire.tables import TYPES
from enactor.tools._contract import PYTHON_TYPE, RETURNS, Schema, identifier
from enactor.tools._render import in_order
from enactor.tools._schemas import facets, referent, types_of
from enactor.tools._tables import libraries_in, library_in, rows_note

if TYPE_CHECKING:
    from enactor.tools._toolset import Entry


_MAX_DEPTH = 20
# References can multiply a small schema without end. Past these, a type is written as `Any`.
_MAX_PARTS = 20_000  # of one annotation
_MAX_REUSED_CHARS = 100_000
_SIMPLE = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_BOUNDS = {
    "minimum": ">= {}",
    "exclusiveMinimum": "> {}",
    "maximum": "<= {}",
    "exclusiveMaximum": "< {}",
    "multipleOf": "multiple of {}",
    "minLength": "len >= {}",
    "maxLength": "len <= {}",
    "minItems": "len >= {}",
    "maxItems": "len <= {}",
    "pattern": "matches {}",
    "format": "{}",
}
_TAKEN = ("Any", "Decimal", "Literal", "NotRequired", "TypedDict", "UUID")
_SELF = "\0"  # stands for a record's own name until it has one
Fields = list[tuple[str, str, str]]  # of a record: each key, its annotation and its notes


class TypeWriter:
    """Writes annotations, and collects the definitions that they need."""

    def __init__(self, define: Callable[[Fields], str] | None = None) -> None:
        self._define = define or _definition
        self.definitions: list[str] = []
        self._names: dict[tuple[str, str], str] = {}  # by wanted name and definition
        self._taken = set(_TAKEN)
        self._written: dict[int, tuple[Any, str]] = {}  # references; holding each keeps its id
        self._open: list[int] = []  # the references being written, innermost last
        self._depth = self._parts = 0
        self.as_rows: Collection[str] = ()  # the libraries whose tables do not cross

    def write(self, schema: Any, root: Schema, name: str) -> str:
        """The annotation for `schema`. A record that has no name of its own is called `name`."""
        self._parts = self._parts + 1 if self._depth else 0
        if not isinstance(schema, dict) or self._depth > _MAX_DEPTH or self._parts > _MAX_PARTS:
            return "Any"
        self._depth += 1
        options = list(dict.fromkeys(self._options(schema, root, name)))
        self._depth -= 1
        return "Any" if not options or "Any" in options else " | ".join(options)

    def _options(self, schema: Schema, root: Schema, name: str) -> list[str]:
        if "$ref" in schema:
            return [self._reference(schema["$ref"], root)]
        choices = [schema["const"]] if "const" in schema else schema.get("enum")
        if choices and not any(isinstance(choice, dict | list) for choice in choices):
            return [f"Literal[{', '.join(map(repr, choices))}]"]
        kinds = types_of(schema) or (["object"] if "properties" in schema else [])
        if PYTHON_TYPE in schema and kinds not in (["array"], ["object"]):
            return [schema[PYTHON_TYPE]]
        if "allOf" in schema:
            return self._options(_merged(schema, root), root, name)
        branches = schema.get("anyOf") or schema.get("oneOf")
        if branches and "properties" not in schema:
            inherited = {"type": kinds} if kinds else {}
            return [
                self.write(inherited | each, root, name) if isinstance(each, dict) else "Any"
                for each in branches
            ]
        return [self._of_type(kind, schema, root, name) for kind in kinds]

    def _of_type(self, kind: str, schema: Schema, root: Schema, name: str) -> str:
        if kind == "array":
            return self._array(schema, root, name)
        if kind != "object":
            return _SIMPLE.get(kind, "Any")
        if schema.get("properties"):
            return self._record(schema, root, name)
        values = self.write(schema.get("additionalProperties"), root, name)
        keys = schema.get(PYTHON_TYPE, "str")
        return "dict" if (keys, values) == ("str", "Any") else f"dict[{keys}, {values}]"

    def _array(self, schema: Schema, root: Schema, name: str) -> str:
        holder, items = schema.get(PYTHON_TYPE, "list"), schema.get("items")
        if library := library_in(schema):
            return "list[dict]" if library in self.as_rows else str(holder)
        prefix = items if isinstance(items, list) else schema.get("prefixItems")
        if prefix and isinstance(prefix, list):
            return f"tuple[{', '.join(self.write(each, root, name) for each in prefix)}]"
        item = self.write(items, root, f"{name}_item")
        if item == "Any":
            return str(holder)
        return f"tuple[{item}, ...]" if holder == "tuple" else f"{holder}[{item}]"

    def _reference(self, reference: str, root: Schema) -> str:
        target = referent(reference, root)
        name = reference.rpartition("/")[2]
        if id(target) in self._open:
            is_record = isinstance(target, dict) and bool(target.get("properties"))
            return _class_name(name) if is_record else "Any"
        if id(target) not in self._written:
            self._open.append(id(target))
            self._written[id(target)] = target, self.write(target, root, name)
            self._open.pop()
        written = self._written[id(target)][1]
        return written if len(written) <= _MAX_REUSED_CHARS else "Any"

    def _record(self, schema: Schema, root: Schema, name: str) -> str:
        required = schema.get("required")
        fields = []
        for key, field in schema["properties"].items():
            annotation = self.write(field, root, key)
            if not isinstance(required, list) or key not in required:
                annotation = f"NotRequired[{annotation}]"
            fields.append((key, annotation, notes(field)))
        wanted, definition = _class_name(name), self._define(fields)
        if (wanted, definition) not in self._names:
            name, number = wanted, 1
            while name in self._taken:
                number += 1
                name = f"{wanted}{number}"
            self._taken.add(name)
            self._names[wanted, definition] = name
            self.definitions.append(definition.replace(_SELF, name))
        return self._names[wanted, definition]


def notes(schema: Any) -> str:
    """A field's description and the constraints that its annotation does not show, on one line."""
    if not isinstance(schema, dict):
        return ""
    parts = [schema] if PYTHON_TYPE in schema else [schema, *schema.get("anyOf", ())]
    bounds = dict.fromkeys(
        phrase.format(part[keyword])
        for part in parts
        if isinstance(part, dict) and "prefixItems" not in part
        for keyword, phrase in _BOUNDS.items()
        if keyword in part and not (keyword in ("format", "pattern") and PYTHON_TYPE in part)
    )
    items = schema.get("items")
    said = schema.get("description") or (isinstance(items, dict) and items.get("description")) or ""
    return " ".join(f"{said} ({', '.join(bounds)})".split() if bounds else str(said).split())


def printable(text: str) -> str:
    """`text` with escapes for control characters, which could end a comment or break a compile."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _merged(schema: Schema, root: Schema) -> Schema:
    """One schema for all the parts of an `allOf`."""
    parts = facets([schema], root, ("allOf",))
    merged = {key: value for part in reversed(parts) for key, value in part.items()}
    if "properties" in merged:
        merged["properties"] = {
            key: field for part in parts for key, field in part.get("properties", {}).items()
        }
        merged["required"] = [key for part in parts for key in part.get("required", ())]
    return {key: value for key, value in merged.items() if key not in ("allOf", "$ref")}


def _as_dict(fields: Fields) -> str:
    parts = (f"{key!r}: {kind}" + (said and f" ({printable(said)})") for key, kind, said in fields)
    return f"{_SELF} is a dict: {{{', '.join(parts)}}}"


def _definition(fields: Fields) -> str:
    is_class = all(identifier(key) == key for key, _, _ in fields)
    lines = [
        (f"    {key}: {annotation}" if is_class else f"    {key!r}: {annotation},")
        + (f"  # {printable(said)}" if said else "")
        for key, annotation, said in fields
    ]
    if is_class:
        return "\n".join([f"class {_SELF}(TypedDict):", *lines])
    return "\n".join([f"{_SELF} = TypedDict('{_SELF}', {{", *lines, "})"])


def _class_name(name: str) -> str:
    words = re.findall(r"[A-Za-z0-9]+", name)
    return identifier("".join(word[0].upper() + word[1:] for word in words) or "Record")


def render_stubs(
    entries: Iterable["Entry"], remark: Callable[["Entry"], str] = lambda _: ""
) -> str:
    """One module of stubs: each type once, then a function for each tool, with its `remark`."""
    types = TypeWriter()
    functions = [_function(entry, types, remark(entry)) for entry in entries]
    stubs = (f"def {signature}:{_body(lines)}" for signature, lines in functions)
    return "\n\n".join([*types.definitions, *stubs])


def render_listing(entries: Iterable["Entry"], remark: Callable[["Entry"], str]) -> str:
    """All that the stubs say, but not as source, which a small model would copy into its code."""
    types = TypeWriter(_as_dict)
    functions = [_function(entry, types, remark(entry)) for entry in entries]
    listed = ("\n  ".join([signature, *map(printable, lines)]) for signature, lines in functions)
    return "\n".join([*listed, *types.definitions])


def render_signatures(entries: Iterable["Entry"]) -> str:
    """Only what a typed tool's definition does not say of its function: above all, its result."""
    types, lines = TypeWriter(_as_dict), []
    for entry in entries:
        said = _table_notes(entry, types)
        returns, about_result = _returns(entry, types)
        is_renamed = entry.python_name != entry.api_name
        is_renamed |= any(each.name != each.python_name for each in entry.parameters)
        if said or is_renamed or returns != "Any":
            names = (each.python_name + "=..." * (not each.required) for each in entry.parameters)
            comment = printable(" ".join(" ".join([*said, *about_result]).split()))
            line = f"{entry.python_name}({', '.join(names)}) -> {returns}"
            lines.append(f"{line}  # {comment}" if comment else line)
    return "\n".join([*lines, *types.definitions])


def _table_notes(entry: "Entry", types: TypeWriter) -> list[str]:
    """It also tells `types` which tables cross as rows."""
    if not (libraries := libraries_in([*entry.code_schemas])):
        return []
    types.as_rows = TYPES.keys() - {*entry.table_libraries()}
    return [rows_note(lacking)] if (lacking := libraries & types.as_rows) else []


def _returns(entry: "Entry", types: TypeWriter) -> tuple[str, list[str]]:
    """The annotation, and any words about it."""
    gives = entry.code_schemas[1]
    if entry.tool.untrusted is True and not entry.files.gives:  # code gets tokens
        return "list[str]" if gives and types_of(gives) == ["array"] else "str", []
    if gives is None:
        return "Any", []
    annotation = types.write(gives, gives, gives.get("title") or f"{entry.python_name}_result")
    return annotation, [f"Returns: {gives[RETURNS]}"] if RETURNS in gives else []


def _function(entry: "Entry", types: TypeWriter, remark: str) -> tuple[str, list[str]]:
    """Its signature, and the lines that describe it."""
    takes = entry.code_schemas[0]
    schemas = _parameter_schemas(takes)
    parameters, lines = [], [entry.description, remark, *_table_notes(entry, types)]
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
    returns, about_result = _returns(entry, types)
    lines += about_result
    lines += [f">>> {_call(entry, example)}" for example in entry.tool.examples]
    lines = [line.rstrip() for text in lines for line in text.splitlines() if line.strip()]
    return f"{entry.python_name}({', '.join(parameters)}) -> {returns}", lines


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


def _body(lines: list[str]) -> str:
    if not lines:
        return " ..."
    text = "\n    ".join(printable(line.replace("\\", "\\\\")) for line in lines)
    text = text.replace('"""', '\\"\\"\\"')
    closing = ' """' if text.endswith('"') else '"""'
    return f'\n    """{text}{closing}'
