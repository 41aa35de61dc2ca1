import asyncio
from contextlib import ExitStack

import pytest

from enactor.models import Request, UserMessage, resolve_model
from tests.support.providers import FakeProvider


@pytest.fixture
def serve(monkeypatch, delays):
    with ExitStack() as servers:

        def serve(provider, *turns, **options):
            fake = servers.enter_context(FakeProvider(provider, turns, **options))
            fake.install(monkeypatch)
            return fake

        yield serve


@pytest.fixture(scope="session")
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def ask(runner):
    """Send a history through a new model object, as a restarted process would."""

    def ask(
        fake, *history, tools=(), deltas=None, model=None, instructions="Be brief.", **settings
    ):
        request = Request(instructions, [UserMessage("Go."), *history], tools)
        on_text = None if deltas is None else deltas.append
        return runner.run(
            resolve_model(model or fake.model, fake.base_url, None, settings).respond(
                request, on_text
            )
        )

    return ask
