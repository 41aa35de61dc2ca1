"""Whole runs through each provider's SDK. `served` fails a test if any request was refused."""

import json
import socket

import pytest

from enactor import Agent, UsageError
from tests.agent.kit import block, last_result, python
from tests.support.providers import Call, Cut, HttpError, Say

ADD = Call("add", {"a": 2, "b": 3})


def without_marks(value):
    """Cache breakpoints move, and only the latest task's calls get an empty reasoning field."""
    if isinstance(value, dict):
        return {
            key: without_marks(item)
            for key, item in value.items()
            if key != "cache_control" and (key, item) != ("reasoning_content", "")
        }
    return list(map(without_marks, value)) if isinstance(value, list) else value


@pytest.mark.parametrize(
    ("mode", "turns"),
    [
        ("direct", [[Call("rows", {"count": 3}), ADD]]),
        ("code", [python("add(len(rows(2)), 3)")]),
        ("hybrid", [Call("rows", {"count": 2000}), python("add(result_1[2]['n'], 3)")]),
        ("auto", [[Call("rows", {"count": 3}), python("add(2, 3)")]]),
    ],
)
def test_the_job_in_each_mode(served, desk, mode, turns):
    run = served(*turns, last_result, mode=mode)[0].run("Go.")
    assert (run.status, run.error, run.answer) == ("done", None, "5")
    assert sorted(desk.ran) == ["add", "rows"]


def test_the_job_by_text_actions(served):
    agent, fake = served(block("add(2, 3)"), lambda seen: seen.prompts[-1], text_actions=True)
    assert agent.run("Go.").answer == "Output:\n5"
    assert fake.requests[0].conversation.tools == []


def test_usage_and_cost_add_up(served, provider, desk, stack, monkeypatch):
    _, fake = served(ADD, "Five.", "Yes.")
    fake.stand_in(monkeypatch)
    agent = stack.enter_context(Agent(fake.model, desk.tools))
    run = agent.run("Go.")
    usage = run.usage
    assert (usage.input_tokens, usage.output_tokens, usage.requests) == (200, 40, 2)
    assert usage.cache_read_tokens == 80
    if provider == "local":
        assert usage.cost is None
    else:
        assert usage.cost == 2 * run.steps[0].usage.cost > 0
    assert agent.run("Sure?", after=run).usage == run.steps[0].usage


def test_the_first_request_is_small(served, desk):
    agent, fake = served("Hi.", tools=desk.tools[:2])
    agent.run("What is 2 + 3?")
    [request] = fake.requests
    assert len(request.raw) < 5000
    assert b'"stop' not in request.raw


def test_each_request_extends_the_one_before(served):
    agent, fake = served(Say("Hm.", [ADD], "Think."), python("x = 1"), "Done.", "Yes.")
    agent.run("Sure?", after=agent.run("Go."))
    bodies = [without_marks(request.body) for request in fake.requests]
    [key] = bodies[0].keys() & {"messages", "input", "contents"}
    assert len({json.dumps(body | {key: None}) for body in bodies}) == 1
    histories = [json.dumps(body[key]).removesuffix("]") for body in bodies]
    assert len(histories) == 4
    assert all(map(str.startswith, histories[1:], histories))


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        (["Done."], "done"),
        ([python("final_answer(1)")], "done"),
        ([HttpError(400)], "failed"),
        ([Say("No.", [ADD], finish="refusal")], "failed"),
        ([ADD, ADD], "failed"),
        ([Say(), Say()], "failed"),
        ([Call("publish", {"text": "a"})], "paused"),
        ([python("publish('a')")], "paused"),
    ],
    ids=["text", "final", "error", "refusal", "limit", "empty", "typed pause", "code pause"],
)
def test_after_keeps_variables_and_history(served, desk, ending, status):
    turns = python("bump()\nx = 41"), *ending, python("x + 1"), last_result
    agent, fake = served(*turns, max_steps=3)
    first = agent.run("First.")
    assert first.status == status
    agent.cancel(first)
    second = agent.run("Second.", after=first)
    assert (second.error, second.answer, len(second.steps)) == (None, "42", 2)
    prompts = fake.requests[-1].conversation.prompts
    assert (prompts[0], "Second." in prompts[-1].splitlines()) == ("First.", True)
    assert ("was stopped" in prompts[-1]) == (status == "paused")
    assert desk.ran.count("bump") == 1
    assert "publish" not in desk.ran


def test_after_a_run_that_was_cancelled_in_mid_turn(served):
    def stop() -> None:
        """Cancel the run."""
        agent.cancel()

    halted = [python("x = 0\nstop()\nwhile True: pass"), Call("stop")]
    agent, _ = served(python("x = 41"), halted, python("x + 1"), last_result, tools=[stop])
    first = agent.run("First.")
    assert first.status == "cancelled"
    assert agent.run("Second.", after=first).answer == "42"


