"""What Enactor does to the process that hosts it."""

import os
import subprocess
import sys


def host(script, folder):
    environment = {"HOME": str(folder), "PATH": os.environ["PATH"]}
    command = [sys.executable, "-B", "-c", script]
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_importing_has_no_side_effect(tmp_path):
    script = """
import os, sys, threading
descriptors = os.listdir("/dev/fd")
import enactor
heavy = {"pydantic", "pydantic_ai", "openai", "anthropic", "mcp", "httpx2", "starlette", "asyncio"}
print(threading.active_count(), os.listdir("/dev/fd") == descriptors, heavy & set(sys.modules))
try:
    os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    print("no child")
"""
    assert host(script, tmp_path) == "1 True set()\nno child\n"
    assert list(tmp_path.iterdir()) == []


def test_the_host_exits_past_a_stuck_tool_and_an_open_session(tmp_path):
    script = """
import asyncio, contextlib, threading
from enactor import Session, tool
def stuck():
    threading.Event().wait()
async def stuck_in_thread():
    await asyncio.to_thread(stuck)
async def deaf():
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
async def blocking():
    stuck()
tools = [stuck, stuck_in_thread, deaf, blocking]
session = Session([tool(each, timeout=0.05) for each in tools])
print({session.run(f"{each.__name__}()").calls[0].status for each in tools}, session.run("1").value)
"""
    assert host(script, tmp_path) == "{'unknown'} 1\n"
