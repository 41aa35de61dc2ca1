import re
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from enactor.guest.interpreter.skills import NotConstant, spell

ATOMS = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.text(), st.binary()),
    *(st.floats(allow_nan=False), st.decimals(allow_nan=False)),
    *(st.dates(), st.datetimes(), st.times(), st.timedeltas()),
    st.sampled_from([re.compile(r"\d'"), re.compile(b"a", re.IGNORECASE), Path("a/b"), -(2**3000)]),
)
VALUES = st.recursive(
    ATOMS | st.sets(ATOMS) | st.frozensets(ATOMS),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(ATOMS, inner),
    max_leaves=6,
)


@seed(0)
@settings(max_examples=100, deadline=None, database=None)
@given(VALUES)
def test_a_spelling_gives_the_value_back(value):
    imports, namespace = set(), {}
    spelling = spell(value, imports)
    exec("\n".join([*imports, f"copy = {spelling}"]), namespace)
    assert (type(namespace["copy"]), namespace["copy"]) == (type(value), value)


def test_a_list_that_holds_itself():
    loop = []
    loop.append(loop)
    with pytest.raises(NotConstant, match="too deeply"):
        spell(loop, set())
