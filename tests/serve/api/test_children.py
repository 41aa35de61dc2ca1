"""A server with a helper model, which is scripted."""

import pytest

from enactor.journal import reading
from tests.serve.api.helpers import approve_all, new_session, ok, refusal, run_code, start_run
from tests.support import mail
from tests.support.server import OTHER_KEY, serving


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mail.helper() as fake:
        flags = ["--model", fake.model, "--helper-model", fake.model, "--base-url", fake.base_url]
        folder = tmp_path_factory.mktemp("children")
        with serving(folder, *mail.TOOLS, *flags, "--mode", "code", env=fake.env) as server:
            server.folder = folder
            yield server


def test_a_childs_calls_are_decided_through_its_parent_alone(server):
    client = server.client()
    run = start_run(client, mail.DELEGATING)
    [call] = run["pending"]
    assert (call["arguments"]["to"], mail.WHY in call["reason"]) == (mail.SENDER, True)
    assert [each["id"] for each in ok(client.get("/v1/approvals"))["approvals"]] == [run["id"]]
    with reading(str(server.folder / "journal.db")) as journal:
        [child] = journal.descendants([run["id"]])
    for each in (client, server.client(OTHER_KEY)):
        refusal(each.post(f"/v1/runs/{child.id}/cancel"), 404)
        refusal(each.post(f"/v1/runs/{child.id}/resume", json={"approve": [call["id"]]}), 404)
    done = approve_all(client, f"/v1/runs/{run['id']}", run)
    assert (done["status"], done["usage"]["requests"]) == ("done", 4)
    assert mail.SENDER in mail.sent(server.folder)


def test_a_session_has_the_helper_and_its_answer_has_real_values(server):
    session = new_session(client := server.client())
    source = f"{mail.DELEGATING}\nfinal_answer([ask_model('Well?'), inbox()['body']])"
    done = approve_all(client, session, run_code(client, session, source))
    assert done["value"] == ok(client.get(session))["result"]["value"] == ["fine", mail.BODY]


def test_the_gateways_code_runs_without_the_helper(server):
    body = {
        "model": "any",
        "max_tokens": 100,
        "messages": [{"role": "user", "content": "print('ask_model' in globals())"}],
        "tools": [{"type": "code_execution_20260120", "name": "code_execution"}],
    }
    reply = ok(server.client().post("/v1/messages", json=body))
    assert reply["content"][-1]["text"].strip() == "False"
