"""Histories that outgrow the context window. All model turns here are scripted."""

from itertools import pairwise

import pytest

from enactor import Agent, Policy, UsageError
from enactor.agent._feedback import REPEATED
from enactor.guest.wire.values import decode, encode
from enactor.journal import MessageRecord
from enactor.models import ContextOverflow, Reply, ToolResult, Usage, listed_window, resolve_model
from tests.agent.kit import block, call, code, echo, last_result, python
from tests.resume.kit import rows
from tests.support.internals import journal_of
from tests.support.providers import Call, FakeProvider, Say, without_scene

ALLOW = Policy(allow=["*"])
PAGE = "print('line ' * 400)"


def text_of(request):
    return "\n".join(message.text for message in request.messages)


def test_a_provider_that_refuses_long_requests(served, desk):
    turns = [python("secret = 42; publish('first')")]
    for n in range(24):
        calls = [Call("rows", {"count": 150}), python(f"{PAGE}  # {'why ' * 100}")]
        turns.append(Say("Next.", calls, f"Reasoning {n}."))
    turns.append(python("secret + len(result_1)"))
    agent, fake = served(
        *turns, last_result, window=5000, max_steps=30, policy=ALLOW, chunk_size=1000
    )
    run = agent.run("The task.")
    assert (run.status, run.error) == ("done", None)
    assert run.answer.startswith("192")
    assert 1 <= fake.overflows <= 4
    seen = fake.requests[-1].conversation
    assert [text for text in seen.prompts if REPEATED not in text] == ["The task."]
    assert len(seen.results) < 40
    assert "publish(text='first')" in "".join(seen.results)
    assert "secret (int)" in "".join(seen.results)
    assert desk.ran.count("publish") == 1
    assert len(run.steps[1].results[1].stdout) == 2001


def test_one_enormous_result_is_cut(served):
    agent, _ = served(Call("rows", {"count": 50_000}), last_result, window=4000, mode="direct")
    answer = agent.run("Go.").answer
    assert answer.startswith('[{"n":0}')
    assert '{"n":49999}]\n[Cut to fit' in answer
    assert "variable" not in answer


def test_a_task_that_cannot_fit_fails_at_once(served):
    agent, fake = served("Never.", window=2000)
    run = agent.run("word " * 5000)
    assert (run.status, fake.overflows) == ("failed", 1)
    assert "the task alone take about" in run.error


def test_retries_are_bounded_and_each_is_shorter(scripted):
    def refuse(request):
        raise ContextOverflow("Too long.")

    agent, model = scripted(*[call("rows", count=500)] * 12, *[refuse] * 20, mode="direct")
    assert "cannot shorten" in agent.run("Go.").error
    sizes = [len(text_of(request)) for request in model.requests[12:]]
    assert 3 <= len(sizes) <= 6
    assert sizes == sorted(set(sizes), reverse=True)


def test_the_prefix_is_rarely_broken(scripted):
    agent, model = scripted(*[code(PAGE)] * 60, "Done.", context_tokens=16_000, max_steps=99)
    assert agent.run("Go.").answer == "Done."
    histories = [request.messages for request in model.requests]
    breaks = sum(after[: len(before)] != before for before, after in pairwise(histories))
    assert 1 <= breaks <= 5
    assert max(len(text_of(request)) for request in model.requests) < 16_000 * 4
    results = [message.text for message in histories[-1] if isinstance(message, ToolResult)]
    assert len(results) == 60
    assert results[0].startswith("[2,000 characters removed")
    assert results[-1].startswith("line " * 400)


@pytest.mark.parametrize(("counted", "is_shortened"), [(3000, False), (9000, True)])
def test_the_providers_count_decides(scripted, counted, is_shortened):
    last = Reply(calls=[code("1")], usage=Usage(input_tokens=counted))
    agent, model = scripted(code(PAGE), code(PAGE), last, "Done.", context_tokens=10_000)
    agent.run("Go.")
    assert ("characters removed" in text_of(model.requests[-1])) == is_shortened


def test_text_actions_shrink_and_the_task_does_not(scripted):
    task = "Mind this. " * 100
    agent, model = scripted(*[block(PAGE)] * 12, "Done.", text_actions=True, context_tokens=4000)
    assert agent.run(task).answer == "Done."
    assert without_scene(model.requests[-1].messages[0].text) == task
    assert "characters removed" in text_of(model.requests[-1])


