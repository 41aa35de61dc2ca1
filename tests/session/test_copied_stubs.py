"""Code that defines a tool again never hides it."""

import pytest
from typing_extensions import TypedDict

from enactor import Policy, Session, tool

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


@pytest.mark.parametrize(
    "source",
    [
        "def send(text): pass\nsend('a')",
        "def send(text): print(text)\nsend('a')",
        "def stock(a, b): return a + b\nsend('a')",
    ],
)
def test_any_other_function_of_that_name_is_refused(session, source):
    assert "is a tool, and is already defined" in session.run(source).error
    assert (session.run("send('b')").value, sent) == ("sent", ["b"])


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
