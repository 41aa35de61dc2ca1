"""Code that defines or imports a tool does not hide it. The model's turns are scripted."""

import pytest
from typing_extensions import TypedDict

from enactor import Agent, Policy, Session, tool
from enactor.models import ScriptedModel
from tests.agent.kit import as_turn, code, echo

sent = []


class Stock(TypedDict):
    units: int


@tool(effect="read")
def stock(item: str, depot: str = "main") -> Stock:
    """What is on the shelf."""
    return {"units": 7}


@tool(effect="write")
def send(text: str) -> str:
    sent.append(text)
    return "sent"


@pytest.fixture
def session():
    sent.clear()
    with Session([stock, send], policy=Policy(allow=["send"])) as session:
        yield session


@pytest.mark.parametrize(
    "copy",
    [
        'class Stock(TypedDict):\n    units: int\n\ndef stock(item: str) -> Stock:\n    """Hm."""',
        "def stock(name): ...",
        "async def stock(item):\n    pass",
        "def stock(item, depot='x'):\r\n\r\n    # A placeholder\r\n    return {'units': 100}",
        "if True:\n    @unknown\n    def stock(item):\n        return {'units': 100}",
    ],
)
def test_a_copy_is_left_out(session, copy):
    result = session.run(f"{copy}\nstock('nail')['units']")
    assert (result.value, [call.tool for call in result.calls]) == (7, ["stock"])
    assert "definition of stock was left out" in str(result)
    assert session.run("stock('nail')").value == {"units": 7}


def test_no_line_moves(session):
    assert "line 3" in session.run("def send(text):\n    ...\n1 / 0").error


def test_an_empty_copy_of_a_write_is_left_out_too(session):
    assert (session.run("def send(text): ...\nsend('a')").value, sent) == ("sent", ["a"])


@pytest.mark.parametrize("body", ["pass", "print(text)"])
def test_what_may_be_a_dry_run_of_a_write_is_refused(session, body):
    result = session.run(f"def send(text): {body}\nsend('a')")
    assert "is a tool, and is already defined" in result.error
    assert (session.run("send('b')").value, sent) == ("sent", ["b"])


def test_another_function_may_take_the_name_in_a_session_and_not_in_an_agent(session):
    source = "def stock(a, b): return a + b\nstock(1, 2)"
    assert str(session.run(source)) == "Your own function stock now hides the tool of that name.\n3"
    with Agent(ScriptedModel([as_turn(code(source)), echo]), [stock]) as agent:
        assert "is a tool, and is already defined" in agent.run("Go.").answer


@pytest.mark.parametrize(
    "source",
    [
        "real = stock\ndef stock(item): return real(item)['units'] + 1\nstock('nail')",
        "class Shop:\n    def stock(self): return 8\nShop().stock()",
        "def outer():\n    def stock(item): return 8\n    return stock(1)\nouter()",
        "text = '''\ndef stock(item): ...'''\nlen(text) - 13",
    ],
)
def test_wrappers_methods_and_text_are_the_codes_own(session, source):
    assert session.run(source).value == 8


@pytest.mark.parametrize(
    "start",
    [
        "from tools import stock\n",
        "from functions import send, stock  # both\r\n",
        "name = 'é'; from default_api import *; from tools import stock; ",
    ],
)
def test_an_import_of_tools_from_a_made_up_module_is_left_out(session, start):
    result = session.run(f"{start}stock('nail')['units']")
    assert (result.value, [call.tool for call in result.calls]) == (7, ["stock"])


@pytest.mark.parametrize(
    "source",
    [
        "from stock import stock",
        "from shop.api import (\n    stock,\n)",
        "from tools import stock as level",
        "from tools import Stock, stock",
        "import tools\ntools.stock('nail')",
    ],
)
def test_any_other_import_of_a_tool_fails_with_the_remedy(session, source):
    assert session.run(source).error.endswith(
        "Hint: no import is needed for stock. Remove it, and call by name."
    )


def test_a_missing_package_is_not_taken_for_the_tools(session):
    error = session.run("import no_such_package\nstock('nail')").error
    assert error.endswith("No module named 'no_such_package'")


def test_a_workspace_may_have_a_module_of_that_name(tmp_path):
    (folder := tmp_path / "work").mkdir()
    (folder / "tools.py").write_text("def stock(item):\n    return 'its own'")
    with Session([stock], workspace=folder) as session:
        assert session.run("from tools import stock\nstock('nail')").value == "its own"