def test_a_reply_too_large_to_send_back_goes_with_its_result(scripted):
    huge = code(f"blob = '{'x' * 50_000}'")
    agent, model = scripted(huge, code("len(blob)"), echo, context_tokens=4000)
    assert agent.run("Go.").answer == "50000"
    [task] = model.requests[1].messages
    assert "blob (str)" in task.text


def test_what_was_shortened_survives_resume_and_after(scripted, tmp_path):
    options = {"journal": tmp_path / "journal.db", "context_tokens": 6000}
    turns = [call("rows", count=300)] * 8
    first, before = scripted(code("kept = 7"), *turns, call("publish", text="a"), **options)
    run = first.run("Go.")
    first.close()
    sent = before.requests[-1].messages
    assert "in the variable `result_1`" in text_of(before.requests[-1])

    second, resumed = scripted("Done.", **options)
    second.resume(run, approve=[run.pending[0].id])
    assert resumed.requests[0].messages[: len(sent)] == sent
    second.close()

    third, later = scripted(*turns, code("kept + len(result_1)"), echo, **options)
    assert third.run("More.", after=run).answer.startswith("307")
    assert later.requests[0].messages[: len(sent)] == sent
    assert "kept (int)" in text_of(later.requests[-2])
    assert "publish(text='a')" in text_of(later.requests[-2])
    stored = journal_of(third).find(MessageRecord, run=run.id, kind="result")
    assert sum(b'{"n":299}' in message.body for message in stored) == 8


def test_earlier_tasks_go_with_their_answers(scripted):
    agent, model = scripted(*["answer " * 200] * 12, mode="direct", context_tokens=3000)
    run = None
    for n in range(12):
        run = agent.run(f"Task {n}.", after=run)
    messages = model.requests[-1].messages
    assert 1 < len(messages) < 23
    assert [isinstance(m, Reply) for m in messages] == [n % 2 == 1 for n in range(len(messages))]
    assert messages[-1].text.startswith("Task 11.")


def test_the_default_window_is_the_price_lists(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    assert listed_window(resolve_model("openai:gpt-4o")) == 128_000
    assert listed_window(resolve_model("openai:no-such-model")) is None
    assert listed_window(resolve_model("openai:gpt-4o", "http://127.0.0.1:1/v1")) is None


@pytest.mark.parametrize("tokens", [0, -1, True, "8k", 1.5])
def test_a_bad_window(tokens):
    with pytest.raises(UsageError, match="context_tokens"):
        Agent("ollama:any", context_tokens=tokens)


@pytest.mark.parametrize(
    "damage", [{"tfxts": {}}, {"texts": 7}, {"dropped": [999]}, {"parked": "ab"}, {"windows": 1}]
)
def test_a_damaged_shortening_is_explained(scripted, journal_path, damage):
    turns = [*[code(PAGE)] * 10, "Done."]
    agent, _ = scripted(*turns, context_tokens=4000, journal=journal_path)
    run = agent.run("Go.")
    [(body,), *_] = rows(journal_path, "SELECT body FROM messages WHERE kind = 'shortening'")
    damaged = encode(decode(body) | damage).hex()
    rows(journal_path, f"UPDATE messages SET body = x'{damaged}' WHERE kind = 'shortening'")
    agent, _ = scripted(journal=journal_path)  # one that has only the journal
    assert f"the run {run.id} is damaged" in agent.run("More.", after=run).error


def test_a_request_that_ollama_would_cut_in_silence_is_not_answered():
    page = Call("run_python", {"code": "print('line ' * 400)"})
    with FakeProvider("local", ["Half read.", *[page] * 10, "Done."], model_name="qwen3") as fake:
        fake.loaded = [{"name": "qwen3:latest", "context_length": 4096}]
        with Agent("ollama:qwen3", base_url=fake.base_url, mode="code") as agent:
            assert "OLLAMA_CONTEXT_LENGTH" in agent.run("word " * 5000).error
            assert agent.run("Read every page.").answer == "Done."
    assert b"characters removed" in fake.requests[-1].raw
