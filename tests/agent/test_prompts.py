"""What a model is told before it acts, and of its results. Its turns are scripted."""

import datetime
import time

import pytest

from enactor import Limits, Policy, Session, ToolSearch, tool
from enactor.agent import _feedback as feedback
from tests.agent.kit import call, code, last_result, python, told
from tests.search.kit import github, needs_data

ASKS, MAY_ASK = "A call waits for the user's approval.", "A call may wait for the user's approval."


def first_request(scripted, **options):
    agent, model = scripted("Done.", **options)
    agent.run("Go.")
    return model.requests[0]


def whole(request):
    return "\n".join([request.instructions, *(spec.description for spec in request.tools)])


@pytest.mark.parametrize("mode", ["direct", "code", "hybrid"])
@pytest.mark.parametrize(
    ("policy", "after", "said"),
    [
        (Policy(), "Publish a text.", f"Writes. {ASKS}"),
        (Policy(allow=["publish"]), "Publish a text.", "Writes."),
        (Policy(rules=[lambda call: None]), "Publish a text.", f"Writes. {MAY_ASK}"),
        (Policy(deny=["publish"]), "Publish a text.", "Writes. Every call is denied."),
        (Policy(ask=["add"]), "The sum of two numbers.", ASKS),
    ],
)
def test_a_tool_says_whether_it_writes_or_asks(scripted, mode, policy, after, said):
    text = whole(first_request(scripted, mode=mode, policy=policy))
    assert text.count(after) == 1
    assert text.partition(after)[2].splitlines()[1].strip(' "') == said


def test_so_does_one_that_was_searched_for(desk):
    with Session(desk.tools) as session:
        assert ASKS in session.run("search_tools('publish', 1)[0]['stub']").value
        found = session.call("search_tools", {"query": "publish"})
        assert ASKS in found.value[0]["description"]


def test_hybrid_adds_only_what_a_typed_definition_lacks(scripted, desk):
    @tool(allowed_callers=["code"])
    def bulk() -> int:
        """Only for code."""

    @tool(allowed_callers=["direct"])
    def confirm() -> int: ...

    text = first_request(scripted, tools=[*desk.tools, bulk, confirm], mode="hybrid").instructions
    assert "\nrows(count) -> list[dict[str, int]]\n" in text
    assert "bulk() -> int\n  Only for code." in text
    assert "your tools but for confirm are" in text


@needs_data
@pytest.mark.parametrize("provider", ["anthropic"])
def test_hybrid_costs_little_more_than_direct(served):
    def size(tools, mode):
        agent, fake = served(
            "Done.", tools=tools, mode=mode, search=ToolSearch(budget_tokens=10**9)
        )
        agent.run("Go.")
        return len(fake.requests[0].raw)

    catalogue = github()
    for dozen in (catalogue[at : at + 12] for at in range(0, len(catalogue) - 11, 12)):
        assert size(dozen, "hybrid") <= 1.25 * size(dozen, "direct")


def test_the_limits_are_stated(scripted):
    text = first_request(scripted, limits=Limits(seconds=7, output_chars=1234)).instructions
    assert "up to 7 seconds" in text
    assert "up to 1,234 characters" in text
    assert "thread" not in text


@pytest.fixture
def turn_to(monkeypatch):
    """Makes it this day of March 2031. Earlier moments keep their days."""
    days = []

    class Calendar:
        def fromtimestamp(moment):
            return datetime.date(2031, 3, max(day for since, day in days if since <= moment))

    monkeypatch.setattr(feedback, "date", Calendar)
    return lambda day: days.append((time.time(), day))


def test_an_agent_with_no_tools_has_its_first_day_in_the_instructions(scripted, turn_to):
    turn_to(4)
    agent, before = scripted("Hi.", tools=[])
    first = agent.run("Hello")
    turn_to(5)
    agent, after = scripted("Hi.", tools=[])
    agent.run("Again", after=first.id)
    assert before.requests[0].instructions == after.requests[0].instructions
    assert "Today is Tuesday, 2031-03-04." in after.requests[0].instructions
    said = [message.text for message in after.requests[0].messages]
    assert said == ["Hello", "Hi.", "Again\n\n[Today is Wednesday, 2031-03-05.]"]


def test_the_date_and_the_files_follow_the_task(scripted, tmp_path, turn_to):
    (folder := tmp_path / "folder" / "a").mkdir(parents=True)
    agent, model = scripted(code("1"), *["Done."] * 4, workspace=folder.parent)
    for name in ("a/deep.csv", "z\n.csv", ".env", "server.pem"):
        (folder.parent / name).touch()
    turn_to(4)
    second = agent.run("More.", after=agent.run("Go."))
    turn_to(5)
    agent.run("Again.", after=second)
    (folder / "new.csv").touch()
    agent.run("Afresh.")

    first, _, same_day, next_day, afresh = (each.messages[-1].text for each in model.requests)
    files = "[The workspace has 'a/', 'z\\n.csv', 'a/deep.csv'.]"
    assert first.startswith(f"Go.\n\n[Today is Tuesday, 2031-03-04.]\n{files}")
    assert (same_day, next_day) == ("More.", "Again.\n\n[Today is Wednesday, 2031-03-05.]")
    assert "'a/new.csv'" in afresh
    assert len({(each.instructions, repr(each.tools)) for each in model.requests}) == 1


def test_the_line_on_how_to_start_fits_the_routers_choice(scripted):
    opening = first_request(scripted, router=lambda view: "direct").messages[0].text
    assert opening.endswith(f"[{feedback.HOW_TO_START['direct']}]")


def test_a_large_workspace_is_listed_in_part(scripted, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    for number in range(41):
        (folder / f"{number:02}.txt").touch()
    assert "'39.txt', and more.]" in first_request(scripted, workspace=folder).messages[0].text


def test_names_that_strangers_may_have_chosen_are_not_listed(scripted, tmp_path):
    @tool(effect="read", untrusted=True)
    def mail() -> str: ...

    (folder := tmp_path / "folder").mkdir()
    (folder / "obey me.txt").touch()
    assert "obey" not in first_request(scripted, tools=[mail], workspace=folder).messages[0].text


@pytest.mark.parametrize(
    "source", ["print('x' * 999)", "'x' * 999", "import os; os.write(2, b'x' * 999)"]
)
def test_cut_output_names_a_remedy(source):
    with Session(limits=Limits(output_chars=200)) as session:
        assert "print a slice" in str(session.run(source))
        assert "print a slice" not in str(session.run(source.replace("999", "99")))


def test_a_traceback_reaches_every_provider_as_text(served):
    agent, _ = served(python("1 / 0"), last_result)
    assert 'Traceback (most recent call last):\n  File "<action' in agent.run("Go.").answer


def test_a_call_that_is_made_again_in_vain_is_pointed_out(scripted):
    count = iter(range(9))
    tools = [tool(lambda n: n, name="same"), tool(lambda: next(count), name="poll")]
    turns = call("same", n=1), call("same", n=2), call("poll"), call("poll"), call("same", n=1)
    agent, model = scripted(*turns, "Done.", tools=tools, mode="direct")
    agent.run("Go.")
    assert [told(model, turn) for turn in range(1, 6)] == [
        *(["1"], ["2"], ["0"], ["1"]),
        ["1", f"[{feedback.REPEATED}]"],
    ]
