"""Code as models write it: names used twice, a notebook's syntax, arguments in JSON text."""

import json

import pytest
from pydantic import BaseModel

from enactor import Session, Tool, tool


@pytest.fixture(params=["native", "monty"])
def session(request):
    with Session(backend=request.param) as session:
        yield session


@pytest.mark.parametrize(
    ("actions", "value"),
    [
        (["final_answer = 'x'", "final_answer('y')"], "y"),
        (["final_answer = 'x'\nfinal_answer(final_answer)"], "x"),
        (["def end(): final_answer(1)", "final_answer = None", "end()"], 1),
        (["def end(final_answer): final_answer(final_answer)\nend(2)"], 2),
        (["sum = sum([1, 2])", "sum([sum, 4])"], 7),
        (["for max in (1, 2): pass\nlist = [max, 5]\nmax(list), list('a')"], (5, ["a"])),
        (["sum = lambda _: 'mine'", "sum([1])"], "mine"),
    ],
)
def test_a_function_whose_name_holds_data_can_still_be_called(session, actions, value):
    results = [session.run(code) for code in actions]
    assert [result.error for result in results] == [None] * len(actions)
    assert results[-1].value == value


def test_a_parameter_is_not_taken_for_the_builtin_of_its_name(session):
    code = "format = 'csv'\ndef spell(x, format=None): return format(x)\nspell(1)"
    assert "TypeError" in session.run(code).error


def test_show_and_run_shell_survive_their_names(tmp_path):
    (folder := tmp_path / "work").mkdir()
    with Session(workspace=folder) as session:
        session.run("show = run_shell = True")
        assert session.run("run_shell('echo hi')['stdout']").value == "hi\n"
        assert "show takes a PIL image" in session.run("show(1)").error
        assert 'run_shell("echo it\'s")' in session.run("x = 1\n!echo it's").error
        assert "install_packages([name])" in session.run("%pip install -q seaborn").error


@pytest.mark.parametrize(
    "code",
    [
        "%matplotlib inline\n7",
        "x = 7\r\n%load_ext autoreload\r\n%autoreload 2\r\nx",
        "if True:\n    %config InlineBackend.figure_format = 'retina'\n7",
        "matplotlib = 10\n(17\n%matplotlib)",
        "%matplotlib inline\nlen('''\n%matplotlib\n''') - 6",
        "7 if (1\n!= 2) else 0",
    ],
)
def test_magics_that_set_up_a_display_are_ignored(session, code):
    result = session.run(code)
    assert (result.error, result.value) == (None, 7)


def test_an_ignored_magic_moves_no_line(session):
    assert "line 3" in session.run("%matplotlib inline\nx = 0\n1 / x").error


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("print(1)\n!pip install pandas", "None can be installed"),
        ("pip install pandas\nprint(1)", "import the package"),
        ("print(1)\nfiles = !ls", "this is a shell command"),
        ("%%bash\necho 'a\nfi", "this is a shell command"),
        ("%%time\nprint(1)", "time.perf_counter()"),
        ("%matplotlib inline\nprint(1)\nif 1:\n    %cd data", "os.chdir"),
        ("print(1)\n%unheard_of", "%unheard_of is a notebook's magic"),
        ("print(1)\ndisplay(1)", "use print() or show()"),
    ],
)
def test_other_notebook_syntax_is_explained_and_nothing_runs(session, code, advice):
    result = session.run(code)
    assert advice in result.error
    assert (result.status, result.stdout) == ("error", "")


class Line(BaseModel):
    sku: str
    tags: list[str] = []
    note: str = None


@tool(effect="read")
def order(lines: list[Line] | None = None, either: list[str] | str = "", most: int = 9):
    return {"lines": lines and [line.model_dump(exclude_unset=True) for line in lines]}


schema = order.input_schema | {"additionalProperties": False}
by_schema = Tool.from_schema(
    name="by_schema", description="", input_schema=schema, handler=dict, effect="read"
)
LINES = [{"sku": "A1", "tags": ["[1]"]}]


@pytest.fixture(params=["order", "by_schema"])
def routes(request):
    """Makes a call by each route."""
    with Session([order, by_schema]) as session:
        yield lambda arguments: (
            session.call(request.param, arguments),
            session.run(f"{request.param}(**{arguments!r})"),
        )


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"lines": json.dumps(LINES)}, {"lines": LINES}),
        ({"lines": json.dumps(json.dumps(LINES))}, {"lines": LINES}),
        ({"lines": [json.dumps(LINES[0])]}, {"lines": LINES}),
        ({"lines": json.dumps([{"sku": "A1", "tags": '["[1]"]'}])}, {"lines": LINES}),
        ({"lines": "null", "either": '["a"]'}, {"lines": None, "either": '["a"]'}),
        ({"lines": '[{"sku": "[1]"}]'}, {"lines": [{"sku": "[1]"}]}),
        ({"lines": [{"sku": "A1", "note": None}]}, {"lines": [{"sku": "A1"}]}),
    ],
)
def test_a_slip_with_one_meaning_is_read_as_meant(routes, given, meant):
    for result in routes(given):
        assert result.error is None
        assert result.calls[0].arguments == meant
        assert result.value["lines"] == meant["lines"]


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"lines": '[{"sku": "A1"'}, "lines"),
        ({"lines": '{"sku": "A1"}'}, "lines"),
        ({"lines": '[{"sku": "A1", "sku": "B2"}]'}, "lines"),
        ({"lines": '[{"sku": 1}]'}, "lines[0].sku"),
        ({"lines": "[" * 5000}, "lines"),
        ({"most": None}, "most"),  # which may mean "no limit", not 9
    ],
)
def test_a_doubtful_argument_is_still_refused(routes, given, named):
    for result in routes(given):
        assert result.calls[0].status == "invalid"
        assert f"{named}:" in result.error


@pytest.mark.parametrize(
    ("cursor", "received"),
    [
        ({"type": "string", "default": None}, {}),
        ({"enum": ["a"], "default": None}, {}),
        ({"anyOf": [{"type": "string"}, {"type": "integer"}], "default": None}, {}),
        ({"type": ["string", "null"], "default": None}, {"cursor": None}),
        ({"type": "string", "nullable": True}, {"cursor": None}),
        ({"type": "string"}, None),
    ],
)
def test_none_is_sent_where_it_fits_and_left_out_where_it_is_the_default(cursor, received):
    schema = {"type": "object", "properties": {"cursor": cursor}}
    pages = Tool.from_schema(
        name="pages", description="", input_schema=schema, handler=dict, effect="read"
    )
    with Session([pages]) as session:
        assert session.run("pages(cursor=None)").value == received
        assert session.call("pages", {"cursor": None}).value == received
