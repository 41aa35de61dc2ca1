"""The official client drives a real `enactor mcp` process, on both transports and in both eras."""

import asyncio
import contextlib
import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys

import httpx2
import psutil
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from enactor.gate import Call
from enactor.journal import CallRecord, open_journal
from enactor.serve._mcp.elicitation import Round
from enactor.session import Result
from tests.support import mail
from tests.support.command_line import dispatch
from tests.support.processes import eventually, is_gone

pytestmark = pytest.mark.anyio

KEY = "a-key-for-tests"
TOOLS = '''
import os, sys
from pathlib import Path
from enactor import tool

print("noise on import")

@tool(effect="read")
def noisy() -> str:
    """Make a racket."""
    print("noise from print")
    os.system("echo noise from a child")
    return "quiet" + sys.stdin.read()

@tool(effect="read", sensitive=["email"])
def customer() -> dict:
    """Look up the customer."""
    return {"email": "ann@example.com"}

@tool(effect="read")
def touch(path: str) -> None:
    """Leave a mark."""
    Path(path).touch()

@tool(effect="write", reveals=["to"])
def send(box: str, to: str) -> int:
    """Deliver a letter to an address."""
    with open(box, "a") as letters:
        print(to, file=letters)
    return os.getpid()
'''
STDIO = [pytest.param(f"stdio-{mode}", marks=pytest.mark.slow) for mode in ("auto", "legacy")]
SHORT_WAIT = {"request.WAIT_SECONDS": 0.05}


def command(constants=SHORT_WAIT):
    """`enactor mcp`, with some of its waits and caps made small."""
    settings = "; ".join(f"{name} = {value}" for name, value in constants.items())
    imports = "from enactor.serve._mcp import clients, request; from enactor.cli._main import main"
    return [sys.executable, "-c", f"{imports}; {settings}; main()", "mcp", "--tools", "mine.py"]


def environment(folder):
    return os.environ | {"ENACTOR_JOURNAL": str(folder / "j.db"), "ENACTOR_API_KEY": KEY}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mcp")
    (folder / "mine.py").write_text(TOOLS)
    time = {"command": sys.executable, "args": ["-m", "mcp_server_time"]}
    (folder / "servers.json").write_text(json.dumps({"mcpServers": {"time": time}}))
    return folder


@contextlib.contextmanager
def started(folder, *flags, constants=SHORT_WAIT):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    if "--port" in flags:
        pipes["stdin"] = subprocess.DEVNULL
    arguments = [*command(constants), *flags]
    with subprocess.Popen(arguments, cwd=folder, env=environment(folder), **pipes) as process:
        try:
            ready = next(line for line in process.stderr if line.startswith(b"Serving"))
            process.url = ready.split()[-1].decode()
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def url(folder):
    with started(folder, "--port", "0") as process:
        yield process.url


class Model:
    """What a model does with a client: it passes back the session that it was told."""

    def __init__(self, client):
        self.client, self.session = client, {}

    async def run(self, code=None, **options):
        arguments = self.session | ({} if code is None else {"code": code})
        result = await self.client.call_tool("run_python", arguments, **options)
        texts = [block.text for block in result.content]
        if told := re.match(r'Pass session="(.+)" to', texts[-1]):
            self.session = {"session": told[1]}
            texts.pop()
        self.failed = result.is_error
        return "\n".join(texts)

    async def wait(self):
        while "is waiting for a person" in (text := await self.run()):
            pass
        return text


@contextlib.asynccontextmanager
async def over_http(url, mode="auto", **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {KEY}"}, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode, **options) as client,
    ):
        yield Model(client)


@contextlib.asynccontextmanager
async def over_stdio(folder, mode="auto", flags=(), **options):
    program, *arguments = [*command(), *flags]
    server = StdioServerParameters(
        command=program, args=arguments, cwd=folder, env=environment(folder)
    )
    with open(folder / "stderr", "w") as log:
        async with Client(stdio_client(server, log), mode=mode, **options) as client:
            yield Model(client)


@pytest.fixture(params=[*STDIO, "http-auto", "http-legacy"])
def connect(request, folder):
    transport, mode = request.param.split("-")
    if transport == "stdio":
        return lambda **options: over_stdio(folder, mode, **options)
    url = request.getfixturevalue("url")
    return lambda **options: over_http(url, mode, **options)


