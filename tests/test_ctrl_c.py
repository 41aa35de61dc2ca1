"""Ctrl-C ends each long wait of the main thread, even when the signal does not wake it."""

import signal
import sys
import threading

import pytest

from enactor import Agent, Session, _threads, tool
from tests.agent.kit import PATIENCE, Stalled


@pytest.fixture
def interrupt():
    """Has the calling thread receive SIGINT, once the main thread blocks.

    To the main thread, that is the same as a signal that came just before it blocked.
    """
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(PATIENCE)  # other threads now run only while the main one blocks
    yield lambda: signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    sys.setswitchinterval(interval)
    signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize("backend", ["native", "monty"])
@pytest.mark.parametrize("way", ["run", "call"])
def test_while_a_tool_runs(interrupt, backend, way):
    released, returned = threading.Event(), threading.Event()

    @tool(effect="read", timeout=2 * PATIENCE)
    def hold() -> None:
        interrupt()
        released.wait(PATIENCE)
        returned.set()

    with Session([hold], backend=backend) as session:
        with pytest.raises(KeyboardInterrupt):
            session.run("hold()") if way == "run" else session.call("hold")
        assert not returned.is_set()
        released.set()


@pytest.mark.parametrize("way", ["run", "stream"])
def test_while_the_model_thinks(interrupt, way):
    class Interrupting(Stalled):
        async def respond(self, request, on_text=None):
            interrupt()
            await super().respond(request, on_text)

    model = Interrupting()
    with Agent(model, mode="direct") as agent, pytest.raises(KeyboardInterrupt):
        agent.run("Go.") if way == "run" else list(agent.stream("Go."))
    assert model.interrupted.wait(PATIENCE)


def test_while_a_request_is_being_handed_to_the_loop(monkeypatch):
    model, loop = Stalled(), _threads._answering_loop(0)

    def hand_over(*arguments, **options):
        monkeypatch.undo()
        loop.call_soon_threadsafe(*arguments, **options)
        assert model.asked.wait(PATIENCE)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "call_soon_threadsafe", hand_over)
    with pytest.raises(KeyboardInterrupt):
        _threads.CallerContext().submit(model.respond(None))
    assert model.interrupted.wait(PATIENCE)
