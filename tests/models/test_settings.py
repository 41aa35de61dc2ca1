"""`model_settings`: what is sent, what is refused, and what a resume remembers."""

from pathlib import Path

import pytest

from enactor import Agent, UsageError, tool
from enactor.models import ScriptedModel
from tests.support.command_line import dispatch
from tests.support.gateway import gateway_to, scripted_model
from tests.support.providers import Call, HttpError, Say

LOOPBACK = "http://127.0.0.1:1/v1"
SAFETY = [{"category": "HARM_CATEGORY_HATE_SPEECH", "threshold": "BLOCK_NONE"}]
TOOLS = '''
from enactor import tool

@tool(effect="write")
def pay() -> str:
    """Pay."""
    return "paid"
'''


@tool(effect="write")
def pay() -> str:
    return "paid"


def agent_on(fake, **options):
    return Agent(fake.model, [pay], base_url=fake.base_url, mode="direct", **options)


@pytest.mark.parametrize(
    ("provider", "settings", "sent"),
    [
        ("anthropic", {}, {"max_tokens": 128_000, "stream": True}),
        ("anthropic", {"max_tokens": 99, "temperature": 0}, {"max_tokens": 99, "temperature": 0}),
        ("anthropic", {"thinking": "high"}, {"output_config": {"effort": "high"}}),
        ("anthropic", {"anthropic_metadata": {"user_id": "u"}}, {"metadata": {"user_id": "u"}}),
        ("openai-chat", {"max_tokens": 99, "seed": 1}, {"max_completion_tokens": 99, "seed": 1}),
        ("openai-responses", {"openai_store": True}, {"store": True}),
        ("local", {"max_tokens": 99, "temperature": 0}, {"max_tokens": 99, "temperature": 0}),
        ("local", {"thinking": "low", "seed": None}, {"reasoning_effort": "low"}),
        ("openrouter", {"openrouter_provider": {"only": ["x"]}}, {"provider": {"only": ["x"]}}),
        ("gemini", {"google_safety_settings": SAFETY}, {"safetySettings": SAFETY}),
        ("openai-responses", {"temperature": 0, "thinking": False}, {"temperature": 0}),
        ("mistral", {"seed": 7}, {"random_seed": 7}),
    ],
)
def test_settings_reach_the_server(serve, provider, settings, sent):
    fake = serve(provider, "Hi.")
    with agent_on(fake, model_settings=settings) as agent:
        assert agent.run("Go.").answer == "Hi."
    assert {key: fake.requests[0].body.get(key) for key in sent} == sent


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("openai:x", {"temprature": 0}, "Did you mean 'temperature'"),
        ("openai:x", {"reasoning_effort": "low"}, "Did you mean 'openai_reasoning_effort'"),
        ("openai:x", {"colour": 1}, "no setting 'colour'. It has: .*max_tokens"),
        ("openai:x", {"anthropic_effort": "low"}, "openai:x has no setting 'anthropic_effort'"),
        ("openai-chat:x", {"openai_truncation": "auto"}, "no setting 'openai_truncation'"),
        ("anthropic:x", {"seed": 1}, "no setting 'seed', and would ignore it"),
        ("anthropic:claude-opus-5-6", {"temperature": 0}, "no setting 'temperature'"),
        ("anthropic:claude-sonnet-4-6", {"temperature": 0, "thinking": True}, "while it thinks"),
        ("openai-responses:gpt-6.1-sol", {"top_p": 0.5, "thinking": "low"}, "while it thinks"),
        ("openai:x", {"max_tokens": True}, "'max_tokens' is not valid"),
        ("mistral:x", {"top_k": 1}, "no setting 'top_k', and would ignore it"),
        ("openai-chat:gpt-4.1", {"thinking": "high"}, "no setting 'thinking'"),
        ("openai:x", {"thinking": "huge"}, "'thinking' is not valid.*'high'"),
        ("openai:x", {"max_tokens": "99"}, "'max_tokens' is not valid.*integer"),
        ("openai:x", {"max_tokens": 0}, "at least 1"),
        ("openai:x", {"temperature": float("nan")}, "finite"),
        ("anthropic:x", {"anthropic_effort": "huge"}, "'anthropic_effort' is not valid"),
        ("openrouter:a/b", {"openrouter_provider": {"olny": ["x"]}}, "olny"),
        ("openai:x", {"tool_choice": "required"}, "no run could end"),
        ("openai:x", [("seed", 1)], "must be a dict"),
    ],
)
def test_a_bad_setting_is_refused_at_once(model, settings, message):
    with pytest.raises(UsageError, match=f"^model_settings.*{message}"):
        Agent(model, base_url=LOOPBACK, model_settings=settings)


def test_a_script_checks_the_settings_that_it_stands_in_for():
    Agent(ScriptedModel([]), model_settings={"seed": 1, "anthropic_effort": "low"}).close()
    with pytest.raises(UsageError, match="Did you mean 'anthropic_effort'"):
        Agent(ScriptedModel([]), model_settings={"anthropic_efort": "low"})


