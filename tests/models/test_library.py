"""Pydantic AI's providers by name, and its model objects.

No cloud's client is made here: those of Bedrock and Vertex look for credentials on the network.
"""

import asyncio
import sys

import pytest
from google.auth.exceptions import DefaultCredentialsError
from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.test import TestModel as LibraryTestModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from enactor import Agent, ModelError, UsageError
from enactor.models import ToolSpec, model_name, resolve_endpoint, resolve_model
from tests.support.providers import Call, Cut, HttpError, Say

LOOPBACK = "http://127.0.0.1:1/v1"
ON_CHAT = """alibaba azure cerebras crusoe deepseek fireworks github-copilot heroku litellm
moonshotai nebius openrouter ovhcloud sambanova snowflake together vercel vllm zai""".split()  # noqa: SIM905


def add(a: int, b: int) -> int:
    return a + b


def run(model, **options):
    with Agent(model, [add], mode="direct", **options) as agent:
        return agent.run("Go.")


def key_of(fake):
    return fake.env["ENACTOR_MODEL_API_KEY"]


@pytest.mark.parametrize("prefix", [*ON_CHAT, "mistral"])
def test_a_provider_at_another_address_gets_only_the_key_meant_for_that(
    serve, ask, monkeypatch, prefix
):
    fake = serve("mistral" if prefix == "mistral" else "openai-chat", "Hi.", model_name="a/b")
    own = resolve_endpoint(f"{prefix}:a/b", fake.base_url).build().provider.credential_env_vars
    others = "AZURE_OPENAI_API_KEY VLLM_API_KEY SNOWFLAKE_TOKEN OPENAI_API_KEY OPENAI_ADMIN_KEY"
    for variable in (*own, *others.split(), "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(variable, "private-value")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private-value")
    assert ask(fake, model=f"{prefix}:a/b").text == "Hi."

    monkeypatch.delenv("ENACTOR_MODEL_API_KEY")
    with pytest.raises(ModelError, match="never sent to another"):
        ask(fake, model=f"{prefix}:a/b")
    assert len(fake.headers) == 2
    assert "private-value" not in "".join(fake.headers)


@pytest.mark.parametrize(
    ("prefix", "url", "is_sent"),
    [
        ("openrouter", None, True),
        ("openrouter", "https://openrouter.ai/api/v1/", True),
        ("openrouter", "https://openrouter.a", False),
        ("azure", "https://mine.openai.azure.com/openai/v1", True),
        ("azure", "https://openai.azure.com.example.test/v1", False),
    ],
)
def test_a_providers_key_is_for_its_own_address(monkeypatch, prefix, url, is_sent):
    monkeypatch.setenv("OPENROUTER_API_KEY", "own")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "own")
    assert (resolve_endpoint(f"{prefix}:a/b", url).build().client.api_key == "own") == is_sent


def test_a_providers_own_variables_are_enough(serve, monkeypatch):
    fake = serve("openai-chat", Call("add", {"a": 1, "b": 2}), lambda seen: seen.results[-1])
    monkeypatch.setenv("VLLM_BASE_URL", fake.base_url)
    monkeypatch.setenv("VLLM_API_KEY", key_of(fake))
    monkeypatch.setenv("ENACTOR_MODEL_API_KEY", "for-another")
    done = run("vllm:gpt-4.1")
    assert (done.answer, done.usage.cost) == ("3", None)


@pytest.mark.parametrize(
    ("spec", "base_url", "remedy"),
    [
        ("openrouter:a/b", None, "OPENROUTER_API_KEY"),
        ("vllm:x", None, "VLLM_BASE_URL.*pass base_url"),
        ("litellm:x", None, "base_url"),
        ("opnrouter:x", None, "Did you mean 'openrouter:x'"),
        ("vertex:x", None, "Did you mean 'google-cloud:x'"),
        ("mistral:", None, "write 'mistral:NAME'"),
        ("mistral:x", "localhost", "not an HTTP URL"),
        ("elevenlabs:x", LOOPBACK, "cannot be used"),
    ],
)
def test_a_mistake_names_its_remedy(spec, base_url, remedy):
    with pytest.raises(UsageError, match=remedy):
        Agent(spec, base_url=base_url)


@pytest.mark.parametrize(
    ("prefix", "sdk"),
    [("bedrock", "boto3"), ("cohere", "cohere"), ("groq", "groq"), ("xai", "xai_sdk")],
)
def test_a_missing_extra_is_named_with_its_command(monkeypatch, prefix, sdk):
    monkeypatch.setitem(sys.modules, sdk, None)
    with pytest.raises(UsageError, match=rf'pip install "pydantic-ai-slim\[{prefix}\]"$'):
        Agent(f"{prefix}:x")


