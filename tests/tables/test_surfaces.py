"""A tool's frame through each server, the command line and the frameworks' own loops.

Every model is scripted.
"""

import contextlib
import json

import httpx
import pytest

from tests.support import gateway
from tests.support.frameworks import LangGraph, OpenAIAgents, PydanticAI
from tests.support.front_ends import mcp_client
from tests.support.server import serving
from tests.support.viewer import enactor, viewing

TOOLS = '''
import pandas as pd
from enactor import tool

@tool(effect="read")
def load() -> pd.DataFrame:
    """The sales."""
    counts = pd.array([1, None], dtype="Int8")
    return pd.DataFrame({"n": counts}, index=pd.Index(["a", "b"], name="k"))

@tool(effect="write")
def save(table: pd.DataFrame) -> str:
    """Keep a table."""
    return f"{table.n.dtype} by {table.index.name}"
'''
ROWS = [{"k": "a", "n": 1}, {"k": "b", "n": None}]
SAVING = "print(save(t := load()))\nt"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sales.py").write_text(TOOLS)
    return tmp_path


def test_rest(folder):
    with serving(folder, "--tools", "sales.py") as server:
        client = server.client()
        session = f"/v1/sessions/{client.post('/v1/sessions', json={}).json()['id']}"

        def post(route, **body):
            return client.post(f"{session}/{route}", json=body).raise_for_status().json()

        assert post("call", name="load", arguments={})["value"] == ROWS
        [call] = post("run", code=SAVING)["pending"]
        assert call["arguments"] == {"table": ROWS}
        result = post("resume", approve=[call["id"]])
        assert (result["stdout"], result["value"]) == ("Int8 by k\n", ROWS)
        assert client.get(session).json()["result"] == result


def test_the_mcp_server(folder, monkeypatch):
    monkeypatch.setattr("tests.support.front_ends.server_flags", lambda _: ("--tools", "sales.py"))
    with mcp_client(folder) as call:
        told = call("run_python", code="print(save(load().assign(ok='yes')))\nload()")
        assert "Int8 by k" in told
        assert "<NA>" in told
        assert "-> pandas.DataFrame" in call("search_tools", query="load")


def test_the_gateway(folder):
    source = "import pandas\nt = pandas.DataFrame({'n': [1]}, index=['a']).rename_axis('k')\n"
    source += "await keep({'rows': t})\nfinal_answer(t)"
    tools, rows = [gateway.CODE, gateway.tool("keep", rows="array")], [{"k": "a", "n": 1}]
    with gateway.scripted_model() as model, gateway.gateway_to(model, folder) as client:
        model.says(gateway.python(source), "Done.")
        reply = client.create(tools=tools)
        [use] = gateway.uses(reply)
        assert use.input == {"rows": rows}
        sent = gateway.continued(gateway.ASK, reply, [gateway.result(use, "kept")])
        assert json.loads(client.create(tools=tools, **sent).content[0].content.stdout) == rows


def test_json_the_viewer_and_a_resume_in_a_new_process(folder):
    (folder / "action.py").write_text(SAVING)
    paused = enactor("exec", "action.py", "--tools", "sales.py")
    [call] = paused["pending"]
    assert call["arguments"] == {"table": ROWS}
    with viewing() as served:
        headers = {"authorization": f"Bearer {served.token}", "origin": served.origin}
        with httpx.Client(base_url=served.origin, headers=headers, trust_env=False) as client:
            state = client.get("/api/state", params={"run": paused["id"]}).json()
            [card] = state["approvals"]["groups"][0]["calls"]
            assert card["arguments"] == [["table", {"json": json.dumps(ROWS)}]]
            decision = {"run": paused["id"], "shown": state["approvals"]["shown"]}
            client.post(
                "/api/decision", json=decision | {"approve": [card["id"]]}
            ).raise_for_status()
            result = enactor("resume", paused["id"], "--tools", "sales.py")
            assert (result["stdout"], result["value"]) == ("Int8 by k\n", ROWS)
            [step] = client.get("/api/state", params={"run": paused["id"]}).json()["run"]["steps"]
            assert json.loads(step["actions"][0]["value"]["text"]) == ROWS


@pytest.mark.parametrize("framework", [PydanticAI, LangGraph, OpenAIAgents])
def test_a_frameworks_loop(framework):
    exec(TOOLS, made := {})
    app = framework([made["load"], made["save"]], preload=["pandas"])
    with contextlib.closing(app.tool):
        turn = app.say(SAVING)
        assert turn.asks == [("save", {"table": ROWS})]
        told = app.answer(turn, True).told
    assert "Int8 by k" in told
    assert "<NA>" in told