@pytest.fixture
def box(tmp_path):
    (path := tmp_path / "box").touch()
    return path


@pytest.fixture
def resume(folder, capsys):
    def resume(told, *flags):
        run_id = re.search(r"run_[0-9a-f]{12}", told)[0]
        return dispatch(["resume", run_id, "--journal", str(folder / "j.db"), *flags])

    return resume


def person(*actions):
    """Answers each question with the next action, and then always with the last."""

    async def answer(_, question):
        answer.asked.append(question.message)
        action = actions[min(len(answer.asked), len(actions)) - 1]
        return types.ElicitResult(action=action, content={} if action == "accept" else None)

    answer.asked = []
    return answer


@pytest.mark.slow
@pytest.mark.parametrize("can_ask", [True, False])
async def test_only_the_person_sees_what_a_child_would_send(tmp_path, can_ask):
    folder, user, progress = tmp_path, person("accept"), []

    async def note(*said):
        progress.append(said)

    shutil.copy(mail.TOOLS[1], folder / "mine.py")
    with mail.helper() as fake:
        flags = ["--helper-model", fake.model, "--base-url", fake.base_url]
        options = {"elicitation_callback": user} if can_ask else {}
        async with over_stdio(folder, flags=flags, **options) as model:
            told = await model.run(
                f"{mail.DELEGATING}\nfinal_answer(inbox())", progress_callback=note
            )
            if can_ask:
                [question] = user.asked
                assert mail.WHY in question
                assert mail.SENDER in question
            else:
                assert "is waiting for a person" in told
                run, journal = re.search(r"run_[0-9a-f]{12}", told)[0], str(folder / "j.db")
                assert dispatch(["resume", run, "--journal", journal, "--approve", "all"]) == 0
                told += await model.wait()
    assert "<sealed:" in told
    assert not re.search(f"{mail.SENDER}|{mail.BODY}", f"{told} {progress}")
    assert mail.sent(folder) == [mail.SENDER]


def calls_to(folder, box):
    journal = open_journal(folder / "j.db")
    try:
        return [call for call in journal.find(CallRecord) if str(box).encode() in call.request]
    finally:
        journal.release()


async def until(condition):
    assert await asyncio.to_thread(eventually, condition)


async def runs_code(model):
    search, run = (await model.client.list_tools()).tools
    assert (search.name, run.name) == ("search_tools", "run_python")
    assert "def send(" in run.description
    found = await model.client.call_tool("search_tools", {"query": "deliver a letter"})
    assert not found.is_error
    assert "def send(" in found.content[0].text
    assert await model.run("x = 20\nprint(noisy())\nx + 1") == "quiet\n21"
    assert not model.failed
    assert "ZeroDivisionError" in await model.run("x / 0")
    assert model.failed


async def refuses_bad_arguments(model):
    for name, arguments in [
        ("run_python", {"code": 1}),
        ("run_python", {"code": "1", "approve": "all"}),
        ("search_tools", {}),
    ]:
        refused = await model.client.call_tool(name, arguments)
        assert refused.is_error
        assert refused.content[0].text.startswith("Invalid arguments")
    assert "nothing to wait for" in await model.run()
    with pytest.raises(MCPError, match="There is no tool 'send'"):
        await model.client.call_tool("send", {})


async def cancels(model, mark):
    endless = f"x = 0\ntouch({str(mark)!r})\nwhile True: pass"
    running = asyncio.create_task(model.run(endless))
    await until(mark.exists)
    running.cancel()
    assert await model.run("x") == "20"


async def waits_for_resume(model, box, resume):
    progress = []

    async def note(_, __, message):
        progress.append(message)

    code = f"pid = send({str(box)!r}, customer()['email'])\nx + 2"
    told = await model.run(code, progress_callback=note)
    assert "is waiting for a person" in told
    assert "ann@" not in told
    assert "Waiting for a person's approval" in progress
    assert "This code was not run" in await model.run(code)
    assert not (await model.client.call_tool("search_tools", {"query": "letter"})).is_error
    assert resume(told) == 3
    assert box.read_text() == ""

    assert resume(told, "--approve", "all") == 0
    assert await model.wait() == "22"
    assert await model.run("pid") != str(os.getpid())  # the server made the call, not `resume`
    assert resume(told, "--approve", "all") == 2

    await model.run(code)
    assert resume(told, "--deny", "all", "--reason", "not again") == 0
    assert "denied by the user: not again" in await model.wait()
    assert box.read_text() == "ann@example.com\n"


