"""The example in a public name's docstring runs, and prints what its comments say."""

import inspect
import re
import textwrap

import pytest

import enactor
import enactor.models

CLASSES = [
    enactor.Container,
    enactor.Limits,
    enactor.Workspace,
    *filter(inspect.isclass, (getattr(enactor.models, name) for name in enactor.models.__all__)),
]


@pytest.mark.parametrize("public", CLASSES, ids=lambda public: public.__name__)
def test_the_example_runs(public, tmp_path, monkeypatch, capsys):
    (example,) = re.findall(r"```python\n(.*?) *```", public.__doc__, re.S)
    monkeypatch.chdir(tmp_path)
    exec(textwrap.dedent(example), {"__name__": "__main__"})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", example)
