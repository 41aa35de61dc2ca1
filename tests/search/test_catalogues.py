"""Every public definition loads, has a stub that compiles, and gets one input by both routes."""

import json
from pathlib import Path

import jsonschema
import pytest

from benchmarks import catalogues
from enactor import Session
from tests.search.kit import needs_data
from tests.support.internals import toolbox_of

pytestmark = needs_data
BROKEN = json.loads(Path(__file__).with_name("bfcl_broken_references.json").read_bytes())
CATEGORIES = ("simple_python", "multiple", "parallel", "parallel_multiple", "live_simple")
_SAMPLES = {"string": "text", "boolean": True, "null": None}


def built_from(schema):
    """A value with every property filled in."""
    if "enum" in schema or "const" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    if branches := schema.get("oneOf") or schema.get("anyOf"):
        rest = {key: value for key, value in schema.items() if key not in ("oneOf", "anyOf")}
        return built_from(rest | branches[0])
    kind = schema.get("type", "string")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        return {key: built_from(each) for key, each in schema.get("properties", {}).items()}
    if kind == "array":
        return [built_from(schema.get("items", {}))] * schema.get("minItems", 1)
    return schema.get("minimum", 1) if kind in ("number", "integer") else _SAMPLES[kind]


def reference(accepted, schema):
    """BFCL lists the accepted values of each key, at any depth; "" lets it be left out.

    Takes the first value that fits, so that a row is broken only if no reading of it is valid.
    """
    if isinstance(accepted, list):
        return [reference(each, schema.get("items", {})) for each in accepted]
    if not isinstance(accepted, dict):
        return accepted
    chosen = {}
    for key, listed in accepted.items():
        choices = listed if isinstance(listed, list) else [listed]
        wanted = schema.get("properties", {}).get(key, {} if "properties" not in schema else False)
        values = [reference(each, wanted or {}) for each in choices if each != ""]
        fitting = list(filter(jsonschema.Draft202012Validator(wanted).is_valid, values))
        if usable := fitting or ([] if "" in choices else values):
            chosen[key] = usable[0]
    return chosen


def fault(schema, arguments):
    """Judged without Enactor. As in Enactor, an argument that the schema does not name is one."""
    closed = {"additionalProperties": False} | schema
    errors = jsonschema.Draft202012Validator(closed).iter_errors(arguments)
    return "; ".join(sorted({f"{error.json_path}: {error.validator}" for error in errors}))


def without_default_nones(schema, value):
    """Enactor leaves out a None that does not fit its property, yet is that property's default."""
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        own = schema.get("properties", {}).get(key, {})
        is_default = item is None and own.get("default", ...) is None
        if not is_default or jsonschema.Draft202012Validator(own).is_valid(None):
            kept[key] = without_default_nones(own, item)
    return kept


def check(definitions, calls):
    """Returns what is wrong with those of the calls that break their schema."""
    received, faults = [], []
    tools = {each["name"]: catalogues.as_tool(each, received.append) for each in definitions}
    with Session(tools.values(), journal=":memory:") as session:
        entries = toolbox_of(session).tools
        for entry in entries:
            compile(entry.stub, entry.name, "exec")
        for name, arguments in calls:
            entry = entries.find(name)
            keywords = {each.name: each.python_name for each in entry.parameters}
            spelled = ", ".join(f"{keywords.get(k, k)}={v!r}" for k, v in arguments.items())
            received.clear()
            typed = session.call(entry.api_name, arguments)
            coded = session.run(f"{entry.python_name}({spelled})")
            if problem := fault(entry.tool.input_schema, arguments):
                faults.append(f"{name} {problem}")
                arguments = without_default_nones(entry.tool.input_schema, arguments)
            if fault(entry.tool.input_schema, arguments):
                assert (typed.status, coded.status, received) == ("error", "error", []), name
            else:
                assert received == [arguments, arguments], (name, typed.error, coded.error)
                assert repr(received[0]) == repr(received[1])
    return faults


def test_github():
    definitions = catalogues.github()
    calls = [(each["name"], built_from(each["inputSchema"])) for each in definitions]
    assert (len(calls), check(definitions, calls)) == (117, [])


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("category", [*CATEGORIES, "live_multiple"])
def test_bfcl(category):
    broken, seen = {}, set()
    for row in catalogues.bfcl(category):
        schemas = {each["name"]: each["inputSchema"] for each in row["function"]}
        answers = [answer for call in row["ground_truth"] for answer in call.items()]
        calls = [(name, reference(accepted, schemas[name])) for name, accepted in answers]
        if faults := check(row["function"], calls):
            broken[row["id"]] = sorted(set(faults))
        # A definition that is offered and never the answer has no reference arguments.
        unseen = [each for each in row["function"] if repr(each) not in seen]
        seen.update(map(repr, unseen))
        if unused := [each for each in unseen if each["name"] not in dict(calls)]:
            check(unused, [(each["name"], built_from(each["inputSchema"])) for each in unused])
    assert broken == BROKEN[category]
