import os
from pathlib import Path

from tests.support.processes import eventually
from tests.support.providers import Call, FakeProvider

TOOLS = ["--tools", Path(__file__).with_name("office.py")]


def scripted_model():
    """It runs the last task as code, and answers with what that gave."""

    def turn(seen):
        if "run_python" not in seen.tools:
            return "There is no way to run code."
        if len(seen.results) >= len(seen.prompts):
            return seen.results[-1]
        return Call("run_python", {"code": seen.prompts[-1]})

    return FakeProvider("local", [turn] * 5000)


def flags_for(model):
    return [*TOOLS, "--model", model.model, "--base-url", model.base_url, "--mode", "code"]


def ok(response):
    assert response.is_success, response.text
    return response.json()


def refusal(response, status):
    assert response.status_code == status, response.text
    body = response.json()
    assert body["type"] == "error"
    return body["error"]["message"]


def new_session(client):
    return f"/v1/sessions/{ok(client.post('/v1/sessions'))['id']}"


def run_code(client, session, code):
    return ok(client.post(f"{session}/run", json={"code": code}))


def start_run(client, code, wait=60, **body):
    return ok(client.post("/v1/runs", params={"wait": wait}, json={"task": code, **body}))


def approve_all(client, path, stop):
    approve = [call["id"] for call in stop["pending"]]
    return ok(client.post(f"{path}/resume", params={"wait": 60}, json={"approve": approve}))


def live_sessions(client):
    lines = client.get("/metrics").text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("enactor_live"))


class Hold:
    """The test's side of a tool that waits."""

    def __init__(self, folder, name="held"):
        self.code = f"hold({name!r})"
        self._mark, self._pipe = folder / name, folder / f"{name}.pipe"
        os.mkfifo(self._pipe)

    def wait_until_reached(self):
        assert eventually(self._mark.exists, 100)  # a first run loads its SDK

    def release(self):
        self._pipe.write_text("released")
