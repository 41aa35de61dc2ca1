"""`search_tools` in a session: what it finds, for whom, and what it shows."""

import pytest

from enactor import Policy, Session, Tool, ToolSearch, UsageError
from enactor.tools import Document
from tests.agent.kit import run_script
from tests.search.kit import catalogue
from tests.support.command_line import load_config
from tests.support.internals import toolbox_of, variables_of


def named(name, description="", **options):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    return Tool.from_schema(name, description, schema, dict, **options)


TOOLS = [
    named("weather.forecast", "Rain and sun in the coming days."),
    named("sendInvoice", "Bill a customer."),
    named("list", "Everything."),
    named("list_lists", "List the lists, as a list of lists."),
    named("typed_weather", allowed_callers=["direct"]),
    named("coded_weather", allowed_callers=["code"]),
    named("secret_weather"),
]


@pytest.fixture(scope="module")
def session():
    with Session(TOOLS, policy=Policy(deny=["secret_*"]), journal=":memory:") as session:
        yield session


def names(session, query, limit=5):
    return [found["name"] for found in session.run(f"search_tools({query!r}, {limit})").value]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("is it raining", "weather_forecast"),
        ("invoices", "sendInvoice"),
        ("forcast", "weather_forecast"),
        ("list", "list_"),
        (" weather.forecast ", "weather_forecast"),
    ],
)
def test_the_best_match_is_first_under_the_name_that_code_uses(session, query, best):
    [found] = session.run(f"search_tools({query!r}, limit=1)").value
    assert found.keys() == {"name", "stub"}
    assert found["name"] == best
    assert f"def {best}(" in found["stub"]
    assert session.run(f"{best}(city='Oslo')").value == {"city": "Oslo"}


def test_each_caller_finds_only_what_it_may_call(session):
    assert set(names(session, "weather")) == {"weather_forecast", "coded_weather"}
    assert "secret_weather" not in names(session, "secret_weather")
    typed = session.call("search_tools", {"query": "weather"}).value
    assert {found["name"] for found in typed} == {"weather_forecast", "typed_weather"}
    assert typed[0]["input_schema"] == TOOLS[0].input_schema


def test_no_words_list_and_unknown_words_find_nothing(session):
    assert names(session, "", 2) == ["weather_forecast", "sendInvoice"]
    assert names(session, "zzzz \ud800") == names(session, "?") == []
    assert len(names(session, "", 10**30)) == 5


@pytest.mark.parametrize("arguments", ["", "3", "'a', 0", "'a', True", "'a', most=1"])
def test_bad_arguments_are_tool_errors(session, arguments):
    assert "Invalid arguments for search_tools" in session.run(f"search_tools({arguments})").error


@pytest.mark.parametrize("backend", ["auto", "monty"])
def test_it_is_there_with_no_tools_and_is_journalled(backend):
    with Session(backend=backend) as session:
        result = session.run("search_tools('anything')")
    assert result.value == []
    assert [(call.tool, call.status) for call in result.calls] == [("search_tools", "ok")]


def test_other_documents_are_found_by_code_as_they_come():
    documents = []
    with Session(TOOLS) as session:
        toolbox_of(session).finder.extras.append(lambda: documents)
        assert names(session, "median") == []
        documents.append(Document("middle", "The median of rows.", "def middle(rows): ..."))
        assert names(session, "median") == ["middle"]
        assert session.call("search_tools", {"query": "median"}).value == []


def test_a_large_catalogue_stays_out_of_the_variables():
    tools = catalogue(500)
    name = tools[7].name
    with Session(tools) as session:
        assert session.run("x = 1\n[n for n in dir() if n[0] != '_']").value == ["x"]
        gathered = f"import asyncio\nawait asyncio.gather({name}('a'), {name}('b'))"
        assert session.run(gathered).value == [{"key": "a"}, {"key": "b"}]
        assert session.run(f"globals()[{name!r}]('c')").value == {"key": "c"}
        assert list(variables_of(session)) == ["x", "asyncio"]


def test_the_ranking_library_is_imported_by_the_first_search():
    script = """
        import sys
        from enactor import Session
        def ping() -> None: ...
        with Session([ping]) as session:
            session.run("ping()")
            print("bm25s" in sys.modules, "numpy" in sys.modules)
            session.run("search_tools('ping')")
            print("bm25s" in sys.modules)
    """
    assert run_script(script).split() == ["False", "False", "True"]


@pytest.mark.parametrize("options", [{"budget_tokens": -1}, {"embeddings": True}])
def test_bad_options_are_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        ToolSearch(**options)


def test_the_config_file_has_the_options_and_its_folders_are_its_own(tmp_path):
    pytest.importorskip("onnxruntime")
    (tmp_path / "model").mkdir()
    (path := tmp_path / "enactor.toml").write_text('[search]\nbudget_tokens=9\nembeddings="model"')
    assert load_config(path).search == ToolSearch(budget_tokens=9, embeddings=tmp_path / "model")


def test_a_number_tells_apart_tools_that_differ_in_nothing_else():
    forms = [named(f"file_form_{number}", "File a tax form.") for number in (941, 1040, 1099)]
    with Session(forms) as session:
        assert names(session, "tax form 1099")[0] == "file_form_1099"
