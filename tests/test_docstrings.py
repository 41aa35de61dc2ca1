"""The example in a public name's docstring runs, and prints what its comments say."""

import inspect
import re
import textwrap

import pytest

import enactor
import enactor.evals
import enactor.models

PUBLIC = [
    enactor.Container,
    enactor.File,
    enactor.Limits,
    enactor.Tool,
    enactor.Tool.from_schema,
    enactor.ToolSearch,
    enactor.Workspace,
    enactor.evals.Task,
    enactor.mcp_tools,
    enactor.tool,
    *filter(inspect.isclass, (getattr(enactor.models, name) for name in enactor.models.__all__)),
]


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_the_example_runs(public, tmp_path, monkeypatch, capsys):
    (example,) = re.findall(r"```python\n(.*?) *```", public.__doc__, re.S)
    monkeypatch.chdir(tmp_path)
    exec(textwrap.dedent(example), {"__name__": "__main__"})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", example)
