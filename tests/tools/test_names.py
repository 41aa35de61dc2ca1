import ast
import builtins
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enactor._errors import UsageError
from enactor.tools import Toolset, tool

NAMES = (
    st.text(min_size=1).filter(str.strip)
    | st.text("a-._2", min_size=1, max_size=4)
    | st.text("a.", min_size=63, max_size=66)
    | st.sampled_from(["print", "print_", "from", "show", "run.python", "__debug__", "\ufb01lter"])
)


def nothing(): ...


def named(*names):
    return Toolset(tool(nothing, name=name) for name in names)


@given(st.lists(NAMES, unique=True))
def test_every_alias_is_usable_and_maps_back(names):
    tools, backwards = named(*names), named(*reversed(names))
    assert [entry.name for entry in tools] == names
    for entry in tools:
        assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", entry.api_name)
        assert ast.parse(entry.python_name, mode="eval").body.id == entry.python_name
        assert entry.python_name == "_" or not hasattr(builtins, entry.python_name)
        assert not {entry.python_name, entry.api_name} & {"show", "run_python"}
        assert tools.find(entry.python_name) is tools.find(entry.api_name) is entry
        assert backwards.find(entry.name).python_name == entry.python_name


def test_a_valid_name_keeps_its_spelling():
    tools = named("get-user", "get_user", "a.b", "list", "final_answer")
    assert [(entry.python_name, entry.api_name) for entry in tools] == [
        ("get_user_2", "get-user"),
        ("get_user", "get_user"),
        ("a_b", "a_b"),
        ("list_", "list"),
        ("final_answer_", "final_answer_"),
    ]


def test_two_tools_of_one_name():
    with pytest.raises(UsageError, match=r"Two tools are named 'a'.*rename"):
        named("a", "a")


def test_a_caller_is_offered_only_its_own_tools():
    tools = Toolset(
        [tool(nothing, name="get-user"), tool(nothing, name="get_users", allowed_callers=["code"])]
    )
    assert [entry.name for entry in tools.for_caller("direct")] == ["get-user"]
    assert tools.nearest("getuser", "direct") == ["get-user"]
    assert tools.nearest("getuser", "code") == ["get_user", "get_users"]
    assert tools.find("getuser") is None
