import subprocess
import sys

import pytest

from enactor._errors import UsageError
from enactor.models import Request, ScriptedModel, UserMessage, model_name, resolve_model

LOOPBACK = "http://127.0.0.1:8000/v1"


@pytest.mark.parametrize(
    ("spec", "base_url", "remedy"),
    [
        ("antropic:x", None, "Did you mean 'anthropic:x'"),
        ("claude-sonnet-4-5", None, "Did you mean 'anthropic:claude-sonnet-4-5'"),
        ("qwen3:8b", LOOPBACK, "Write 'provider:name'"),
        ("", None, "Write 'provider:name'"),
        ("openai:", None, "write 'openai:NAME'"),
        ("anthropic:x", None, "set ANTHROPIC_API_KEY"),
        ("openai:x", None, "set OPENAI_API_KEY"),
        ("google:x", None, "set GEMINI_API_KEY"),
        ("openai:x", "localhost:8000", "base_url is not an HTTP URL"),
        ("openai:x", "http://localhost:port", "base_url is not an HTTP URL"),
        (None, None, "async `respond` method"),
        (ScriptedModel([]), LOOPBACK, "leave it out"),
    ],
)
def test_a_mistake_names_its_remedy(spec, base_url, remedy):
    with pytest.raises(UsageError, match=remedy):
        resolve_model(spec, base_url)


def test_a_key_that_no_header_can_carry_is_refused(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-one\ntwo")
    with pytest.raises(UsageError, match="OPENAI_API_KEY holds a character"):
        resolve_model("openai:x")


def test_the_missing_gemini_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.genai", None)
    with pytest.raises(UsageError, match=r'pip install "\.\[gemini\]"'):
        resolve_model("gemini:x", LOOPBACK)


def test_openai_speaks_responses_unless_the_server_is_another(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    assert resolve_model("openai:x").endpoint.api == "openai-responses"
    assert resolve_model("openai:x", LOOPBACK).endpoint.api == "compatible"
    assert "secret" not in repr(resolve_model("openai:x").endpoint)


@pytest.mark.parametrize(
    ("provider", "prefix", "variable"),
    [
        ("anthropic", "anthropic", "ANTHROPIC_BASE_URL"),
        ("gemini", "google", "GOOGLE_GEMINI_BASE_URL"),
        ("local", "openai", "OPENAI_BASE_URL"),
        ("local", "ollama", "OLLAMA_BASE_URL"),
    ],
)
def test_the_url_can_come_from_a_variable(serve, runner, monkeypatch, provider, prefix, variable):
    fake = serve(provider, "Hi.", model_name="name-8b")
    monkeypatch.setenv(variable, fake.base_url)
    model = resolve_model(f"{prefix}:name-8b")
    assert model.endpoint.base_url == fake.base_url
    assert runner.run(model.respond(Request(messages=[UserMessage("Go.")]))).text == "Hi."


def test_names():
    assert model_name(resolve_model("ollama:qwen3:8b", LOOPBACK)) == "ollama:qwen3:8b"
    assert model_name(resolve_model(ScriptedModel([]))) == "scripted"


def test_no_sdk_is_loaded_before_a_request():
    program = (
        "import sys; from enactor.models._provider import resolve_model;"
        f"resolve_model('openai:x', {LOOPBACK!r});"
        "print({'pydantic_ai', 'openai', 'anthropic', 'httpx2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
