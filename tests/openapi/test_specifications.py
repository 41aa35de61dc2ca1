"""Reading specifications. No call is made."""

import json
import subprocess

import jsonschema
import pytest

from enactor import Session, UsageError, openapi_tools
from enactor.tools import InvalidArguments, Toolset
from enactor.tools._openapi import document
from tests.support.openapi import content, parameter, recording, ref, spec_of

NOWHERE = "http://127.0.0.1:1"
GITHUB = "@octokit/openapi@24.0.0"
YAML = """\
openapi: 3.0
x-shared: &shared {in: query, required: yes}
paths:
  /café:
    get:
      operationId: find
      parameters:
        - <<: *shared
          name: on
          schema: {type: string, enum: [no, 2024-01-31, 12:30, 010, 1], default: no}
      responses:
        200:
          content:
            application/json:
              schema: {properties: {404: {type: number, maximum: 1e3}, null: {}}}
"""


def tools_of(spec):
    return {tool.name: tool for tool in openapi_tools(spec, base_url=NOWHERE)._connect().tools}


def accepts(tool, **arguments):
    try:
        return bool(Toolset([tool]).find(tool.name).validate(arguments))
    except InvalidArguments:
        return False


def taking(schema, version="3.0.3", **schemas):
    operation = {"requestBody": content(schema), "responses": {"201": content(schema)}}
    spec = spec_of({"/a": {"post": operation}}, version, components={"schemas": schemas})
    tool = tools_of(spec)["post_a"]
    for each in (tool.input_schema, tool.output_schema):
        jsonschema.Draft202012Validator.check_schema(each or {})
    return tool


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_files_as_users_save_them(tmp_path, encoding):
    (file := tmp_path / "api").write_bytes(YAML.replace("\n", "\r\n").encode(encoding))
    tool = tools_of(file)["find"]
    choices = ["no", "2024-01-31", "12:30", "010", "1"]
    takes = {"on": {"type": "string", "enum": choices, "default": "no"}}
    assert (tool.input_schema["properties"], tool.input_schema["required"]) == (takes, ["on"])
    gives = {"404": {"type": "number", "maximum": 1000}, "null": {}}
    assert (tool.output_schema, tool.description) == ({"properties": gives}, "GET /café")
    file.write_bytes(json.dumps(spec_of({"/é": {"put": {}}}), ensure_ascii=False).encode(encoding))
    assert list(tools_of(str(file))) == ["put_é"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "it is empty"),
        ('{"swagger": "2.0"}', "Swagger 2"),
        ('{"openapi": "3.1.0",\n "paths": {', "not valid JSON.*line 2"),
        ("openapi: 3.1.0\npaths:\n\t/a: 1", "not valid YAML.*line 3"),
        ("openapi: !!python/name:os.getcwd", "not valid YAML"),
        ("openapi: 4.0.0", "Only 3.0 and 3.1"),
        ("[1]", "no `openapi` key"),
        ("<!DOCTYPE html>", "a web page"),
        ("openapi: 3.1.0", "no operations"),
        ("openapi: 3.1.0\npaths: 3", "`paths` must be an object"),
        ("openapi: 3.1.0\npaths: {/a: {get: {}, put: {}}}", "Pass base_url"),
        ("a: &a [*a]", "contains itself"),
        ("[" * 100_000, "nested too deeply|nesting depth"),
        ('{"a":' * 100_000, "nested too deeply|not valid JSON"),
        ("a: &a [1,1,1,1,1,1]\nb: &b [*a,*a,*a,*a]\nc: [*b,*b,*b,*b]", "over 100 values"),
    ],
    ids=lambda text: text[:20],
)
def test_a_broken_one_gets_one_message(tmp_path, monkeypatch, text, said):
    monkeypatch.setattr(document, "MAX_VALUES", 100 if "values" in said else 10**6)
    (file := tmp_path / "api.yaml").write_text(text)
    with pytest.raises(UsageError, match=f"api.yaml cannot be used: .*({said})") as refusal:
        openapi_tools(file)
    assert "\n" not in str(refusal.value)


