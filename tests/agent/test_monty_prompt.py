"""What the model is told of Monty's subset is true of the installed version."""

import re
import sys

import pytest

from enactor import Session

pydantic_monty = pytest.importorskip("pydantic_monty")

LACKS = {
    "yield": "def f(): yield",
    "del": "x = 1\ndel x",
    "async with": "async def f(x):\n    async with x: pass",
    "super()": "class A:\n    def __init__(self): super().__init__()\nA()",
    "decorators on methods": "class A:\n    @property\n    def x(self): pass",
    "subclasses of built-in types and exceptions": "class A(Exception): pass",
    "__lt__ on your classes": "class A:\n    def __lt__(self, other): return True\nA() < A()",
    "gather(return_exceptions=...)": "import asyncio\nawait asyncio.gather(return_exceptions=True)",
    "callable": "callable(1)",
    "dir": "dir()",
    "globals": "globals()",
    "vars": "vars()",
}


def instructions(scripted, **options):
    agent, model = scripted("Done.", **options)
    agent.run("Go.")
    return model.requests[0].instructions


def test_the_prompt_describes_the_subset_truly(scripted, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(pydantic_monty, "Monty")  # so that no sandbox can start
        prompt = instructions(scripted, backend="monty", mode="code")
    modules = re.search(r"some in part: (.*)\.\n", prompt)[1]
    of_asyncio = re.search(r"\(only (.*?)\)", modules)[1].split(", ")
    assert re.search(r"It lacks: (.*?)\. ", prompt)[1].split(", ") == list(LACKS)

    with Session(backend="monty") as session:

        def works(code):
            return session.run(code).status == "ok"

        names = sorted(sys.stdlib_module_names - {"annotationlib"})  # from 3.14; no use to a model
        importable = [name for name in names if works(f"import {name}")]
        assert importable == re.sub(r" \(.*?\)", "", modules).split(", ")
        assert all(works(f"asyncio.{name}") for name in of_asyncio)
        assert not any(works(f"asyncio.{name}") for name in ("TaskGroup", "Semaphore", "wait_for"))
        assert [name for name, code in LACKS.items() if works(code)] == []
        assert session.run("type(n for n in [1]) is list").value is True


@pytest.mark.parametrize(("backend", "mode"), [("native", "code"), ("monty", "direct")])
def test_the_subset_is_not_mentioned_where_it_does_not_apply(scripted, backend, mode):
    assert "Monty" not in instructions(scripted, backend=backend, mode=mode)
