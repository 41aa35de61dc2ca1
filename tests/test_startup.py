"""What a new process loads on its way to a first result, and what becomes of its collector."""

import gc
import os
import subprocess
import sys

import pytest

from enactor._loading import loading
from tests.support.providers import FakeProvider

TOOL = """
import sys, enactor
def add(a: int, b: int) -> int:
    return a + b
tools = [enactor.tool(add, effect="read")]
"""
OTHER_STACKS = {"anthropic", "google.genai", "mcp", "ray", "fastapi", "starlette", "uvicorn"}
OTHER_STACKS |= {"numpy", "pandas", "pyarrow", "pydantic_monty", "jsonschema"}


def printed(folder, script, *arguments, **variables):
    environment = os.environ | {"ENACTOR_JOURNAL": str(folder / "journal.db"), **variables}
    command = [sys.executable, "-c", script, *arguments]
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


def test_the_fork_server_starts_before_the_rest_is_imported(tmp_path):
    script = """
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print(*sys.modules))
enactor.Session(tools).close()
"""
    loaded = printed(tmp_path, TOOL + script)
    assert "enactor.tools._tool" in loaded
    later = {"enactor.gate", "enactor.journal", "enactor.sandbox._contract", "msgpack", "uuid"}
    assert not loaded & later


def test_a_first_result_loads_only_what_it_uses(tmp_path):
    script = """
with enactor.Session(tools) as session:
    assert session.run("1 + 1").value == 2
    print(*sys.modules)
"""
    loaded = printed(tmp_path, TOOL + script)
    assert "enactor.session._live" in loaded
    unused = {"pydantic", "pydantic_ai", "openai", "httpx2", "asyncio", "logging", "ssl", "rich"}
    unused |= {"enactor.models", "enactor.workspace._workspace", "enactor.guest.wire.protection"}
    assert not loaded & (unused | OTHER_STACKS)


def run_command(folder, *flags, last="None"):
    script = f"""
import atexit, gc, os, sys
output = open(os.dup(1), "w")  # the command keeps the standard one for its answer
atexit.register(lambda: print({last}, file=output, flush=True))
from enactor.cli._main import main
main()
"""
    with FakeProvider("openai-responses", ["Paris"]) as fake:
        command = ["run", "Where?", "--model", fake.model, "--base-url", fake.base_url, *flags]
        return printed(folder, script, *command, **fake.env)


def test_a_run_loads_only_its_own_provider(tmp_path):
    loaded = run_command(tmp_path, last="*sys.modules, f'collects={gc.isenabled()}'")
    assert {"Paris", "openai", "collects=True"} <= loaded
    assert not loaded & (OTHER_STACKS | {"enactor.evals", "prompt_toolkit"})


def test_a_tools_file_is_still_finalized_at_the_exit(tmp_path):
    source = """
from enactor import tool

log = open("log.txt", "w")
log.write("kept")

@tool
def note(text: str) -> None:
    log.write(text)
"""
    (tmp_path / "notes.py").write_text(source)
    assert "Paris" in run_command(tmp_path, "--tools", "notes.py")
    assert (tmp_path / "log.txt").read_text() == "kept"


def test_the_collector_goes_on_after_an_import_that_fails():
    with pytest.raises(ImportError), loading():
        raise ImportError
    assert gc.isenabled()


def test_an_applications_own_settings_of_the_collector_stay(tmp_path):
    script = """
import gc
gc.freeze()
enactor.Session(tools).close()
print(f"frozen={gc.get_freeze_count() > 1000}")
gc.disable()
enactor.Session(tools).close()
print(f"collects={gc.isenabled()}")
"""
    assert printed(tmp_path, TOOL + script) == {"frozen=True", "collects=False"}


def test_a_child_that_is_forked_meanwhile_collects(tmp_path):
    script = """
import gc, os
from enactor._loading import loading
with loading():
    if os.fork() == 0:
        print(gc.isenabled(), flush=True)
        os._exit(0)
    os.wait()
"""
    assert printed(tmp_path, script) == {"True"}
