from pathlib import Path

import pytest

from enactor import Budget
from tests.support.command_line import load_config


def test_the_budget_table():
    Path("enactor.toml").write_text('[budget]\ntokens = 9\ncost = 0.5\ncalls = { "get_*" = 2 }')
    assert load_config(None).budget == Budget(tokens=9, cost=0.5, calls={"get_*": 2})


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("calls = 3", "a table of whole numbers"),
        ("tokens = 0", "positive number"),
        ("cals = {}", "Did you mean `calls` in [budget]?"),
    ],
)
def test_a_wrong_budget_is_explained(execute, line, complaint):
    Path("enactor.toml").write_text(f"[budget]\n{line}")
    done = execute("1")
    assert (done.status, complaint in done.err) == (2, True)
