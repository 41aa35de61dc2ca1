import sys

import pytest

from enactor._errors import UsageError
from enactor.tools import Toolset, load_tools

GOOD = """\
from __future__ import annotations
import dataclasses
from pydantic import BaseModel
from enactor.tools._tool import tool
from sibling_of_tools import RATE

@dataclasses.dataclass
class Item:
    price: int

class Order(BaseModel):
    items: list[Item]

@tool
def total(order: Order) -> Receipt:
    return Receipt(RATE * sum(item.price for item in order.items))

@dataclasses.dataclass
class Receipt:
    amount: int

again = total
def helper(): ...
"""


@pytest.fixture(autouse=True)
def own_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.mark.parametrize("name", ["shop.py", "my-tools.v2.py", "json.py"])
def test_a_tools_file(tmp_path, name):
    (tmp_path / "sibling_of_tools.py").write_text("RATE = 2")
    (tmp_path / name).write_text(GOOD, encoding="utf-8-sig", newline="\r\n")
    (entry,) = Toolset(load_tools(tmp_path / name))
    assert entry.validate({"order": {"items": [{"price": 3}]}}).invoke().amount == 6
    assert "-> Receipt" in entry.stub
    assert hasattr(sys.modules["json"], "loads")


MAKES = """\
from enactor import Tool, tool
def made(name): return Tool.from_schema(name, "", {"type": "object"}, lambda _: name)
def b(): ...
"""


@pytest.mark.parametrize(
    "source",
    [
        "TOOLS = [made(name) for name in 'ab']",
        "TOOLS = (made(name) for name in 'ab')",
        "tools = {'first': [made('a')], 'second': (b,), 'schema': {'type': 'object'}}",
        "CRM = {made('b'), made('a')}\nHELPERS = [made]\n_SPARE = [made('c')]",
        "a = made('a')\nBY_NAME = {'a': a, 'b': made('b')}\ntools = ['hammer']",
    ],
)
def test_tools_in_a_collection(tmp_path, source):
    (tmp_path / "shop.py").write_text(MAKES + source)
    assert [entry.name for entry in Toolset(load_tools(tmp_path / "shop.py"))] == ["a", "b"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "does not exist"),
        ("def f(): ...", "has no tools.*@tool"),
        ("TOOLS = (1 / n for n in [0])", "shop.py, line 1: ZeroDivisionError"),
        ("\ndef f(:", "shop.py, line 2: SyntaxError"),
        ("import json\njson.loads('')", "shop.py, line 2: JSONDecodeError"),
        ("import absent_module", "line 1: ModuleNotFoundError.*Install"),
        ("raise SystemExit(2)", r"line 1: it called sys.exit\(2\).*__main__"),
        (
            "from enactor.tools._tool import tool\ntool(lambda: 1, timeout=0)",
            "line 2: Tool 'lambda'",
        ),
    ],
)
def test_a_bad_file_gives_one_clear_error(tmp_path, source, message):
    if source is not None:
        (tmp_path / "shop.py").write_text(source)
    with pytest.raises(UsageError, match=message):
        load_tools(tmp_path / "shop.py")


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="later Pythons may refuse such a file")
def test_a_comment_in_another_encoding_is_passed_over_as_python_does(tmp_path):
    (path := tmp_path / "accented.py").write_bytes(
        b"# caf\xe9\nfrom enactor import tool\n@tool\ndef one() -> int:\n    return 1"
    )
    assert [each.name for each in load_tools(path)] == ["one"]