def test_a_model_that_could_not_be_told_of_them_is_refused():
    class Own:
        async def respond(self, request, on_text=None): ...

    with pytest.raises(UsageError, match="no effect on a Own"):
        Agent(Own(), model_settings={"seed": 1})


def test_a_resume_remembers_all_but_secrets(serve, tmp_path):
    fake, journal = serve("openai-chat", Call("pay"), "Paid.", "Hi."), tmp_path / "kept.db"
    settings = {
        "temperature": 0.25,
        "max_tokens": 50,
        "openai_prompt_cache_key": "shop",
        "extra_headers": {"X-Team": "private-header"},
        "extra_body": {"route": {"zone": "eu", "api_key": "private-key"}},
    }
    with agent_on(fake, model_settings=settings, journal=journal) as agent:
        paused = agent.run("Go.")
    with agent_on(fake, model_settings={"max_tokens": 70}, journal=journal) as agent:
        assert agent.resume(paused, approve=paused.pending).answer == "Paid."
        agent.run("Another run.")

    _, resumed, other = (request.body for request in fake.requests)
    assert (resumed["temperature"], resumed["max_completion_tokens"]) == (0.25, 70)
    assert (resumed["prompt_cache_key"], resumed["route"]) == ("shop", {"zone": "eu"})
    assert "temperature" not in other
    assert ["private-header" in each for each in fake.headers] == [True, False, False]
    assert b"private-" not in b"".join(map(Path.read_bytes, tmp_path.glob("kept.db*")))


def test_a_resume_on_another_provider_keeps_what_that_has(serve, tmp_path):
    first, second = serve("openai-chat", Call("pay")), serve("anthropic", "Paid.")
    settings, journal = {"seed": 1, "max_tokens": 50}, tmp_path / "kept.db"
    with agent_on(first, model_settings=settings, journal=journal) as agent:
        paused = agent.run("Go.")
    with agent_on(second, journal=journal) as agent:
        assert agent.resume(paused, approve=paused.pending).answer == "Paid."
    assert second.requests[0].body["max_tokens"] == 50


def test_the_config_has_them_and_gives_a_resume_its_headers(serve, tmp_path, monkeypatch):
    fake = serve("local", Call("pay"), "Paid.")
    monkeypatch.chdir(tmp_path)
    Path("tools.py").write_text(TOOLS)
    config = f'model = "{fake.model}"\nbase_url = "{fake.base_url}"\nmode = "direct"\n'
    config += '[model_settings]\nextra_headers = { X-Team = "private-header" }\n'
    Path("enactor.toml").write_text(config + "temperature = 0.0\n")
    dispatch(["run", "Go.", "--tools", "tools.py"])
    Path("enactor.toml").write_text(config)
    with Agent(ScriptedModel([])) as agent:
        [paused] = agent.runs(status="paused")
    assert dispatch(["resume", paused.id, "--approve", paused.pending[0].id]) == 0
    assert [request.body["temperature"] for request in fake.requests] == [0, 0]
    assert "private-header" in fake.headers[1]


@pytest.mark.slow
def test_the_gateway_uses_them_and_lets_a_request_lower_the_limit(tmp_path):
    (tmp_path / "enactor.toml").write_text("[model_settings]\nmax_tokens = 500\ntop_p = 0.5\n")
    with scripted_model() as model, gateway_to(model, tmp_path) as gateway:
        model.says("One.", "Two.")
        gateway.create(max_tokens=1000)
        gateway.create(max_tokens=100, extra_body={"top_p": 0.25})
        sent = [(each.body["max_tokens"], each.body["top_p"]) for each in model.requests]
    assert sent == [(500, 0.5), (100, 0.25)]


@pytest.mark.parametrize("flags", [[], ["--model", "ollama:x"]])
def test_a_server_with_a_misspelt_one_does_not_start(tmp_path, monkeypatch, capsys, flags):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ENACTOR_API_KEY", "k" * 32)
    Path("enactor.toml").write_text("[model_settings]\ntemprature = 0\n")
    assert dispatch(["serve", "--port", "0", "--journal", "runs.db", *flags]) == 2
    assert "Did you mean 'temperature'" in capsys.readouterr().err


def test_a_header_that_the_server_quotes_is_hidden(serve):
    fake = serve("local", HttpError(403, "Unknown team private-header"))
    with agent_on(fake, model_settings={"extra_headers": {"X-Team": "private-header"}}) as agent:
        assert "Unknown team [key]" in agent.run("Go.").error


def test_max_retries_counts_enactors_attempts(serve):
    fake = serve("openrouter", *[HttpError(503)] * 9)
    with agent_on(fake, model_settings={"max_retries": 1}) as agent:
        assert "after 2 attempts" in agent.run("Go.").error
    assert len(fake.requests) == 2


def test_thinking_that_uses_up_the_limit_names_the_setting(serve):
    fake = serve("anthropic", *[Say(reasoning="Let me see.", finish="length")] * 4)
    with agent_on(fake, model_settings={"max_tokens": 50}) as agent:
        assert "max_tokens: raise it in model_settings" in agent.run("Go.").error
