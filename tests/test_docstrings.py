"""The example in a public name's docstring runs, and prints what its comments say."""

import inspect
import re
import textwrap

import pytest

import enactor
import enactor.evals
import enactor.models
from enactor.integrations import dspy, langchain, openai_agents, pydantic_ai, smolagents

MODULES = [
    enactor,
    enactor.evals,
    enactor.models,
    dspy,
    langchain,
    openai_agents,
    pydantic_ai,
    smolagents,
]
# Their base class has the example.
ERRORS = [enactor.JournalError, enactor.ModelError, enactor.SandboxError, enactor.UsageError]
PUBLIC = [
    enactor.Tool.from_schema,
    *dict.fromkeys(
        value
        for module in MODULES
        for value in (getattr(module, name) for name in module.__all__)
        if (inspect.isclass(value) or inspect.isfunction(value)) and value not in ERRORS
    ),
]


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_the_example_runs(public, tmp_path, monkeypatch, capsys):
    (example,) = re.findall(r"```python\n(.*?) *```", public.__doc__, re.S)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    exec(textwrap.dedent(example), {"__name__": "__main__"})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", example)


@pytest.mark.parametrize("public", [enactor.Agent, enactor.Session])
def test_every_parameter_is_explained(public):
    documented = re.findall(r"^        (\w+): ", public.__doc__, re.M)
    assert documented == list(inspect.signature(public).parameters)
