"""Two servers on one journal, with no affinity. The model's turns are scripted."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import anthropic
import pytest

from tests.serve.api.helpers import (
    TOOLS,
    Hold,
    approve_all,
    flags_for,
    live_sessions,
    new_session,
    ok,
    refusal,
    run_code,
    scripted_model,
    start_run,
)
from tests.support import gateway
from tests.support.processes import eventually
from tests.support.server import KEY, OTHER_KEY, serving

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@dataclass
class Site:
    folder: Path
    journal: str

    @contextlib.contextmanager
    def workers(self, *flags, **limits):
        with contextlib.ExitStack() as stack:
            yield [
                stack.enter_context(
                    serving(self.folder, *flags, "--journal", self.journal, **limits)
                )
                for _ in range(2)
            ]

    def payments(self, number):
        return (self.folder / "paid").read_text().split().count(str(number))


@pytest.fixture
def site(any_journal, tmp_path):
    return Site(tmp_path, any_journal)


def test_any_worker_goes_on_with_what_another_began(site):
    """One test, since starting the servers takes longer than all the rest."""
    with scripted_model() as model, site.workers(*flags_for(model)) as workers:
        for check in (
            variables_follow_the_session,
            actions_sent_to_both_take_turns,
            a_paused_session_is_resumed_once,
            a_busy_session_is_deleted,
            a_run_is_awaited_resumed_and_continued,
            a_run_is_cancelled,
            a_container_moves_with_each_request,
        ):
            check(site, *(worker.client() for worker in workers))
        session = new_session(workers[0].client())
        refusal(workers[1].client(OTHER_KEY).post(f"{session}/run", json={"code": "1"}), 404)


def variables_follow_the_session(site, a, b):
    session = new_session(a)
    assert ok(b.get(session))["status"] == "idle"
    run_code(b, session, "import random; seen = [random.random()]")
    first = run_code(a, session, "seen")["value"]
    for number, client in enumerate([b, a, a, b]):
        result = run_code(client, session, f"seen.append({number}); seen")
        assert result["value"] == [*first, *range(number + 1)]
        for either in a, b:
            assert ok(either.get(session)) == {
                "id": session[13:],
                "status": "idle",
                "result": result,
            }
    assert a.delete(session).status_code == 204
    refusal(b.post(f"{session}/run", json={"code": "seen"}), 404)
    assert eventually(lambda: live_sessions(a) == live_sessions(b) == 0)


def until_taken(send):
    """As a client does that heeds `Retry-After`."""
    while (response := send()).status_code == 503 and "retry-after" in response.headers:
        pass
    return response


def actions_sent_to_both_take_turns(site, a, b):
    session = new_session(a)
    run_code(a, session, "n = 0")

    def count(client):
        body = {"code": "n = echo(n) + 1; n"}
        return ok(until_taken(lambda: client.post(f"{session}/run", json=body)))["value"]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(count, [a, b] * 6)) == list(range(1, 13))


def race(clients, path, stop):
    body = {"approve": [call["id"] for call in stop["pending"]]}
    with ThreadPoolExecutor() as pool:
        replies = pool.map(
            lambda client: until_taken(lambda: client.post(f"{path}/resume", json=body)), clients
        )
        return sorted(reply.status_code for reply in replies)


def a_paused_session_is_resumed_once(site, a, b):
    session = new_session(a)
    paused = run_code(a, session, "x = 1; x = pay(201)")
    assert ok(b.get("/v1/approvals"))["approvals"][0]["pending"] == paused["pending"]
    assert "paused" in refusal(b.post(f"{session}/run", json={"code": "x"}), 409)
    assert approve_all(b, session, paused)["status"] == "ok"
    assert run_code(a, session, "x")["value"] == "receipt 201"

    assert race([a, b] * 2, session, run_code(a, session, "x = pay(202)")) == [200, 409, 409, 409]
    assert [run_code(client, session, "x")["value"] for client in (a, b)] == ["receipt 202"] * 2
    assert (site.payments(201), site.payments(202)) == (1, 1)


def a_busy_session_is_deleted(site, a, b):
    session, hold = new_session(a), Hold(site.folder, "deleted")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_code, a, session, hold.code)
        hold.wait_until_reached()
        assert eventually(lambda: ok(b.get(session))["status"] == "running")
        assert b.delete(session).status_code == 204
        assert running.result()["status"] == "cancelled"
    refusal(a.get(session), 404)


def a_run_is_awaited_resumed_and_continued(site, a, b):
    hold = Hold(site.folder, "awaited")
    first = start_run(a, "1")  # it loads the model's SDK, which takes a while
    run = start_run(a, f"{hold.code}; x = pay(203)", wait=0)
    path = f"/v1/runs/{run['id']}"
    hold.wait_until_reached()
    listed = [(each["id"], each["status"]) for each in ok(b.get("/v1/runs"))["runs"]]
    assert listed == [(run["id"], "running"), (first["id"], "done")]
    assert "running" in refusal(b.post(f"{path}/resume", json={}), 409)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(b.get, f"{path}?wait=50")
        assert ok(b.get(f"{path}?wait=0.3"))["status"] == "running"
        hold.release()
        paused = ok(waiting.result())
    assert paused["status"] == "paused"
    assert race([a, b] * 2, path, paused) == [200, 409, 409, 409]
    assert [ok(client.get(f"{path}?wait=50"))["status"] for client in (a, b)] == ["done"] * 2
    later = start_run(b, "x += '!'", after=run["id"])
    assert "receipt 203!" in start_run(a, "x", after=later["id"])["answer"]
    assert site.payments(203) == 1


def a_run_is_cancelled(site, a, b):
    hold = Hold(site.folder, "cancelled")
    runs = start_run(a, hold.code, wait=0), start_run(a, "pay(204)")
    hold.wait_until_reached()
    for run in runs:
        assert ok(b.post(f"/v1/runs/{run['id']}/cancel"))["status"] == "cancelled"
        assert ok(a.get(f"/v1/runs/{run['id']}?wait=50"))["status"] == "cancelled"
    assert site.payments(204) == 0


def a_container_moves_with_each_request(site, a, b):
    def create(client, **arguments):
        with anthropic.Anthropic(base_url=str(client.base_url), api_key=KEY, max_retries=0) as sdk:
            return sdk.messages.create(**gateway.request(**arguments))

    ask = [{"role": "user", "content": "x = double(1); x += double(2); print(x)"}]
    answer = gateway.continued(ask, create(a, messages=ask))
    with ThreadPoolExecutor() as pool:
        second, repeated = pool.map(lambda client: create(client, **answer), [b, a])
    assert gateway.uses(second) == gateway.uses(repeated)
    final = create(b, **gateway.continued(answer["messages"], second))
    assert final.content[-1].text == "24"
    for client, expected in (a, "24!"), (b, "24!!"):
        ask = [{"role": "user", "content": "x += '!'; print(x)"}]
        again = create(client, messages=ask, container=final.container.id)
        assert again.content[-1].text == expected


def test_a_worker_that_is_busy_stops_or_dies(site):
    hold = Hold(site.folder)
    with site.workers(*TOOLS, handover_seconds=0.2) as workers, ThreadPoolExecutor() as pool:
        a, b = (worker.client() for worker in workers)
        session = new_session(a)
        running = pool.submit(run_code, a, session, f"x = {hold.code}")
        hold.wait_until_reached()
        refused = b.post(f"{session}/run", json={"code": "x = 'too early'"})
        assert "Send the same request again" in refusal(refused, 503)
        assert refused.headers["retry-after"] == "1"
        hold.release()
        running.result()
        moved = ok(until_taken(lambda: b.post(f"{session}/run", json={"code": "x += '!'; x"})))
        assert moved["value"] == "released!"

        run_code(b, session, "x += '?'")
        workers[1].stop(signal.SIGKILL)
        survived = ok(until_taken(lambda: a.post(f"{session}/run", json={"code": "x"})))
        assert survived["value"] == "released!?"


def test_a_session_that_no_worker_holds_expires(tmp_path):
    with serving(tmp_path, *TOOLS) as server:
        client = server.client()
        idle, paused = new_session(client), new_session(client)
        run_code(client, paused, "pay(1)")
    with serving(tmp_path, *TOOLS, idle_seconds=0.2) as server:
        client = server.client()
        assert eventually(lambda: client.get(idle).status_code == 404)
        assert ok(client.get(paused))["status"] == "paused"