@pytest.mark.parametrize("prefix", ["vllm", "openrouter", "mistral"])
def test_a_cut_stream_is_no_answer_and_an_open_object_stays_open(serve, ask, prefix):
    fake = serve({"vllm": "openai-chat"}.get(prefix, prefix), Cut("One two three", True), "Whole.")
    schema = {"type": "object", "properties": {"row": {"type": "object"}}}
    model = f"{prefix}:{fake.model.partition(':')[2]}"
    assert ask(fake, model=model, tools=[ToolSpec("put", "", schema)]).text == "Whole."
    assert b'"additionalProperties":false' not in fake.requests[0].raw


def chat_object(fake):
    provider = OpenAIProvider(base_url=fake.base_url, api_key=key_of(fake))
    return OpenAIChatModel("gpt-4.1", provider=provider, settings={"seed": 3, "top_p": 0.5})


def test_an_object_keeps_its_reasoning_and_streams(serve):
    first = Say("Adding.", [Call("add", {"a": 1, "b": 2})], reasoning="Sum them.")
    fake = serve("anthropic", first, lambda seen: seen.results[-1])
    provider = AnthropicProvider(base_url=fake.base_url, api_key=key_of(fake))
    with Agent(
        AnthropicModel("claude-sonnet-4-6", provider=provider), [add], mode="direct"
    ) as agent:
        events = list(agent.stream("Go."))
    assert [event.text for event in events if event.kind == "text"] == ["Adding.", "3"]
    assert (events[-1].run.answer, events[-1].run.usage.output_tokens) == ("3", 40)


def test_settings_are_laid_over_an_objects_own_and_checked(serve):
    fake = serve("openai-chat", "Hi.")
    assert run(chat_object(fake), model_settings={"seed": 4}).answer == "Hi."
    assert (fake.requests[0].body["seed"], fake.requests[0].body["top_p"]) == (4, 0.5)
    with pytest.raises(UsageError, match="no setting 'top_k'"):
        run(chat_object(fake), model_settings={"top_k": 4})
    with pytest.raises(UsageError, match="base_url has no effect"):
        run(chat_object(fake), base_url=LOOPBACK)


def test_an_objects_failure_is_retried_once_over_and_hides_its_key(serve):
    fake = serve("openai-chat")
    fake._turns += [HttpError(503, f"Busy, {key_of(fake)}")] * 15
    assert "after 5 attempts (HTTP 503: Busy, [key])" in run(chat_object(fake)).error
    assert len(fake.requests) == 5


def test_no_command_takes_an_object_for_the_public_provider(serve):
    assert (
        model_name(resolve_model(chat_object(serve("openai-chat")))) == "OpenAIChatModel(gpt-4.1)"
    )
    assert ":" not in model_name(resolve_model(FunctionModel(add)))


def test_a_fallback_model_falls_back(serve):
    down = serve("openai-chat", HttpError(503), HttpError(503))
    spare = serve("openai-chat", "Hi.", HttpError(401, "Who?"))
    assert run(FallbackModel(chat_object(down), chat_object(spare))).answer == "Hi."
    assert "access was refused" in run(FallbackModel(chat_object(down), chat_object(spare))).error


def test_an_object_is_asked_in_the_callers_loop():
    seen = []

    async def answer(messages, info):
        seen.append((asyncio.get_running_loop(), info.model_settings["seed"]))
        call = ToolCallPart("add", {"a": 1, "b": 2})
        return ModelResponse([TextPart(messages[-1].parts[0].content) if seen[1:] else call])

    async def main():
        options = {"mode": "direct", "model_settings": {"seed": 1}}
        async with Agent(FunctionModel(answer), [add], **options) as agent:
            assert (await agent.arun("Go.")).answer == "3"
        assert seen == [(asyncio.get_running_loop(), 1)] * 2

    asyncio.run(main())


def test_the_librarys_test_model_calls_the_tools():
    done = run(LibraryTestModel())
    assert done.answer == '{"add":"0"}'


def test_an_objects_own_bug_is_raised_and_missing_credentials_are_explained():
    def failing(error):
        def answer(messages, info):
            raise error

        return FunctionModel(answer)

    with pytest.raises(KeyError, match="mine"):
        run(failing(KeyError("mine")))
    assert "Check the credentials" in run(failing(DefaultCredentialsError("None found."))).error