async def test_a_client_without_elicitation(connect, box, resume):
    async with connect() as model:  # one process for all, since it is slow to start
        await runs_code(model)
        await refuses_bad_arguments(model)
        await cancels(model, box.with_name("mark"))
        await waits_for_resume(model, box, resume)


async def test_a_client_with_elicitation(connect, box):
    user = person("accept", "decline", "cancel", "accept")
    async with connect(elicitation_callback=user) as model:
        assert await model.run(f"box = {str(box)!r}\nsend(box, customer()['email'])\n1") == "1"
        assert user.asked == [f'Allow this call of send?\n"box":"{box}"\n"to":"ann@example.com"']
        for _ in ("decline", "cancel"):
            assert "denied by the user" in await model.run("send(box, 'a\\nb\\u202e' * 999)")
            assert model.failed
        assert user.asked[1].endswith('"to":"' + "a\\nb\\u202e" * 999 + '"')

        text = await model.run(  # the clock keeps them from being one plan
            "import time\nfor n in range(11): send(box, f'{n} {time.time()}')\nn"
        )
        if "more calls to put to the user" in text:  # than a stateless request has rounds
            text = await model.run()
        assert text == "10"
    sent = [line.split()[0] for line in box.read_text().splitlines()]
    assert sent == ["ann@example.com", *map(str, range(11))]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_concurrent_calls_are_decided_one_by_one(url, mode, box):
    async def user(_, question):
        return types.ElicitResult(action="accept" if '"yes"' in question.message else "decline")

    calls = f"*[send({str(box)!r}, to) for to in ('no', 'yes')], return_exceptions=True"
    async with over_http(url, mode, elicitation_callback=user) as model:
        await model.run(f"import asyncio\nawait asyncio.gather({calls})")
    assert box.read_text() == "yes\n"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_plan_is_one_question(url, mode, box):
    asked = []

    async def user(_, question):
        asked.append(question.message)
        return types.ElicitResult(action="accept", content={"except": "2, 4-5"})

    code = f"for to in 'abcdef':\n  try: send({str(box)!r}, to)\n  except ToolError: pass"
    async with over_http(url, mode, elicitation_callback=user) as model:
        await model.run(code)
    assert box.read_text().split() == ["a", "c", "f"]
    [question] = asked
    assert question.startswith("Allow these 6 calls?\nsend x 6\n  1. {")


async def test_request_state_cannot_be_forged_moved_or_replayed(url, box):
    async with over_http(url, elicitation_callback=person("decline")) as model:

        async def call(arguments, asked=None, state=None):
            yes = types.ElicitResult(action="accept")
            return await model.client.session.call_tool(
                "run_python",
                arguments,
                input_responses=asked and dict.fromkeys(asked.input_requests, yes),
                request_state=state,
                allow_input_required=True,
            )

        arguments = {
            "code": f"import time\nfor to in 'ab': send({str(box)!r}, f'{{to}} {{time.time()}}')"
        }
        first = await call(arguments)
        other = {"code": f"send({str(box)!r}, 'c')"}
        for attempt in [(arguments, None), (arguments, "forgé"), (other, first.request_state)]:
            refused = await call(attempt[0], first, attempt[1])
            assert "nothing was approved" in refused.content[0].text
        assert box.read_text() == ""

        second = await call(arguments, first, first.request_state)
        for asked in (first, second):
            assert (await call(arguments, asked, first.request_state)).is_error
        asked_again = await call(arguments, first, second.request_state)
        assert asked_again.input_requests == second.input_requests
    assert [line[0] for line in box.read_text().splitlines()] == ["a"]


