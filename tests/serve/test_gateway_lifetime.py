"""Containers across restarts, expiry and a full server. The model's turns are scripted."""

import json
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import anthropic
import pytest

from tests.support.gateway import (
    ASK,
    continued,
    gateway_to,
    python,
    repeat_result,
    scripted_model,
    uses,
)
from tests.support.providers import Say

SAMPLE = Path(__file__).with_name("gateway_format_1.json")
TWO_PAUSES = Say(
    calls=[
        python("import random\nr = random.random()\nfirst = double(1)\nprint(first, double(2))")
    ],
    reasoning="The provider wants this back.",
)


@pytest.fixture
def model():
    with scripted_model() as model:
        yield model


def ask(folder, query):
    with closing(sqlite3.connect(folder / "journal.db")) as journal:
        return journal.execute(query).fetchone()[0]


def wait_for(folder, query, expected):
    while ask(folder, query) != expected:
        time.sleep(0.02)


@pytest.mark.slow
def test_a_container_survives_a_killed_server(model, tmp_path):
    model.says(TWO_PAUSES, repeat_result, python("first"), repeat_result)
    with gateway_to(model, tmp_path) as gateway:
        answer = continued(ASK, gateway.create())
        second = gateway.create(**answer)
        gateway.server.stop(signal.SIGKILL)

    with gateway_to(model, tmp_path) as gateway:
        assert uses(gateway.create(**answer)) == uses(second)  # as if that response had been lost
        final = gateway.create(**continued(answer["messages"], second))
        reused = gateway.create(container=final.container.id)

    assert (final.content[-1].text, reused.content[-1].text) == ("2 4", "'2'")


@pytest.mark.slow
def test_results_that_were_accepted_survive_a_killed_server(model, tmp_path):
    with gateway_to(model, tmp_path) as gateway:
        model.says(python("double(1)"), lambda _: gateway.server.stop(signal.SIGKILL) and "Lost.")
        answer = continued(ASK, gateway.create())
        with pytest.raises(anthropic.APIConnectionError):
            gateway.create(**answer)

    model.says(repeat_result)
    with gateway_to(model, tmp_path) as gateway:
        assert gateway.create(**answer).content[-1].text == "'2'"


@pytest.mark.slow
def test_a_shutdown_leaves_running_code_for_the_next_server(model, tmp_path):
    model.says(python("a = double(1)\nsearch_tools('x')\nwhile True: pass"))
    with gateway_to(model, tmp_path, drain_seconds=0.01) as gateway, ThreadPoolExecutor() as pool:
        request = pool.submit(gateway.create, **continued(ASK, gateway.create()))
        wait_for(tmp_path, "SELECT status FROM calls WHERE number = 1", "ok")  # a search commits
        gateway.server.stop()

    assert request.exception().status_code == 503
    assert ask(tmp_path, "SELECT status FROM actions") == "running"


@pytest.mark.slow
def test_a_full_server_refuses_at_once_and_idle_containers_make_way(model, tmp_path):
    model.says(python("x = 7"), "Set.", python("double(1)"), "Done.", python("x"), repeat_result)
    with gateway_to(model, tmp_path, live_sessions=1) as gateway:
        idle, paused = gateway.create(), gateway.create()
        with pytest.raises(anthropic.RateLimitError, match="live session"):
            gateway.create()
        gateway.create(**continued(ASK, paused))

        assert gateway.create(container=idle.container.id).content[-1].text == "7"


@pytest.mark.slow
def test_an_expired_container_is_named_and_its_run_ends(model, tmp_path):
    model.says(TWO_PAUSES, python("1"), "There was room.")
    with gateway_to(model, tmp_path, idle_seconds=0.2, live_sessions=1) as gateway:
        paused = gateway.create()
        wait_for(tmp_path, "SELECT status FROM runs", "cancelled")
        with pytest.raises(anthropic.NotFoundError, match="has expired"):
            gateway.create(**continued(ASK, paused))

        assert gateway.create().content[-1].text == "There was room."


@pytest.mark.slow
def test_format_1_is_resumed_until_it_expires(model, tmp_path):
    """The sample holds a paused container, and a copy of it that has expired."""
    sample = json.loads(SAMPLE.read_text())
    with closing(sqlite3.connect(tmp_path / "journal.db")) as journal:
        journal.executescript("\n".join(sample["journal"]))
    model.says(repeat_result)
    with gateway_to(model, tmp_path) as gateway:
        with pytest.raises(anthropic.NotFoundError, match="has expired"):
            gateway.create(**sample["request"] | {"container": "container_000000000000"})

        assert gateway.create(**sample["request"]).content[-1].text == "'2'"
    assert b"Kept with the container." in model.requests[0].raw


@pytest.mark.slow
def test_a_model_without_tool_calling(model, tmp_path):
    model.says("```python\nprint(double(21))\n```", lambda seen: seen.prompts[-1])
    with gateway_to(model, tmp_path, "--text-actions") as gateway:
        final = gateway.create(**continued(ASK, gateway.create()))

    assert final.content[-1].text == "Output:\n42"
    assert model.requests[0].conversation.tools == []


@pytest.mark.slow
def test_text_blocks_stop_at_the_first_that_fails(model, tmp_path):
    model.says("```python\n1 / 0\n```\n```python\ndouble(1)\n```", lambda seen: seen.prompts[-1])
    with gateway_to(model, tmp_path, "--text-actions") as gateway:
        final = gateway.create()

    assert final.stop_reason == "end_turn"
    assert final.content[-1].text.endswith("Not run, because the block before it failed.")


@pytest.mark.slow
def test_every_provider_gets_its_reasoning_back(provider, tmp_path):
    with scripted_model(provider) as model, gateway_to(model, tmp_path) as gateway:
        model.says(TWO_PAUSES, repeat_result)
        answer = continued(ASK, gateway.streamed(tool_choice={"type": "any"}))
        final = gateway.create(**continued(answer["messages"], gateway.streamed(**answer)))

    assert (final.content[-1].text, model.provider.refusals) == ("2 4", [])
