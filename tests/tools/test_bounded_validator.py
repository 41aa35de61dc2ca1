"""No schema can make the check of a call go on for ever, and the verdicts are jsonschema's."""

import jsonschema
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from enactor._errors import UsageError
from enactor.tools import Tool, _validator
from enactor.tools._toolset import InvalidArguments, Toolset

SLOW, TEXT = "^(a|aa|a?a)+$", "a" * 80 + "!"
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
SLOW_KEYS = {"patternProperties": {SLOW: {}}}


def validate(schema, value, **root):
    schema = {"type": "object", "properties": {"value": schema}, **root}
    tool = Tool.from_schema("echo", "", schema, lambda given: given)
    return Toolset([tool]).find("echo").validate({"value": value})


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(_validator, "_MATCH_SECONDS", 0.1)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": SLOW}, TEXT),
        ({"not": {"pattern": SLOW}}, TEXT),
        ({"pattern": SLOW} | DRAFT_7, TEXT),
        ({"propertyNames": {"pattern": SLOW}}, {TEXT: 1}),
        (SLOW_KEYS, {TEXT: 1}),
        ({"additionalProperties": False} | SLOW_KEYS, {TEXT: 1}),
        ({"unevaluatedProperties": False, "allOf": [SLOW_KEYS]}, {TEXT: 1}),
    ],
)
def test_a_backtracking_pattern_is_stopped(schema, value):
    with pytest.raises(InvalidArguments, match=r"against the pattern .* was stopped"):
        validate(schema, value)


def test_so_is_one_for_the_names_of_arguments():
    tool = Tool.from_schema("echo", "", SLOW_KEYS, lambda given: given)
    with pytest.raises(InvalidArguments, match="was stopped"):
        Toolset([tool]).find("echo").validate({TEXT: 1})


def test_references_that_double_the_work_are_stopped(monkeypatch):
    monkeypatch.setattr(_validator, "_CHECK_SECONDS", 0.1)
    steps = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    with pytest.raises(InvalidArguments, match="checking them was stopped"):
        validate({"$ref": "#/$defs/0"}, 1, **{"$defs": steps | {"40": {}}})


@pytest.mark.parametrize(
    "pattern",
    [
        "(a{500}){500}",
        r"(a{500}[)]\)){500}",
        "(a{500}[])]){500}",
        "(a{500}[[:alpha:])]){500}",
        "(?x)(a{500}) {5 00}",
        "(a{500})(?#){500}",
        "a{99999999999}",
        "(" * 16 + "a" + ")+" * 16,
    ],
)
def test_a_pattern_that_is_too_large_is_refused(pattern):
    with pytest.raises(UsageError, match="too large"):
        validate({"pattern": pattern}, "")


def test_repeats_in_a_row_are_not_too_large():
    pattern, value = r"\(?([a-f(?\[]{64})" * 8, "a" * 512
    assert validate({"pattern": pattern}, value).arguments["value"] == value


def test_javascripts_spellings_are_understood():
    schema = {"pattern": r"^(?<name>\p{L}+)$"}
    assert validate(schema, "é").arguments == {"value": "é"}
    with pytest.raises(InvalidArguments, match="must satisfy pattern"):
        validate(schema, "1")


KEYS, PATTERNS = st.sampled_from(["a", "b", "ab"]), st.sampled_from(["^a", "b$", "^b"])
VALUES = st.recursive(
    st.sampled_from([1, 1.0, True, "a", "b"]),
    lambda inner: st.dictionaries(KEYS, inner) | st.lists(inner, max_size=3),
    max_leaves=5,
)


def schemas_of(inner):
    keywords = {
        "pattern": PATTERNS,
        "uniqueItems": st.just(True),
        "properties": st.dictionaries(KEYS, inner),
        "dependentSchemas": st.dictionaries(KEYS, inner),
        "patternProperties": st.dictionaries(PATTERNS, inner),
        **dict.fromkeys(["additionalProperties", "unevaluatedProperties"], inner),
        **dict.fromkeys(["if", "then", "else"], inner),
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], st.lists(inner, min_size=1, max_size=2)),
    }
    pairs = [st.tuples(st.just(name), rule) for name, rule in keywords.items()]
    return st.lists(st.one_of(pairs), max_size=4).map(dict)


SCHEMAS = schemas_of(st.booleans() | schemas_of(st.booleans() | st.just({"type": "string"})))


@seed(0)
@settings(max_examples=300, deadline=None, database=None)
@given(SCHEMAS, st.dictionaries(KEYS, VALUES) | VALUES, st.booleans())
def test_the_verdicts_are_jsonschemas(schema, value, is_closed):
    root = {"$defs": {"it": schema}, "$ref": "#/$defs/it", "unevaluatedProperties": not is_closed}
    dialect = jsonschema.Draft202012Validator
    with _validator.time_limit(root):
        verdict = _validator.bounded(dialect)(root).is_valid(value)
    assert verdict == dialect(root).is_valid(value)
