import json
import re
import sqlite3
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Annotated
from urllib.parse import quote, quote_plus
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from enactor import Agent, Policy, Session, ToolError, UsageError, tool
from enactor.gate import Vault
from enactor.journal import RunLog, open_journal
from enactor.models import Reply, ScriptedModel, ToolCall

ANN, BOB = "ann.lee@example.com", "bob@example.org"
TOKEN = re.compile(r"<private:[0-9a-f]{16}>")


class Person(BaseModel):
    name: str
    email: str | None


@tool(effect="read", sensitive=["email"])
def people() -> dict[str, list[Person]]:
    listed = [("Ann", ANN), ("Bob", BOB), ("Cy", None)]
    return {"team": [Person(name=name, email=email) for name, email in listed]}


@tool(effect="read", sensitive=["email"])
def orders():
    return [{"buyer": {"email": BOB}, "total": 7, "note": f"Ask {BOB.upper()}."}]


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    @tool(effect="write", reveals=["to"])
    def send(to: Annotated[str, Field(max_length=40)] | list[str], text: str = "", copies: int = 1):
        sent.append((to, text))
        if text == "bounce":
            raise RuntimeError(f"no mailbox {to!r}")
        return {"delivered_to": to}

    return send


@pytest.fixture
def session(send):
    with Session([people, orders, send], policy=Policy(allow=["send"])) as session:
        session.run("ann, bob, cy = people()['team']")
        yield session


def is_clean(*things):
    return not any(value in repr(things).lower() for value in (ANN, BOB, "ann.lee"))


def test_fields_become_tokens_at_any_depth_by_both_routes(session):
    from_code, typed = session.run("people()"), session.call("people")
    assert from_code.value == typed.value
    ann, _, cy = typed.value["team"]
    assert ann["name"] == "Ann"
    assert TOKEN.fullmatch(ann["email"])
    assert cy["email"] is None
    assert is_clean(from_code, str(from_code), typed, str(typed))


def test_equal_values_join_and_are_hidden_where_a_tool_repeats_them(session):
    result = session.run("(o,) = orders()\no['buyer']['email'] == bob['email'] != ann['email'], o")
    assert result.value[0] is True
    assert result.value[1]["note"] == f"Ask {result.value[1]['buyer']['email']}."


def test_only_the_named_arguments_get_real_values(session, sent):
    result = session.run(
        "send(ann['email'], text=bob['email'])\nsend([ann['email'], f'Bob <{bob[\"email\"]}>'])"
    )
    assert [to for to, _ in sent] == [ANN, [ANN, f"Bob <{BOB}>"]]
    assert TOKEN.fullmatch(sent[0][1])
    assert is_clean(result, str(result))


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("send(ann['email'], 'bounce')", "no mailbox '<private:"),
        ("send(ann['email'] + 'x' * 30)", "once the private to is filled in"),
        ("send(ann['email'], copies='many')", "copies"),
        ("send(ann['email'])\n1 / 0", "had already run"),
        ("send('<private:0123456789abcdef>')", "not a token of this conversation"),
    ],
)
def test_error_texts_hold_no_private_value(session, code, says):
    result = session.run(code)
    assert says in result.error
    assert is_clean(result)


def test_a_sensitive_tools_own_failure_is_withheld_unless_it_is_a_tool_error():
    @tool(sensitive=["email"])
    def find(deliberate: bool):
        raise ToolError("no such person") if deliberate else KeyError(ANN)

    with Session([find]) as session:
        assert "no such person" in session.run("find(True)").error
        result = session.run("find(False)")
    assert "KeyError" in result.error
    assert is_clean(result)


def test_lists_numbers_records_and_json_text_are_hidden_and_revealed_whole(sent):
    card = {"ids": [41, 42], "home": {"street": "1 Elm"}}
    tools = [
        tool(lambda: card, name="card", sensitive=["ids", "home"]),
        tool(lambda: json.dumps(card), name="as_text", sensitive=["ids", "home"]),
        tool(lambda data: sent.append(data), name="use", reveals=["data"]),
    ]
    with Session(tools) as session:
        result = session.run("import json\nc = card()\nuse(c)\nc, json.loads(as_text()) == c")
    hidden, text_agrees = result.value
    assert all(map(TOKEN.fullmatch, [*hidden["ids"], hidden["home"]]))
    assert text_agrees
    assert sent == [card]


def test_a_wrapper_of_a_tool_keeps_its_secrets():
    with Session([partial(people)]) as session:
        assert is_clean(session.call("people"))


def test_whoever_decides_sees_the_real_value(send):
    seen = []

    def note(call):
        seen.append(call.arguments.get("to"))

    code = "send(people()['team'][0]['email'])"
    with Session([people, send], policy=Policy(rules=[note]), approver=note) as session:
        session.run(code)
    assert seen == [None, ANN, ANN]
    with Session([people, send]) as session:
        paused = session.run(code)
    assert paused.pending[0].arguments == {"to": ANN}
    assert is_clean(paused.calls, str(paused))


