"""A model outlives the event loops that use it, and holds none of them up."""

import asyncio
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from enactor.models import Request, UserMessage, resolve_model
from tests.support.providers import PROVIDERS, Call, Say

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


def test_the_listener_is_called_in_the_callers_loop_and_its_failure_is_its_own(serve):
    fake, loops = serve("local", "One two three four."), []

    def listen(text):
        loops.append(asyncio.get_running_loop())
        raise KeyError(text)

    async def main():
        with pytest.raises(KeyError, match="One two"):
            await resolve_model(fake.model, fake.base_url).respond(REQUEST, listen)
        assert loops == [asyncio.get_running_loop()]

    asyncio.run(main())
    assert len(fake.requests) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_connections_of_its_own(serve):
    fake = serve("local", *["Hi."] * 3)
    model = resolve_model(fake.model, fake.base_url)

    def ask():
        return asyncio.run(asyncio.wait_for(model.respond(REQUEST), 60)).text

    assert ask() == "Hi."
    if not (child := os.fork()):
        try:
            os._exit(ask() != "Hi.")
        finally:
            os._exit(2)
    assert (os.waitpid(child, 0)[1], ask(), len(fake.connections)) == (0, "Hi.", 2)


WATCHED = """
import asyncio, ssl, sys, threading
from enactor import Agent

seen = []

def note(event, arguments):
    if event in ("import", "open") and threading.current_thread() is threading.main_thread():
        seen.append(arguments[0])

make = ssl.SSLContext.__new__
ssl.SSLContext.__new__ = lambda *given: note("open", ["certificates"]) or make(*given)

def ping() -> None: ...

async def main(agent):
    seen.clear()
    sys.addaudithook(note)
    first = await agent.arun("Go.")
    events = [event async for event in agent.stream("Again.", after=first)]
    print(first.answer, events[-1].run.answer, seen)

with Agent(sys.argv[1], [ping], base_url=sys.argv[2]) as agent:
    asyncio.run(main(agent))
"""


@pytest.mark.slow
@pytest.mark.parametrize("provider", [*PROVIDERS, "mistral", "openrouter"])
def test_the_first_run_loads_nothing_in_the_callers_loop(serve, provider):
    fake = serve(provider, Say("", [Call("ping")], reasoning="Hm."), "One.", "Two.")
    command = [sys.executable, "-c", WATCHED, fake.model, fake.base_url]
    assert subprocess.check_output(command, text=True) == "One. Two. []\n"