async def test_a_cancelled_request_leaves_nothing_to_approve(url, folder, box):
    asked = asyncio.Event()

    async def away(*_):
        asked.set()
        await asyncio.Future()

    async with over_http(url, "legacy", elicitation_callback=away) as model:
        waiting = asyncio.create_task(model.run(f"send({str(box)!r}, 'a')"))
        await asked.wait()
        waiting.cancel()
        assert await model.run("1") == "1"
    assert [call.status for call in calls_to(folder, box)] == ["cancelled"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_retry_after_a_cancellation_does_not_repeat_a_write(url, mode, box, folder):
    code = f"send({str(box)!r}, 'a')\nwhile True: pass"
    async with over_http(url, mode, elicitation_callback=person("accept")) as model:
        await model.run("1")
        running = asyncio.create_task(model.run(code))
        await until(lambda: [call.status for call in calls_to(folder, box)] == ["ok"])
        running.cancel()
        told = await model.run(code)
    assert told.startswith("This code was not run")
    assert "had already run and are not undone: send(" in told
    assert box.read_text() == "a\n"


async def test_the_server_goes_on_unasked_and_keeps_the_result(url, folder, box, resume):
    async with over_http(url) as model:
        code = f"send({str(box)!r}, 'a')\n'sent'"
        assert resume(await model.run(code), "--approve", "all") == 0
        await until(box.read_text)
        while "has not ended" in (text := await model.run(code)):
            pass
        assert text.startswith("This code was not run")
        assert text.endswith("'sent'")
    assert len(calls_to(folder, box)) == 1


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_clients_do_not_share_variables(url, mode):
    async with over_http(url, mode) as one, over_http(url, mode) as other:
        await one.run("mine = 1")
        assert "NameError" in await other.run("mine")
        other.session = {"session": "guessed"}
        assert re.search("unknown or has expired|Invalid arguments", await other.run("mine"))
        assert await one.run("mine") == "1"


async def test_http_wants_the_key_its_own_names_and_a_bounded_body(url):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    plain = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    async with httpx2.AsyncClient(headers=plain) as http:

        async def status(content=body, **headers):
            return (await http.post(url, content=content, headers=headers)).status_code

        assert await status() == await status(Authorization=f"Bearer {KEY}x") == 401
        http.headers["Authorization"] = f"Bearer {KEY}"
        assert await status() == 200
        for era in ("2025-11-25", "2026-07-28"):
            http.headers["MCP-Protocol-Version"] = era
            assert await status(Host="example.com") == 421
            assert await status(Origin="http://example.com") == 403
            assert await status(" " * (4 * 2**20 + 1)) == 413


@pytest.mark.slow
def test_http_bounds_all_its_uploads_together(folder):
    head = f"POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {KEY}\r\n"
    beginning = f"{head}content-length: {4 * 2**20}\r\n\r\n".encode() + b" " * 2**17
    with started(folder, "--port", "0") as process, contextlib.ExitStack() as uploads:
        address, answers = ("127.0.0.1", httpx2.URL(process.url).port), select.poll()
        by_descriptor = {}
        for _ in range(70):
            upload = uploads.enter_context(socket.create_connection(address))
            upload.sendall(beginning)
            answers.register(upload, select.POLLIN)
            by_descriptor[upload.fileno()] = upload
        (first, _), *_ = answers.poll(60_000)
        assert by_descriptor[first].recv(100).startswith(b"HTTP/1.1 429")


def test_http_does_not_start_without_a_key_or_a_free_port(url, monkeypatch, capsys):
    port = str(httpx2.URL(url).port)
    for key, remedy in [("", "Set ENACTOR_API_KEY"), (KEY, "Choose another --port")]:
        monkeypatch.setenv("ENACTOR_API_KEY", key)
        assert dispatch(["mcp", "--port", port]) == 2
        assert remedy in capsys.readouterr().err


@pytest.mark.slow
async def test_sessions_are_capped_and_end_with_their_client(folder):
    with started(folder, "--port", "0", constants={"clients.MAX_CLIENTS": 1}) as server:
        async with over_http(server.url) as late:
            async with over_http(server.url, "legacy") as early:
                await early.run("1")
                assert "limit of 1 sessions" in await late.run("2")
            assert await late.run("2") == "2"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_idle_sessions_expire(folder, mode):
    with started(folder, "--port", "0", constants={"clients.IDLE_SECONDS": 0.3}) as server:
        async with over_http(server.url, mode) as model:
            await model.run("x = 1")
            busy = psutil.Process(server.pid).children(recursive=True)
            await until(lambda: any(map(is_gone, busy)))
            assert "has expired" in await model.run("x")
            model.session = {}
            assert "NameError" in await model.run("x")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["EOF", "SIGTERM"])
