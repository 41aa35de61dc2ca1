"""Where the router's choices are shown."""

from enactor.agent import load_trace
from enactor.journal import reading
from enactor.serve._viewer.timeline import overview
from tests.support.providers import Call


def test_each_choice_is_shown_once(enactor, serve):
    fake = serve(*[Call("get_budgets")] * 3, "Ten.")
    done = enactor("run", "What is the budget?", "--tools", "tools.py", "--json", *fake.flags)
    run_id = done.json["id"]
    for text in (done.err, enactor("trace", run_id).out):
        assert text.count("hybrid: nothing so far favours typed calls or code") == 1
        assert text.count("code: the call of get_budgets was repeated 3 times") == 1
    with reading(None) as journal:
        viewed = overview(journal, load_trace(journal, run_id))
    for run in (done.json, enactor("trace", run_id, "--json").json, viewed):
        assert [step["mode"] for step in run["steps"]] == ["hybrid"] * 3 + ["code"]
        assert all(step["reason"] for step in run["steps"])
