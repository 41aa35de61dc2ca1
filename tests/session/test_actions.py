"""What code can do inside an action, through the public Session."""

import gzip
import json

import pytest

from enactor import Limits, Policy, Session, Tool, UsageError, tool


@tool(effect="read")
def add(a: int, b: int = 1) -> int:
    return a + b


@tool(effect="read")
async def shout(text: str) -> str:
    return text.upper()


@pytest.fixture
def session():
    with Session([add, shout]) as session:
        yield session


def test_variables_functions_and_imports_persist(session):
    assert session.run("import math\nr = 2\ndef area(): return math.pi * r * r").value is None
    result = session.run("print('out'); import sys; print('err', file=sys.stderr); round(area())")
    assert (result.status, result.value) == ("ok", 13)
    assert (result.stdout, result.stderr) == ("out\n", "err\n")


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("add(1, 2), add(b=2, a=3), add(1)", (3, 5, 2)),
        ("await add(1), await shout('a'), shout('b')", (2, "A", "B")),
        ("import asyncio\nasync def main(): return await add(1)\nasyncio.run(main())", 2),
        ("saved = shout(text='a')\nawait add(1)\nsaved", "A"),
        ("try: add(**{'a': 'x'})\nexcept ToolError as e: kind = type(e)\nkind is ToolError", True),
        ("if __name__ == '__main__': ran = 1\nran", 1),
        ("import sys; sys.exit(0)", None),
        ("range", "<class 'range'>"),
    ],
)
def test_ordinary_code(session, code, value):
    result = session.run(code)
    assert (result.status, result.value) == ("ok", value), result.error
    assert session.run("add(1)").value == 2


def test_an_exception_keeps_the_state_and_shows_only_the_models_lines(session):
    result = session.run("kept = 1\ndef f():\n    add('x' * kept)\nf()")
    assert result.status == "error"
    assert "add('x' * kept)" in result.error
    assert "enactor" not in result.error
    assert [(call.status, call.line) for call in result.calls] == [("invalid", 3)]
    assert session.run("kept").value == 1


def test_a_rebound_tool_works_or_the_error_says_how_to_get_it_back(session):
    assert session.run("add = add(1)").status == "ok"
    result = session.run("add(5)")
    assert result.value == 6 or "del add" in result.error
    assert session.run("del add").status == "ok"
    assert session.run("add(5)").value == 6


def test_long_output_keeps_its_head_and_tail():
    with Session(limits=Limits(output_chars=200)) as session:
        stdout = session.run("print('head' + 'x' * 100_000 + 'tail')").stdout
    assert stdout.startswith("head")
    assert stdout.endswith("tail\n")
    assert len(stdout) < 400
    assert "99," in stdout


@pytest.mark.parametrize(
    ("fault", "told"),
    [("def (", "SyntaxError"), ("shuot('a')", "shout"), ("shout(txt='a')", "text")],
)
def test_preflight_reports_before_any_call_runs(session, fault, told):
    result = session.run(f"add(1)\n{fault}")
    assert (result.status, result.calls) == ("error", [])
    assert told in result.error


def test_preflight_knows_the_live_variables(session):
    session.run("globals()['total'] = 4")
    assert session.run("total").value == 4
    assert "total" in session.run("totl").error


def test_code_must_be_text(session):
    with pytest.raises(UsageError, match="text"):
        session.run(b"1")
    assert session.run("1").value == 1


def echo(name, schema, description="Echo."):
    return Tool.from_schema(name, description, {"type": "object", **schema}, lambda given: given)


def test_keys_that_are_not_python_names_reach_the_tool():
    given = {"from": "a", "class": "b", "max-stops": 1}
    route = echo("find-route", {"properties": {key: {} for key in given}, "required": [*given]})
    with Session([route]) as session:
        assert session.run("find_route(from_='a', class_='b', max_stops=1)").value == given
        assert session.call("find-route", given).value == given


def test_unusual_schemas_validate_as_json_schema_says():
    maybe = {"anyOf": [{"type": "integer"}, {"type": "null"}]}
    loose = echo("loose", {"properties": {"n": maybe, "any": {}, "xs": {"type": "array"}}})
    bare = echo("bare", {"additionalProperties": False}, 'Holds """ and \\n.')
    with Session([loose, bare]) as session:
        assert session.run("loose(None, {}, [1, 'a'])").status == "ok"
        assert session.call("loose", {"n": "1x"}).calls[0].status == "invalid"
        assert session.call("loose", {"extra": 1}).calls[0].status == "invalid"
        assert session.run("bare(), bare.__doc__").value == ({}, 'Holds """ and \\n.')
        assert session.call("bare", {"a": 1}).calls[0].status == "invalid"


def test_awkward_tool_names_get_aliases_and_builtins_keep_working():
    names = ["print", "list", "a.b", "n" * 100]
    with Session([echo(name, {}) for name in names]) as session:
        result = session.run(f"print(list('a')); print_(); list_(); a_b(); {'n' * 100}()")
    assert result.stdout == "['a']\n", result.error
    assert [call.tool for call in result.calls] == names


@pytest.fixture(scope="module")
def humaneval(shared):
    with gzip.open(shared / "data" / "humaneval.jsonl.gz", "rt") as lines:
        rows = list(map(json.loads, lines))
    assert len(rows) == 164
    program = "{prompt}{canonical_solution}\n{test}\ncheck({entry_point})"
    return {row["task_id"]: program.format(**row) for row in rows}


def run_alone(code):
    with Session() as session:
        return session.run(code)


@pytest.mark.slow
def test_humaneval_in_a_session_each(humaneval):
    results = {name: run_alone(code) for name, code in humaneval.items()}
    assert {name: each.error for name, each in results.items() if each.status != "ok"} == {}


def test_humaneval_in_one_session(humaneval, session):
    results = {name: session.run(code) for name, code in humaneval.items()}
    assert {name: each.error for name, each in results.items() if each.status != "ok"} == {}


@pytest.mark.parametrize("with_data_stack", [False, True])
def test_snippets_give_cpythons_value(shared, session, with_data_stack):
    if with_data_stack:
        pytest.importorskip("pandas")
    rows = map(json.loads, (shared / "cases" / "snippets.jsonl").read_text().splitlines())
    rows = [row for row in rows if bool(row.get("needs")) == with_data_stack]
    assert rows
    for row in rows:
        result = session.run(row["code"]) if with_data_stack else run_alone(row["code"])
        assert json.loads(json.dumps(result.value)) == row["expect"], (row["id"], result.error)


def test_the_description_has_the_limits_and_the_tools_that_code_may_call():
    with Session([add, shout], policy=Policy(deny=["shout"]), limits=Limits(seconds=17)) as session:
        description = session.description
    assert "17 seconds" in description
    assert "def add(" in description
    assert "shout" not in description
