import json

from enactor.cli._commands.demo.ledger import Ledger
from tests.support.providers import Call


def test_code_meets_the_token_targets_against_a_fair_typed_side(enactor):
    done = enactor("demo", "--json", "--backend", "native")
    found = done.json
    direct, code = found["direct"], found["code"]
    assert (done.status, found["scripted"], found["employees"]) == (0, True, 20)
    assert found["line_items"] >= 2000
    assert direct["answer"] == code["answer"] == found["expected"] != []
    assert (direct["model_turns"], direct["tool_calls"], code["tool_calls"]) == (3, 21, 21)
    assert 0 < code["tool_result_tokens"] <= 0.01 * direct["tool_result_tokens"]
    assert 0 < code["input_tokens"] <= 0.05 * direct["input_tokens"]
    assert direct["tool_result_tokens"] / found["line_items"] < 30
    notices, writes = found["notices"], 2 * len(found["expected"])
    assert (notices["plan"]["complete"], len(notices["plan"]["calls"])) == (True, writes)
    assert (notices["writes_before"], notices["writes_after"]) == (0, writes)


def test_answers_come_from_the_tools_and_are_checked(enactor, monkeypatch):
    select = Ledger._select

    def lose_expenses(self, query, *parameters):
        return [] if parameters else select(self, query)

    monkeypatch.setattr(Ledger, "_select", lose_expenses)
    done = enactor("demo")
    assert (done.status, done.out.count("nobody"), done.out.count("NO")) == (1, 2, 2)
    assert "scripted" in done.out
    assert "differs from SQL" in done.err


def test_a_real_model_is_counted_by_its_provider(enactor, serve, folder):
    (ledger := Ledger(folder / "same.db")).fill()
    answer = json.dumps(ledger.over_budget())
    fake = serve(answer, Call("list_employees"), answer)
    found = enactor("demo", "--json", *fake.flags).json
    assert (found["status"], found["scripted"], found["model"]) == ("done", False, fake.model)
    assert "provider" in found["counting"]
    assert found["direct"]["input_tokens"] > found["code"]["input_tokens"] > 0
