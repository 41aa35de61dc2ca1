"""Which key goes to which server, what it may keep, and whose prices apply."""

from pathlib import Path

import pytest

from enactor import Agent, UsageError
from enactor.models import resolve_endpoint
from tests.support.providers import Call, HttpError

OWN = """OPENAI_API_KEY OPENAI_ADMIN_KEY OPENAI_ORG_ID OPENAI_PROJECT_ID ANTHROPIC_API_KEY
ANTHROPIC_AUTH_TOKEN GEMINI_API_KEY GOOGLE_API_KEY OLLAMA_API_KEY"""


@pytest.fixture
def own_variables(monkeypatch):
    for variable in OWN.split():
        monkeypatch.setenv(variable, "private-value")
    for variable in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(variable, "X-Team: private-value")


def run(fake, tools=(), **options):
    with Agent(fake.model, tools, base_url=fake.base_url, mode="direct", **options) as agent:
        return agent.run("Go.")


def test_another_server_gets_none_of_the_providers_variables(
    serve, provider, own_variables, monkeypatch
):
    fake = serve(provider, HttpError(401, "Who are you?"))
    monkeypatch.delenv("ENACTOR_MODEL_API_KEY")
    assert "api_key" in run(fake).error
    assert "private-value" not in fake.headers[0]

    fake.stand_in(monkeypatch)
    run(fake)
    assert "private-value" in fake.headers[1]


def test_api_key_is_sent_and_never_stored(serve, provider, own_variables, monkeypatch, tmp_path):
    fake = serve(provider, "Hi.", HttpError(401, "No."))
    key = fake.env["ENACTOR_MODEL_API_KEY"] or "local-key"
    monkeypatch.setenv("ENACTOR_MODEL_API_KEY", "private-value")
    options = {"api_key": key, "journal": tmp_path / "kept.db"}
    assert run(fake, **options).answer == "Hi."
    assert "Set api_key" in run(fake, **options).error
    assert key in fake.headers[0]
    assert "private-value" not in fake.headers[0]
    assert key.encode() not in b"".join(map(Path.read_bytes, tmp_path.glob("kept.db*")))


@pytest.mark.parametrize(
    ("spec", "url", "is_sent"),
    [
        ("openai:x", None, True),
        ("openai:x", "https://eu.api.openai.com/v1", True),
        ("openai:x", "http://api.openai.com/v1", False),
        ("openai:x", "https://api.openai.com.example.test/v1", False),
        ("openai:x", "https://api.anthropic.com", False),
        ("anthropic:x", "https://api.anthropic.com/", True),
        ("ollama:x", "https://ollama.com/v1", True),
        ("ollama:x", "http://127.0.0.1:1/v1", False),
    ],
)
def test_a_providers_key_is_for_its_own_address(own_variables, spec, url, is_sent):
    assert bool(resolve_endpoint(spec, url).key) == is_sent


def test_the_general_key_yields_to_a_providers_own_at_that_provider(own_variables, monkeypatch):
    monkeypatch.setenv("ENACTOR_MODEL_API_KEY", "general")
    assert resolve_endpoint("anthropic:x", None).key == "private-value"
    assert resolve_endpoint("anthropic:x", "http://127.0.0.1:1").key == "general"


@pytest.mark.parametrize("key", [5, "one\ntwo"])
def test_a_bad_api_key_is_named(key):
    with pytest.raises(UsageError, match=r"^api_key"):
        Agent("openai:x", api_key=key)


def test_openai_is_told_to_store_nothing(serve):
    def ping() -> None: ...

    fake = serve("openai-responses", Call("ping", {}), "Done.")
    assert run(fake, [ping]).answer == "Done."
    assert [request.body["store"] for request in fake.requests] == [False, False]


@pytest.mark.parametrize("name", ["gpt-oss-120b", "gpt-4o"])
@pytest.mark.parametrize("api", ["local", "openai-responses"])
def test_a_model_on_another_server_has_no_cost(serve, api, name):
    done = run(serve(api, "Hi.", model_name=name))
    assert (done.answer, done.usage.cost) == ("Hi.", None)


@pytest.mark.parametrize("api", ["local", "openai-responses"])
def test_nor_has_an_open_model_at_the_address_in_the_variable(serve, api, monkeypatch):
    fake = serve(api, "Hi.", model_name="gpt-oss-120b")
    fake.stand_in(monkeypatch)
    done = run(fake)
    assert (done.answer, done.usage.cost) == ("Hi.", None)