def test_no_wrong_value_anywhere_is_a_crash():
    schema = {"type": "object", "required": ["a"], "properties": {"a": ref("A")}, "nullable": True}
    schema |= {"allOf": [{"enum": [1]}], "oneOf": [{"pattern": "a"}], "items": {"minimum": 1}}
    form = {"application/x-www-form-urlencoded": {"encoding": {"a": {"style": "form"}}}}
    operation = {
        "operationId": "a",
        "parameters": [ref("P", "parameters"), parameter("q", "query", **content({}))],
        "requestBody": content(ref("A")),
        "responses": {"200": content(ref("A"))},
    }
    spec = spec_of(
        {"/{p}": {"post": operation, "put": {"requestBody": {"content": form}}}},
        servers=[{"url": NOWHERE + "/{v}", "variables": {"v": {"default": "1"}}}],
        components={
            "schemas": {"A": schema},
            "parameters": {"P": parameter("p", "path", style="simple", description="P")},
            "securitySchemes": {"K": {"name": "k"}},
        },
    )

    def spoilt(value):
        yield from (None, True, 7, "x", [[]], [{}], {"$ref": []}, {"$ref": "#"})
        if isinstance(value, dict):
            yield from (value | {key: each} for key in value for each in spoilt(value[key]))
        elif isinstance(value, list):
            yield from ([each, *value[1:]] for each in spoilt(value[0]))

    schemas = {}
    for each in spoilt(spec):
        try:
            tools = openapi_tools(each)._connect().tools
        except UsageError:
            continue
        schemas |= {repr(s): s for t in tools for s in (t.input_schema, t.output_schema or {})}
    assert len(schemas) > 50
    for each in schemas.values():
        jsonschema.Draft202012Validator.check_schema(each)


def test_names_and_effects():
    paths = {
        "/a": {"get": {}, "head": {"operationId": "get_a"}, "put": {"operationId": "a/b c"}},
        "/a/{id}": {
            "get": {},
            "post": {"operationId": "a/b c"},
            "options": {"operationId": "list"},
        },
    }
    assert {name: tool.effect for name, tool in tools_of(spec_of(paths)).items()} == {
        **dict.fromkeys(["get_a_2", "get_a", "get_a_by_id"], "read"),
        **dict.fromkeys(["a/b c", "a/b c_2", "list"], "write"),
    }

    def get_a(): ...

    with Session([get_a, openapi_tools(spec_of(paths), base_url=NOWHERE)]) as session:
        assert session.run("all(map(callable, [get_a, shop_get_a, a_b_c, list_]))").value


def test_references_and_the_parameters_of_a_path():
    components = {
        "schemas": {"Id": {"type": "integer", "readOnly": True}, "Unused": {}},
        "parameters": {"Id": parameter("id", "path", ref("Id"))},
        "requestBodies": {"B": content({"type": "array"}) | {"required": True}},
        "responses": {"R": content({"type": "boolean"})},
    }
    operation = {
        "parameters": [parameter("q", "query", {"type": "string"})],
        "requestBody": ref("B", "requestBodies"),
        "responses": {200: ref("R", "responses"), 204: {}, 404: content({"type": "string"})},
    }
    shared = [parameter("q", "query", required=True), ref("Id", "parameters")]
    spec = spec_of({"/{id}": {"parameters": shared, "put": operation}}, components=components)
    [tool] = tools_of(spec).values()
    stub = Toolset([tool]).find(tool.name).stub
    assert "def put_by_id(id: int, body: list, q: str = ...) -> bool | None" in stub
    assert list(tool.input_schema["$defs"]) == ["Id"]


