"""One model object outlives the event loops that use it."""

import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

from enactor.models import Request, UserMessage, resolve_model

REQUEST = Request(messages=[UserMessage("Go.")])


@pytest.fixture(autouse=True)
def only_own_garbage():
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.filterwarnings("error")
def test_loops_share_their_connections(serve, provider):
    fake = serve(provider, *["Hi."] * 12)
    model = resolve_model(fake.model, fake.base_url)

    async def converse():
        listeners = (None, [].append, None)
        return [(await model.respond(REQUEST, on_text)).text for on_text in listeners]

    texts = asyncio.run(converse()) + asyncio.run(converse())
    assert len(fake.connections) == 1
    with ThreadPoolExecutor(2) as threads:
        for future in [threads.submit(asyncio.run, converse()) for _ in range(2)]:
            texts += future.result()
    gc.collect()  # An unclosed socket would warn here.

    assert texts == ["Hi."] * 12
