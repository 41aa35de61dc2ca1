import asyncio
import functools
import gc
import subprocess
import sys
import weakref
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from enactor._errors import UsageError
from enactor.tools import Tool, as_tool, tool
from enactor.tools._toolset import InvalidArguments, Toolset


def add(a: int, b: int = 2) -> int:
    """Add two numbers."""
    return a + b


def call(function, *args, **kwargs):
    (entry,) = Toolset([function])
    return entry.validate(entry.bind(args, kwargs)).invoke()


def test_a_tool_is_still_its_function():
    made = tool(add)
    assert isinstance(made, Tool)
    assert (made(1), made.__name__, made.__doc__) == (3, "add", "Add two numbers.")
    assert (made.effect, made.timeout, made.allowed_callers) == (None, 60, ("direct", "code"))
    assert made.output_schema == {"type": "integer"}
    assert made.input_schema == {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer", "default": 2}},
        "required": ["a"],
        "additionalProperties": False,
    }


def test_only_the_promised_attributes_are_public():
    assert {name for name in dir(tool(add)) if not name.startswith("_")} == {
        *("name", "description", "input_schema", "output_schema", "from_schema"),
        *("effect", "allowed_callers", "examples", "timeout", "sensitive", "reveals"),
        *("untrusted", "destinations", "concurrency"),
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"effect": "delete"}, "effect must be"),
        ({"efect": "read"}, "Try effect"),
        ({"timeout": 0}, "timeout must be"),
        ({"timeout": float("nan")}, "timeout must be"),
        ({"allowed_callers": "code"}, "allowed_callers must be a list"),
        ({"allowed_callers": []}, "allowed_callers must be a list"),
        ({"examples": {"a": 1}}, "list of dicts"),
        ({"examples": [{"a": "one"}]}, "example 1 .* a: expected integer"),
        ({"name": " "}, "name must be"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(UsageError, match=cause):
        tool(**options)(add)


def test_what_cannot_be_a_tool_is_refused_at_definition():
    def opaque(lock: asyncio.Lock): ...
    def undefined(thing: "Missing"): ...  # noqa: F821
    def lazy():
        yield 1

    for candidate, cause in [
        (opaque, "'opaque': the annotation of 'lock'"),
        (undefined, "'undefined': the annotation of 'thing'.*Missing"),
        (lazy, "Return a list"),
        ("add", r"@tool\(name="),
    ]:
        with pytest.raises(UsageError, match=cause):
            tool(candidate)


def test_an_unknown_return_type_is_no_error():
    def opaque() -> asyncio.Lock: ...
    def undefined() -> "Missing": ...  # noqa: F821

    assert [tool(each).output_schema for each in (opaque, undefined)] == [None, None]


class Counter:
    """Counts."""

    start = 10

    def __init__(self, start):
        self.start = start

    @tool(effect="write", examples=[{"by": 1}])
    def bump(self, by: int) -> int:
        return self.start + by

    @tool
    @classmethod
    def base(cls, by: int) -> int:
        return cls.start + by

    @classmethod
    @tool
    def outer(cls, by: int) -> int:
        return cls.start + by

    @tool
    @staticmethod
    def double(by: int) -> int:
        return 2 * by

    def plain(self, by: int) -> int:
        return self.start - by

    async def __call__(self, by: int) -> int:
        return self.start * by


def test_methods_bind_to_their_own_instance():
    one, two = Counter(1), Counter(2)
    assert (one.bump(1), call(two.bump, 1), call(two.plain, by=1)) == (2, 3, 1)
    assert (call(Counter.base, 1), call(Counter.outer, 1), call(one.double, 4)) == (11, 11, 8)
    assert one.bump.effect == "write"
    assert list(one.bump.input_schema["properties"]) == ["by"]
    with pytest.raises(UsageError, match="from an instance"):
        Toolset([Counter.bump])


def test_callable_objects_and_lambdas():
    counter, anonymous = Toolset([Counter(3), lambda x: x])
    assert (counter.name, counter.tool.description, counter.is_async) == (
        "Counter",
        "Counts.",
        True,
    )
    assert asyncio.run(counter.validate({"by": 2}).invoke()) == 6
    assert (anonymous.python_name, anonymous.is_async) == ("lambda_", False)
    assert anonymous.validate({"x": {1: b"a"}}).invoke() == {1: b"a"}


def test_what_a_partial_fixes_is_hidden_and_closed():
    def fetch(path: str, *, token: str, **options):
        return path, token

    fixed = functools.partial(fetch, token="hunter2")
    assert call(fixed, "a") == ("a", "hunter2")
    assert "token" not in str(as_tool(fixed).input_schema)
    with pytest.raises(InvalidArguments, match="token: unknown"):
        call(fixed, "a", token="mine")


def test_wrapping_a_tool_keeps_its_effect():
    write = tool(add, effect="write")
    wrapper = functools.wraps(write)(lambda *args, **kwargs: write(*args, **kwargs))
    wrapped = [tool(write, name="plus"), as_tool(functools.partial(write, b=1)), as_tool(wrapper)]
    assert [each.effect for each in wrapped] == ["write"] * 3
    assert [call(each, 1) for each in wrapped] == [3, 2, 3]


def test_every_kind_of_parameter():
    def mixed(a: int, b: int = 2, /, c: int = 3, *rest: int, d: int, **more: float):
        return a, b, c, rest, d, more

    assert call(mixed, a=1, c=5, d=4) == (1, 2, 5, (), 4, {})
    assert call(mixed, 1, rest=[7, 8], d=4, e=1) == (1, 2, 3, (7, 8), 4, {"e": 1.0})
    with pytest.raises(InvalidArguments, match=r"^e: expected number"):
        call(mixed, 1, d=4, e="x")


def test_fields_give_defaults_constraints_and_aliases():
    def route(start: Annotated[str, Field(alias="from")], stops: int = Field(1, ge=0)):
        return start, stops

    assert call(route, from_="A") == ("A", 1)
    with pytest.raises(InvalidArguments, match=r"stops: .* greater than or equal to 0"):
        call(route, "A", -1)


def test_postponed_annotations_find_local_classes():
    class Page(BaseModel):
        title: str

    def direct(page: Page, kind: Literal["a"] | None) -> list[Page]: ...
    def postponed(page: "Page", kind: "Literal['a'] | None") -> "list[Page]": ...

    assert tool(direct).input_schema == tool(postponed).input_schema
    assert tool(direct).output_schema == tool(postponed).output_schema
    assert tool(direct).input_schema["$defs"]["Page"] == {
        "type": "object",
        "properties": {"title": {"type": "string"}},
        "required": ["title"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    "docstring",
    [
        "Find it.\n\nArgs:\n    q: The\n        words.\n\nReturns:\n    The hits.",
        "Find it.\n\nParameters\n----------\nq : str\n    The words.\n\n"
        "Returns\n-------\nlist\n    The hits.",
        "Find it.\n\n:param q: The words.\n:returns: The hits.",
    ],
)
def test_docstring_styles(docstring):
    def find(q: str): ...

    find.__doc__ = docstring
    assert tool(find).description.startswith("Find it.\n\n")
    assert tool(find).description.endswith("The hits.")
    assert "words" not in tool(find).description
    assert tool(find).input_schema["properties"]["q"]["description"] == "The words."


def test_no_part_of_a_docstring_is_lost():
    def find(q: str):
        """Find it.

        Args:
            q: The words.

        Note:
            Costs money.

        Raises:
            KeyError: If absent.
        """

    assert tool(find).description == (
        "Find it.\n\nNote:\n    Costs money.\n\nRaises:\n    KeyError: If absent."
    )


def test_a_function_is_read_once_and_not_kept_alive():
    function = eval("lambda a: a")
    assert as_tool(function).input_schema is as_tool(function).input_schema
    reference = weakref.ref(function)
    del function
    gc.collect()
    assert reference() is None


def test_simple_tools_import_no_schema_library():
    program = """
import sys
from enactor.tools import _load, _render, _stubs, _toolset
def find(q: str, tags: list[str] | None = None) -> list[dict]:
    '''Find.'''
(entry,) = _toolset.Toolset([find])
entry.validate(entry.bind(["a"], {"tags": ["b"]})).invoke()
print({"pydantic", "jsonschema", "docstring_parser"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
