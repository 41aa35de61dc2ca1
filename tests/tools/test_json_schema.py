import datetime as dt
import gzip
import json
import subprocess
import sys
from decimal import Decimal

import pytest

from enactor._errors import UsageError
from enactor.tools import Tool, render_stubs
from enactor.tools._toolset import InvalidArguments, Toolset


def entry_of(properties, **keywords):
    schema = {"type": "object", "properties": properties, **keywords}
    return Toolset([Tool.from_schema("echo", "", schema, lambda given: given)]).find("echo")


def test_the_handler_receives_the_original_keys():
    entry = entry_of({"from": {}, "from_": {}, "max-stops": {}}, required=["from", "class"])
    assert [each.python_name for each in entry.parameters] == [
        "from__2",
        "from_",
        "max_stops",
        "class_",
    ]
    arguments = entry.bind(["A"], {"class_": "B", "max_stops": 1, "from_": 2})
    assert entry.validate(arguments).invoke() == {
        "from": "A",
        "class": "B",
        "max-stops": 1,
        "from_": 2,
    }


@pytest.mark.parametrize(
    ("schema", "value", "received"),
    [
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, None, None),
        ({"type": "integer"}, 2.0, 2),
        ({"type": "array"}, (1, {"b", "a"}), [1, ["a", "b"]]),
        ({"items": [{"type": "integer"}]}, (2.0,), [2]),
        ({}, {1: dt.date(2024, 2, 29)}, {"1": "2024-02-29"}),
        ({"type": "string"}, Decimal("0.10"), "0.10"),
        ({"items": {"type": "number"}}, [Decimal("0.10")], [0.1]),
        ({"type": "string", "contentEncoding": "base64"}, b"\xff", "/w=="),
    ],
)
def test_values_from_code_take_their_json_form(schema, value, received):
    validated = entry_of({"value": schema}).validate({"value": value})
    assert repr(validated.arguments) == repr(validated.invoke()) == repr({"value": received})
    assert validated.arguments is not validated.invoke()


@pytest.mark.parametrize(
    ("schema", "value", "message"),
    [
        ({"type": "integer"}, True, "value: expected integer, got True"),
        ({"type": "number"}, float("nan"), "cannot hold nan"),
        ({"type": "string"}, b"a", "cannot hold b'a'"),
        ({"enum": ["a"]}, "b", 'expected one of ["a"]'),
        ({"maxLength": 1}, "x" * 10**6, "maxLength 1"),
        ({"required": ["a"]}, {}, "'a' is a required"),
        ({"properties": {"aa": {}}, "additionalProperties": False}, {"aaa": 1}, "mean 'aa'"),
        ({}, {1: 1, "1": 2}, "two keys"),
        (False, 1, "must satisfy"),
    ],
    ids=range(9),
)
def test_refusals(schema, value, message):
    with pytest.raises(InvalidArguments) as refusal:
        entry_of({"value": schema}).validate({"value": value})
    assert message in str(refusal.value)
    assert len(str(refusal.value)) < 200


def test_extra_arguments_need_explicit_leave():
    patterned = entry_of({}, patternProperties={"^x-": {}})
    assert patterned.validate({"x-a": 1}).invoke() == {"x-a": 1}
    assert entry_of({}, additionalProperties=True).validate({"a": 1}).invoke() == {"a": 1}
    for entry in (entry_of({}), entry_of({}, additionalProperties=False), patterned):
        assert entry.validate({}).invoke() == {}
        with pytest.raises(InvalidArguments, match="a: unknown"):
            entry.validate({"a": 1})


def test_parameters_are_found_through_references():
    base = {"properties": {"a": {"type": "integer"}}, "required": ["a"]}
    entry = entry_of({}, allOf=[{"$ref": "#/$defs/base"}], **{"$defs": {"base": base}})
    assert entry.stub == "def echo(a: int) -> Any: ..."
    assert entry.validate({"a": 1}).invoke() == {"a": 1}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"$ref": "https://schemas.invalid/a.json"}, "Nothing is fetched"),
        ({"$ref": "#/$defs/missing"}, "not part of it"),
        ({"type": "float"}, r"not valid JSON Schema at \$.properties.value"),
        ({"pattern": "("}, "not valid JSON Schema"),
        ({"default": object()}, "not JSON"),
    ],
)
def test_a_bad_schema_names_its_tool(schema, cause):
    with pytest.raises(UsageError, match=f"Tool 'echo'.*{cause}"):
        entry_of({"value": schema})


INT, POSITIVE = {"type": "integer"}, {"minimum": 0, "exclusiveMinimum": True}
POINTS_INSIDE = {"$id": "inner.json", "items": {"$ref": "#/$defs/n"}}


def draft(number, scheme="http"):
    return {"$schema": f"{scheme}://json-schema.org/draft-0{number}/schema#"}