def test_the_dialect_of_3_0():
    properties = {
        "id": {"type": "integer", "readOnly": True},
        "pin": {"type": "string", "writeOnly": True, "pattern": "(", "required": True},
        "size": {"type": "number", "minimum": 0, "exclusiveMinimum": True},
        "nullable": {"type": "string", "enum": ["a"], "nullable": True},
        "next": {"allOf": [ref("Node")], "nullable": True},
    }
    node = {"allOf": [ref("Base"), {"required": ["id", "pin"]}]}
    tool = taking(ref("Node"), Node=node, Base={"type": "object", "properties": properties})
    assert accepts(tool, body={"pin": "1", "nullable": None, "next": {"pin": "2", "next": None}})
    for wrong in ({"size": 0}, {"size": None}, {"nullable": "b"}, {"next": {}}):
        assert not accepts(tool, body={"pin": "1"} | wrong)
    assert "id" not in tool.input_schema["$defs"]["Base"]["properties"]
    assert properties.keys() - tool.output_schema["$defs"]["Base"]["properties"].keys() == {"pin"}


def test_only_3_1_reads_what_stands_beside_a_reference():
    for version, is_accepted in (("3.0.3", True), ("3.1.0", False)):
        tool = taking(ref("N") | {"maximum": 1}, version, N={"type": "integer"})
        assert accepts(tool, body=2) is is_accepted


def test_a_parent_that_lists_its_children():
    pet = {"required": ["kind"], "oneOf": [ref("Cat"), ref("Dog")]}
    tool = taking(ref("Pet"), Pet=pet, Cat={"allOf": [ref("Pet")]}, Dog={"allOf": [ref("Pet")]})
    assert (accepts(tool, body={"kind": "cat"}), accepts(tool, body={})) == (True, False)


def test_what_cannot_be_used_is_left_out_and_nothing_else_is_read(tmp_path):
    (other := tmp_path / "other.json").write_text("{}")
    with recording() as service:
        outside = [f"{service.url}/s.json", str(other), other.as_uri(), "#/nothing"]
        paths = {
            f"/{at}": {"post": {"requestBody": content({"$ref": each})}}
            for at, each in enumerate(outside)
        }
        paths["/upload"] = {"post": {"requestBody": content({}, "multipart/form-data")}}
        paths["/circle"] = {"$ref": "#/paths/~1circle"}
        paths["/fine"] = {"get": {"responses": {"200": content({"$ref": outside[0]})}}}
        source = openapi_tools(spec_of(paths), base_url=NOWHERE)
    with pytest.warns(UserWarning, match="is left out") as warned:
        Session([source]).close()
    assert len([each for each in warned if "is left out" in str(each.message)]) == 6
    assert ([tool.name for tool in source._connect().tools], service.seen) == (["get_fine"], [])


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_githubs(tmp_path):
    packed = subprocess.run(
        ["npm", "pack", "--silent", GITHUB], cwd=tmp_path, check=True, stdout=subprocess.PIPE
    )
    file = "package/generated/api.github.com.json"
    subprocess.run(["tar", "xzf", packed.stdout.strip(), file], cwd=tmp_path, check=True)
    paths = json.loads((tmp_path / file).read_bytes())["paths"]
    with recording() as service:
        source = openapi_tools(tmp_path / file, base_url=service.url)
        with pytest.warns(UserWarning, match="upload-release-asset"), Session([source]) as session:
            found = session.run("search_tools('create an issue comment')").value
    assert service.seen == []
    assert "issues_create_comment" in [each["name"] for each in found]
    tools = source._connect().tools
    assert len(tools) == sum(len(item) for item in paths.values()) - 1
    for tool in tools[::25]:
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
        jsonschema.Draft202012Validator.check_schema(tool.output_schema or {})


@pytest.mark.parametrize("kind", ["application/json", "application/pdf"])
def test_a_result_of_no_known_shape_is_not_promised_as_none(kind):
    responses = {"200": content({}, kind), "204": {}}
    assert (
        tools_of(spec_of({"/a": {"get": {"responses": responses}}}))["get_a"].output_schema is None
    )