def test_a_token_is_worthless_in_another_conversation(session, send, sent):
    token = session.run("ann['email']").value
    with Session([send], policy=Policy(allow=["send"])) as other:
        assert other.call("send", {"to": token}).calls[0].status == "invalid"
    assert sent == []


def test_a_run_resumed_elsewhere_reveals_and_no_request_holds_a_value(send, sent, journal_path):
    def send_to_the_first(request):
        return Reply(calls=[ToolCall.of("send", to=TOKEN.search(request.messages[-1].text)[0])])

    model = ScriptedModel([Reply(calls=[ToolCall.of("people")]), send_to_the_first, "Sent."])
    with Agent(model, [people, send]) as agent:
        paused = agent.run("Write to Ann.")
    with Agent(model, [people, send]) as agent:
        run = agent.resume(paused.id, approve=paused.pending)
    assert (run.status, sent) == ("done", [(ANN, "")])
    assert is_clean(model.requests, run, run.steps)
    assert "opaque str tokens" in repr(model.requests[0].tools)
    with sqlite3.connect(journal_path) as db:
        assert is_clean(db.execute("SELECT request, arguments, result FROM calls").fetchall())
    db.close()


def test_a_field_that_no_result_has_is_a_warning():
    misspelt = tool(people, sensitive=["emial"])
    with Agent(ScriptedModel([Reply(calls=[ToolCall.of("people")]), "."]), [misspelt]) as agent:
        assert "emial" in agent.run("List them.").warnings[0]


@pytest.mark.parametrize(
    ("options", "says"), [({"reveals": ["too"]}, "'to'"), ({"sensitive": "email"}, "list of names")]
)
def test_bad_options_are_named(options, says):
    with pytest.raises(UsageError, match=says):
        tool(lambda to: None, **options)


@given(st.text(min_size=8, max_size=20), st.text(max_size=20), st.text(max_size=20))
def test_scrubbing_removes_a_value_wherever_it_stands(secret, before, after):
    journal = open_journal(":memory:")
    vault = Vault(RunLog.begin(journal, "session", {}))
    token = vault.token_for(secret)
    scrubbed = vault.scrub(before + secret + after)
    journal.release()
    assert token in scrubbed
    assert not any(secret in part for part in scrubbed.split(token))
    assert vault.reveal(token) == secret


def test_a_denials_reason_and_an_approvers_failure_hold_no_value(send):
    def broken(call):
        raise KeyError(call.arguments["to"])

    code = "send(people()['team'][0]['email'])"
    with Session([people, send], approver=broken) as session:
        failed = session.run(code)
    with Session([people, send]) as session:
        denied = session.resume(deny={session.run(code).pending[0].id: f"Not to {ANN}."})
    assert "which raised KeyError: '<private:" in failed.error
    assert "Not to <private:" in denied.error
    assert is_clean(failed, denied)


@pytest.mark.parametrize("spell", [json.dumps, repr, quote, quote_plus])
def test_a_value_is_hidden_where_a_tool_quotes_it(spell):
    tools = [
        tool(lambda: {"name": 'Zoë O\'Hara\n"Z"/1'}, name="who", sensitive=["name"]),
        tool(lambda name: spell(name), name="fetch", reveals=["name"]),
    ]
    with Session(tools) as session:
        token, quoted = session.run("name = who()['name']\nname, fetch(name)").value
    assert quoted.strip("'\"") == token


def test_the_texts_of_a_record_are_hidden_but_not_its_labels():
    address = {"kind": "home", "lines": ["12 Quince Lane"], "city": "Basel"}
    tools = [
        tool(lambda: {"address": address}, name="who", sensitive=["address"]),
        tool(lambda to: {"home": f"{to['lines'][0]}, {to['city']}"}, name="ship", reveals=["to"]),
    ]
    with Session(tools) as session:
        label = session.run("ship(who()['address'])['home']").value
    assert TOKEN.sub("X", label) == "X, X"


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (4111222233334444, int),
        (52000, float),
        (Decimal("52000.10"), Decimal),
        (date(1971, 3, 9), date),
        (UUID(int=7), UUID),
    ],
)
def test_a_tool_that_gives_back_a_value_which_is_not_text_gives_its_token(value, kind):
    @tool(reveals=["key"])
    def look_up(key: kind):
        return {"key": key, "others": [key, 7000]}

    who = tool(lambda: {"key": [value, 7000]}, name="who", sensitive=["key"])
    with Session([who, look_up]) as session:
        token, found = session.run("key = who()['key'][0]\nkey, look_up(key)").value
    assert found == {"key": token, "others": [token, 7000]}  # that 7000 is equal only by chance
