"""A real FastAPI app, called from a real sandbox."""

import asyncio
import json
import subprocess
import sys
from typing import Annotated

import pytest
from fastapi import Cookie, Depends, FastAPI, Form, Header, HTTPException, Query
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from enactor import Policy, Session, openapi_tools
from tests.support.openapi import serving

TOKEN = "correct-horse-battery"
HEADERS = {"Authorization": f"Bearer {TOKEN}"}


class Part(BaseModel):
    name: str
    price: float | None = None
    parts: list["Part"] = []


@pytest.fixture
def shop():
    def signed_in(given: Annotated[object, Depends(HTTPBearer())]):
        if given.credentials != TOKEN:
            raise HTTPException(401, f"{given.credentials} is wrong")

    app, parts = FastAPI(title="Shop", dependencies=[Depends(signed_in)]), {}

    @app.get("/parts/{key}", operation_id="get_part")
    def get_part(key: str) -> Part:
        """One part, with what it is made of."""
        if key not in parts:
            raise HTTPException(404, f"no part {key}")
        return parts[key]

    @app.put("/parts/{key}", operation_id="put_part", status_code=201)
    def put_part(key: str, part: Part) -> Part:
        parts[key] = part
        return part

    @app.get("/parts/{key}/cost", operation_id="get_cost")
    def get_cost(key: str) -> int:
        return 7

    @app.get("/parts/{key}/files/{path:path}", operation_id="get_file")
    def get_file(key: str, path: str) -> str:
        return f"{path} of {key}"

    @app.get("/echo", operation_id="echo")
    def echo(
        tags: Annotated[list[str], Query()],
        authorization: Annotated[str, Header()],
        x_trace: Annotated[str | None, Header()] = None,
        theme: Annotated[str | None, Cookie()] = None,
        exact: bool = False,
    ):
        return [tags, x_trace, theme, exact, authorization]

    @app.post("/notes", operation_id="note")
    def note(text: Annotated[str, Form()]) -> str:
        return text

    with serving(app) as url:
        yield f"{url}/openapi.json", parts


def test_code_reads_and_writes(shop, journal_path):
    tools = openapi_tools(shop[0], headers=HEADERS)
    with Session([tools], policy=Policy(allow=["*"])) as session:
        code = """
put_part('a?b#c%2e é', {'name': 'bike', 'parts': [{'name': 'wheel', 'price': 9.5}]})
[get_part('a?b#c%2e é')['parts'][0]['price'], note({'text': 'a&b=c+d'}),
 echo(['a&exact=0', 'b,c'], x_trace='t 1', theme='dark', exact=True)]"""
        echoed = [["a&exact=0", "b,c"], "t 1", "dark", True, "Bearer ***"]
        assert session.run(code).value == [9.5, "a&b=c+d", echoed]
        assert list(shop[1]) == ["a?b#c%2e é"]
        missing = session.run("get_part('x')").calls[0]
        assert missing.status == "error"
        assert 'HTTP 404 Not Found: {"detail": "no part x"}' in missing.error
        assert "another operation" in session.run("get_part('x/cost')").calls[0].error
        assert "price" in session.run("put_part('x', {'name': 'x', 'price': 'y'})").calls[0].error
        stub = session.run("search_tools('get_part')[0]['stub']").value
        assert "def get_part(key: str) -> Part" in stub
    assert not any(
        TOKEN.encode() in file.read_bytes() for file in journal_path.parent.glob("*.db*")
    )


def test_a_slash_does_not_get_round_a_denial(shop):
    tools = openapi_tools(shop[0], headers=HEADERS)
    with Session([tools]) as session:
        assert session.call("get_file", {"key": "x", "path": "a/cost"}).value == "a/cost of x"
    with Session([tools], policy=Policy(deny=["get_file"])) as session:
        result = session.call("get_part", {"key": "x/files/a/b"})
    assert (result.value, result.calls[0].status) == (None, "error")
    assert "Nothing was sent" in result.calls[0].error


def test_one_source_serves_sessions_on_several_loops(shop):
    tools = openapi_tools(shop[0], headers=HEADERS)

    async def cost(session):
        return (await session.arun("get_cost('a')")).value

    for _ in range(2):
        with Session([tools]) as session:
            costs = [asyncio.run(cost(session)), asyncio.run(cost(session))]
            assert [*costs, session.run("get_cost('a')").value] == [7, 7, 7]


def test_a_refused_credential_is_not_quoted(shop):
    tools = openapi_tools(shop[0], headers={"Authorization": "Bearer stale"})
    with Session([tools]) as session:
        assert '{"detail": "*** is wrong"}' in session.run("get_cost('a')").calls[0].error


def test_a_write_from_a_tools_file_asks_and_is_resumed(shop, tmp_path):
    def enactor(*words, cwd=tmp_path):
        command = [sys.executable, "-m", "enactor", *words, "--json"]
        return subprocess.run(command, cwd=cwd, capture_output=True, text=True)

    import httpx2

    (tmp_path / "api.json").write_text(httpx2.get(shop[0]).text)
    (tmp_path / "shop.py").write_text(
        "from enactor import openapi_tools\n"
        f"TOOLS = openapi_tools('api.json', base_url={shop[0].rpartition('/')[0]!r}, "
        f"headers={HEADERS!r})\n"
    )
    (tmp_path / "enactor.toml").write_text('[tools."put_*"]\nsensitive = ["name"]\n')
    (tmp_path / "code.py").write_text("print(put_part('a', {'name': 'bell'})['name'])")
    paused = enactor("exec", "code.py", "--tools", "shop.py")
    assert (paused.returncode, shop[1]) == (3, {}), paused.stderr
    [run] = json.loads(enactor("runs").stdout)["runs"]
    (elsewhere := tmp_path / "elsewhere").mkdir()
    done = enactor("resume", run["id"], "--approve", "all", cwd=elsewhere)
    assert (done.returncode, list(shop[1])) == (0, ["a"]), done.stderr
    assert "<private:" in done.stdout