def test_stdout_is_only_protocol_and_the_end_leaves_no_process(folder, ending, tmp_path):
    mark = tmp_path / "mark"
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    with started(folder, "--mcp", "servers.json") as server:
        for number, code in enumerate(["noisy()", f"touch({str(mark)!r})\nwhile True: pass"]):
            call = {"name": "run_python", "arguments": {"code": code}, "_meta": meta}
            message = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": call}
            server.stdin.write(f"{json.dumps(message)}\n".encode())
            server.stdin.flush()
        assert eventually(mark.exists)
        family = psutil.Process(server.pid).children(recursive=True)
        server.stdin.close() if ending == "EOF" else server.send_signal(signal.SIGTERM)
        assert server.wait() == 0
        assert eventually(lambda: all(map(is_gone, family)))
        replies = [json.loads(line) for line in server.stdout]
        assert replies[0]["result"]["content"][0]["text"] == "'quiet'"
        log = server.stderr.read()
    assert b"noise from a child" in log
    assert b"Traceback" not in log


@pytest.mark.slow
async def test_upstream_is_shared_and_a_pause_outlives_the_server(folder, box, resume, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    now = "get_current_time('UTC')['timezone']"
    with started(folder, "--port", "0", "--mcp", "servers.json") as server:

        def upstream():
            children = psutil.Process(server.pid).children(recursive=True)
            return [c for c in children if not is_gone(c) and "mcp_server_time" in c.cmdline()]

        before = upstream()
        async with over_http(server.url, "legacy") as gone:
            assert await gone.run(now) == "'UTC'"
        async with over_http(server.url) as model:
            told = await model.run(f"send({str(box)!r}, {now})")
        assert upstream() == before != []
        family = psutil.Process(server.pid).children(recursive=True)
        server.terminate()
        assert server.wait() == 0
        assert b"Traceback" not in server.stderr.read()
    assert eventually(lambda: all(map(is_gone, family)))
    assert resume(told, "--approve", "all") == 0
    assert box.read_text() == "UTC\n"


@pytest.mark.slow
async def test_in_front_of_the_real_time_server(folder, box):
    flags = ("--mcp", "servers.json", "--skills", "skills")
    async with over_stdio(folder, flags=flags, elicitation_callback=person("accept")) as model:
        found = await model.client.call_tool("search_tools", {"query": "convert between timezones"})
        assert "def convert_time(" in found.content[0].text
        await model.run("there = convert_time('UTC', '12:00', 'Asia/Tokyo')")
        await model.run(f"send({str(box)!r}, there['target']['datetime'])")
        await model.run("def greet():\n    'Say hello.'\n    return 'hi'\nsave_skill(greet)")
        found = await model.client.call_tool("search_tools", {"query": "say hello"})
        assert "def greet(" in found.content[0].text
    assert box.read_text().endswith("T21:00:00+09:00\n")


async def test_agent_skills_are_offered(folder, tmp_path):
    (skill := tmp_path / "greet").mkdir()
    (skill / "SKILL.md").write_text("---\nname: greet\ndescription: Say hello.\n---\nBe warm.")
    async with over_stdio(folder, flags=("--skills", str(tmp_path))) as model:
        _, run_python, read_skill = (await model.client.list_tools()).tools
        read = await model.client.call_tool(read_skill.name, {"name": "greet"})
        outside = await model.client.call_tool(read_skill.name, {"name": "greet", "path": "../x"})
        found = await model.client.call_tool("search_tools", {"query": "say hello"})
    assert "- greet: Say hello." in run_python.description
    assert (read.content[0].text, outside.is_error) == ("Be warm.", True)
    assert found.content[0].text.startswith('read_skill("greet")')


async def test_a_shown_image_is_a_part_of_the_result(url):
    async with over_http(url) as model:
        code = "from PIL import Image\nshow(Image.new('RGB', (3, 2)))"
        note, image, *_ = (await model.client.call_tool("run_python", {"code": code})).content
    assert (note.text, image.mime_type) == ("[Image 1: 3x2]", "image/png")


@pytest.mark.parametrize("status", ["pending", "unknown"])
def test_a_question_says_if_its_call_may_have_run(status):
    pause = Result("paused", pending=[Call("call_1", "pay", {}, "code", status)])
    [question] = Round(pause, {}, 1).as_result().input_requests.values()
    assert ("may or may not have taken effect" in question.params.message) == (status == "unknown")
