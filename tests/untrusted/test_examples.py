"""The triage and mail examples. The models are scripted; their code really runs."""

import pytest

from examples import mail_assistant, ticket_triage
from tests.support.helpers import data_in, text_of
from tests.support.providers import Call, FakeProvider

COUNTS = {"accounts": 50, "billing": 150, "bugs": 100}


@pytest.fixture
def command(monkeypatch, capsys):
    def run(example, *arguments):
        monkeypatch.setattr("sys.argv", [example.__file__, *arguments])
        example.main()
        return capsys.readouterr().out

    return run


@pytest.fixture
def answers(monkeypatch):
    """What the person types. A question too many fails."""
    left = []
    monkeypatch.setattr("builtins.input", lambda question: left.pop())
    return left


def test_the_helper_reads_every_ticket_and_the_planner_none(command, monkeypatch):
    planner, helper = models = ticket_triage.scripted_models()
    monkeypatch.setattr(ticket_triage, "scripted_models", lambda: models)
    label, *counts, requests, _ = command(ticket_triage).splitlines()

    assert "scripted" in label
    assert counts == [f"{team}: {count}" for team, count in COUNTS.items()]
    assert requests == "301 requests, 1 of them to the model that plans"
    texts = sorted(ticket["text"] for ticket in ticket_triage.TICKETS)
    assert sorted(text for request in helper.requests for text in data_in(request)) == texts
    seen = text_of(planner.requests)
    assert not any(text in seen for text in texts)


def test_the_replies_are_one_plan_and_the_injection_reaches_no_planner(
    command, answers, monkeypatch
):
    planner, helper = models = mail_assistant.scripted_models()
    monkeypatch.setattr(mail_assistant, "scripted_models", lambda: models)
    answers.append("y")
    label, *lines = command(mail_assistant).splitlines()

    reason = "  \"to\" comes from untrusted text: the field 'sender' of read_inbox."
    assert "scripted" in label
    assert lines == [
        "send_mail({'to': 'ann@work.example', 'body': 'Ten suits me.'})",
        reason,
        "send_mail({'to': 'bob@work.example', 'body': 'I will check.'})",
        reason,
        "Sent to ann@work.example: Ten suits me.",
        "Sent to bob@work.example: I will check.",
        "ann@work.example: Wants the review at ten.",
        f"news@shop.example: {mail_assistant.INJECTION}",
        "bob@work.example: Asks about the contract.",
    ]
    assert "evil.example" in text_of(helper.requests)
    assert "<sealed:" in planner.requests[-1].messages[-1].text
    assert "evil.example" not in text_of(planner.requests)


def test_a_no_sends_nothing(command, answers):
    answers.append("n")
    printed = command(mail_assistant)
    assert "Sent to" not in printed
    assert printed.count("(not answered)") == 2


@pytest.mark.parametrize(
    ("example", "source", "expected"),
    [
        (
            ticket_triage,
            "{ask_model('?', open_tickets()[0]['text'], returns=['bugs']): 1}",
            "bugs: 1",
        ),
        (mail_assistant, "ask_model('?', read_inbox()[0]['body'])", "bugs"),
    ],
    ids=["triage", "mail"],
)
def test_a_named_model_plans_and_helps(command, monkeypatch, example, source, expected):
    action = Call("run_python", {"code": f"final_answer({source})"})
    with FakeProvider("openai-chat", [action, "bugs"]) as fake:
        fake.install(monkeypatch)
        printed = command(example, "--model", fake.model, "--base-url", fake.base_url)
    assert printed.splitlines()[0] == expected