@pytest.mark.parametrize(
    ("schema", "root", "good", "bad"),
    [
        (POSITIVE, {}, 1, 0),
        (POSITIVE, draft(4, "https"), 1, 0),
        ({"dependencies": {"a": ["b"]}}, draft(7, "https"), {}, {"a": 1}),
        ({"type": ["null", INT]}, draft(3), 1, "x"),
        ({"type": "array", "prefixItems": 5}, draft(7), [1], 1),
        ({"$id": "#/properties/value", **INT}, {}, 1, "x"),
        ({"$ref": "#n"}, draft(4) | {"definitions": {"n": {"id": "#n", **INT}}}, 1, "x"),
        ({"$ref": "urn:a:n"}, {"$defs": {"a/b": {"$id": "urn:a:n", **INT}}}, 1, "x"),
        (
            {"$ref": "n.json#it"},
            {
                "$id": "https://schemas.invalid/root.json",
                "$defs": {"n": {"$id": "/n.json", "$defs": {"it": {"$anchor": "it", **INT}}}},
            },
            1,
            "x",
        ),
        (POINTS_INSIDE | {"$defs": {"n": INT}}, {"$defs": {"n": {}}}, [1], ["x"]),
        (POINTS_INSIDE, {"$defs": {"n": INT}}, [1], ["x"]),
        ({"multipleOf": 0.01}, {}, 19.99, 19.991),
        ({"multipleOf": 0.5}, {}, 10**400, 0.2),
        ({"pattern": r"^(?<x>\u{1F600})\k<x>\cJ[^]$"}, {}, "😀😀\n\n", "😀x\n\n"),
    ],
    ids=range(14),
)
def test_other_drafts_and_constructs(schema, root, good, bad):
    entry = entry_of({"value": schema}, **root)
    assert compile(entry.stub, "stub", "exec")
    assert entry.validate({"value": good}).invoke() == {"value": good}
    with pytest.raises(InvalidArguments, match=r"^value"):
        entry.validate({"value": bad})


@pytest.mark.parametrize(
    "root",
    [
        {"dependentRequired": {"a": ["b"]}},
        {"dependentSchemas": {"a": {"properties": {"b": INT}}}},
        {"dependencies": {"a": {"required": ["b"]}}, **draft(7)},
        {"if": {"properties": {"a": {"const": 1}}}, "then": {"required": ["b"]}},
        {"propertyNames": {"enum": ["a", "b"]}},
    ],
)
def test_an_argument_is_known_by_whichever_keyword_names_it(root):
    entry = entry_of({}, **root)
    assert entry.validate({"a": 1, "b": 2}).invoke() == {"a": 1, "b": 2}
    with pytest.raises(InvalidArguments, match="c: unknown"):
        entry.validate({"c": 1})


def test_the_hash_follows_the_schema_but_not_its_wording():
    plain = entry_of({"a": {"type": "string"}}).schema_hash
    assert plain == entry_of({"a": {"type": "string", "description": "A."}}).schema_hash
    assert plain != entry_of({"a": {"type": "integer"}}).schema_hash


def test_the_github_catalogue(shared):
    rows = json.loads((shared / "data/mcp_tools_github.json").read_text())
    tools = Toolset(
        Tool.from_schema(row["name"], row["description"], row["inputSchema"], dict) for row in rows
    )
    stubs = render_stubs(tools)
    assert len(tools) == 117
    assert compile(stubs, "stubs", "exec")
    assert len(stubs) < 0.75 * len(json.dumps(rows, separators=(",", ":")))


def standard(schema):
    """BFCL's dialect as JSON Schema."""
    kinds = {"dict": "object", "float": "number", "tuple": "array"}
    result = {key: value for key, value in schema.items() if key != "type"}
    if schema.get("type", "any") != "any":
        result["type"] = kinds.get(schema["type"], schema["type"])
    if "properties" in schema:
        result["properties"] = {key: standard(each) for key, each in schema["properties"].items()}
    if "items" in schema:
        result["items"] = standard(schema["items"])
    return result


@pytest.mark.slow
def test_the_bfcl_catalogue(shared):
    rows = {}
    for path in (shared / "data/bfcl").glob("BFCL_*"):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for line in data.splitlines():
            rows.update((json.dumps(row), row) for row in json.loads(line)["function"])
    assert len(rows) > 1000
    for row in rows.values():
        made = Tool.from_schema(row["name"], row["description"], standard(row["parameters"]), dict)
        assert compile(Toolset([made]).find(row["name"]).stub, row["name"], "exec")


def test_python_tools_do_not_load_the_reference_resolver():
    program = """
import sys
from pydantic import BaseModel
from enactor import Session

class Point(BaseModel):
    x: int

def across(points: list[Point]) -> int:
    return points[0].x

with Session([across]) as session:
    print(session.run("across([{'x': 3}])").value, "referencing" in sys.modules)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout.split() == ["3", "False"], ran.stderr
