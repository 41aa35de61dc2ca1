"""Loopback servers that speak each provider's protocol, and refuse what the provider refuses.

with FakeProvider("anthropic", [Call("add", {"a": 1}), lambda seen: seen.results[-1]]) as fake:
    fake.install(monkeypatch)
    Agent(fake.model, base_url=fake.base_url, tools=[add]).run("Add.")
"""

from tests.support.providers._script import Call, Conversation, Cut, HttpError, Say, without_scene
from tests.support.providers._server import PROVIDERS, FakeProvider

__all__ = [
    "PROVIDERS",
    "Call",
    "Conversation",
    "Cut",
    "FakeProvider",
    "HttpError",
    "Say",
    "without_scene",
]
