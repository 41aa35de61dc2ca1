"""What a tool with no output schema has returned before."""

import pytest

from enactor import Session
from enactor.tools import shape_of
from tests.resume.kit import rows


@pytest.mark.parametrize(
    ("value", "shape"),
    [
        ("secret", "str"),
        ([{"sku": "a", "qty": 1}, {"sku": "b"}], "list[{sku: str, qty?: int}]"),
        ([{"sku": "a"}, {"sku": None}], "list[{sku: str | None}]"),
        ({"items": [], "next_page": None}, "{items: list, next_page: None}"),
        ({"alice": 1, "bob": 2.5}, "dict[str, float | int]"),
        ({"alice": 1, "total": 1}, "{total: int, <str>: int}"),
        ({"alice": {"age": 1}, "bob": {"age": 2}}, "dict[str, {age: int}]"),
        ({"a@b.org": 1, "E07": "x", 5: None}, "dict[int | str, int | str | None]"),
        ([{"E07": 1}, {"E07": 2}], "list[dict[str, int]]"),
    ],
)
def test_a_shape_has_no_values_and_no_keys_that_are_data(value, shape):
    assert shape_of(value) == shape


def test_a_key_that_was_an_argument_is_data_and_one_in_the_definition_is_not():
    assert shape_of({"oslo": 3, "ok": True}, arguments={"in": ["Oslo"]}) == "{ok: bool, <str>: int}"
    assert shape_of({"humidity": 3}, vocabulary=["humidity"]) == "{humidity: int}"


def staff(team: str) -> list[dict]:
    """The people in a team."""
    return [{"login": "ada", "salary": 91234}] if team else []


def headcount() -> int:
    return 1


def stub(session, name, before=""):
    return session.run(f"{before}\nsearch_tools({name!r})[0]['stub']").value


def test_a_stub_gains_the_shape_at_once_and_other_runs_get_no_guessed_keys(tmp_path):
    shape, journal = "list[{login: str, salary: int}]", tmp_path / "journal.db"
    with Session([staff, headcount], journal=journal) as session:
        assert "Has returned" not in stub(session, "staff")
        assert stub(session, "staff", before="staff('x'); staff('')").endswith(shape)
        assert "Has returned" not in stub(session, "headcount", before="headcount()")
    with Session([staff], journal=journal) as session:
        assert stub(session, "staff").endswith("list[dict[str, int | str]]")
        session.run("staff('x')")
        shown = stub(session, "staff")
        assert session.call("search_tools", {"query": "staff"}).value[0]["has_returned"] == shape
    compile(shown, "stub", "exec")
    assert shown.endswith(shape)
    assert "ada" not in shown
    assert "91234" not in shown


def test_keys_that_may_be_data_do_not_reach_another_run():
    def hours() -> list[dict]:
        """Hours by person."""
        return [{"day": day, "alice": 8, "bob": 6} for day in ("Mon", "Tue")]

    with Session([hours]) as session:
        assert "alice" in stub(session, "hours", before="hours()")
    with Session([hours]) as session:
        assert stub(session, "hours").endswith("list[{day: str, <str>: int}]")


def test_a_damaged_result_of_another_run_does_not_stop_a_search(journal_path):
    with Session([staff]) as session:
        session.run("staff('x')")
    rows(journal_path, "UPDATE calls SET result = x'c1'")
    with Session([staff]) as session:
        assert "Has returned" not in stub(session, "staff")
        assert "login: str" in stub(session, "staff", before="staff('x')")