def test_a_run_streamed_by_the_character_is_the_same_run(served):
    def outline(run):
        steps = [(s.text, s.usage, [(r.code, str(r)) for r in s.results]) for s in run.steps]
        return run.status, run.answer, steps

    turns = Say("Let me see.", [ADD, python("print('é')")], "Think."), "It is 5."
    agent, _ = served(*turns, *turns, chunk_size=1)
    whole, events = agent.run("Go."), list(agent.stream("Go."))
    assert outline(events[-1].run) == outline(whole)
    assert "".join(e.text for e in events if e.kind == "text") == "Let me see.It is 5."


def test_empty_replies_end_in_a_failure_that_names_them(served):
    agent, fake = served(*[Say()] * 9)
    run = agent.run("Go.")
    assert (run.status, len(fake.requests)) == ("failed", 4)
    assert "empty" in run.error


def test_broken_arguments_get_the_parse_error(served, desk, provider):
    if provider in ("anthropic", "gemini"):
        pytest.skip("its replies hold arguments as an object, not as text")
    run = served(Call("add", '{"a": 4,'), last_result)[0].run("Go.")
    assert "not valid JSON" in run.answer
    assert desk.ran == []


def test_the_text_before_a_cut_off_call_is_not_the_answer(served, desk):
    cut_off = Say("I will count it.", [Call("bump")], finish="length")
    assert "cut off" in served(cut_off, last_result)[0].run("Go.").answer
    assert desk.ran == []


def test_a_read_repeated_up_to_the_token_limit_runs_once_and_is_sent_back_once(served, desk):
    loop = Say(
        calls=[Call("add", {"a": 1, "b": 2}), Call("rows", {"count": 1})] * 20, finish="length"
    )
    agent, _ = served(loop, lambda seen: "|".join(seen.results))
    *whole, last = agent.run("Go.").answer.split("|")
    assert (whole, sorted(desk.ran)) == (["3", '[{"n":0}]'], ["add", "rows"])
    assert "token limit" in last


def test_calls_with_no_id_no_arguments_and_no_output(served, desk, provider):
    nothing = {} if provider in ("anthropic", "gemini") else ""

    def blank() -> str:
        """Says nothing."""
        return ""

    calls = [Call("bump", nothing, id=""), Call("blank", id=""), python("pass")]
    agent, fake = served(Say(" ", calls), "Done.", tools=[*desk.tools, blank])
    assert (agent.run("Go.").answer, desk.ran) == ("Done.", ["bump"])
    assert len(fake.requests[-1].conversation.results) == 3


def test_a_signature_goes_back_from_the_journal(served, desk):
    agent, fake = served(Say("", [Call("publish", {"text": "a"})], "Think."), last_result)
    run = agent.run("Go.")
    with Agent(fake.model, desk.tools, base_url=fake.base_url) as other:
        assert other.resume(run, approve=run.pending).answer == "published a"


def test_an_unknown_tool_gets_the_nearest_name(served):
    assert "rows" in served(Call("row"), last_result)[0].run("Go.").answer


def test_passing_failures_are_retried_and_no_half_call_runs(served, desk, delays):
    failures = HttpError(429, retry_after=7), HttpError(500), Cut(Call("bump"))
    run = list(served(*failures, ADD, last_result)[0].stream("Go."))[-1].run
    assert (run.answer, desk.ran, len(run.steps)) == ("5", ["add"], 2)
    assert (len(delays), delays[0]) == (3, 7)


@pytest.mark.parametrize(("status", "attempts"), [(500, 5), (401, 1)])
def test_lasting_failures_fail_the_run(served, status, attempts):
    agent, fake = served(*[HttpError(status)] * 9)
    run = agent.run("Go.")
    assert (run.status, len(fake.requests)) == ("failed", attempts)
    assert f"HTTP {status}" in run.error


def test_an_unknown_model_and_an_unreachable_server_are_one_line(served):
    _, fake = served()
    with Agent(f"{fake.model}-typo", base_url=fake.base_url) as agent:
        unknown = agent.run("Go.").error
    with socket.socket() as bound_but_deaf:
        bound_but_deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound_but_deaf.getsockname()[1]}"
        with Agent(fake.model, base_url=url) as agent:
            unreachable = agent.run("Go.").error
    assert "-typo: no such model" in unknown
    assert f"cannot reach {url}" in unreachable
    assert "\n" not in unknown + unreachable


@pytest.mark.parametrize("name", ["anthropic", "openai", "gemini"])
def test_a_missing_key_is_named_at_once(name):
    with pytest.raises(UsageError, match=f"set {name.upper()}_API_KEY"):
        Agent(f"{name}:any")


def test_secrets_in_the_address_stay_out_of_the_journal(served, journal_path):
    _, fake = served(HttpError(400))
    url = fake.base_url.replace("//", "//ann:hunter2@") + "?key=hunter2"
    with Agent(fake.model, base_url=url) as agent:
        assert agent.run("Go.").status == "failed"
    stored = b"".join(path.read_bytes() for path in journal_path.parent.glob("*") if path.is_file())
    assert fake.base_url.encode() in stored
    assert b"hunter2" not in stored
