"""How many of the host's source files each walk-through of docs/architecture.md runs code in.

The model's turns are scripted. Each path is taken twice, so that imports do not count.
"""

import contextlib
import sys
import tempfile
import threading
from pathlib import Path

import enactor
from enactor import Agent, Session, tool
from enactor.models import Reply, ScriptedModel, ToolCall

SOURCE = str(Path(enactor.__file__).parent)
files = set()


def note(frame, event, _):
    if event == "call" and frame.f_code.co_filename.startswith(SOURCE):
        files.add(frame.f_code.co_filename)


@contextlib.contextmanager
def counted(counts, name):
    files.clear()
    yield
    counts[name] = len(files)


@tool(effect="read")
def stock(item: str) -> int:
    return 12


@tool(effect="write")
def order(item: str) -> str:
    return "ordered"


def agent(journal, *turns):
    return Agent(ScriptedModel(turns), [stock, order], journal=journal)


def python(code):
    return Reply(calls=[ToolCall.of("run_python", code=code)])


def measure(journal):
    counts = {}
    with Session([stock], journal=journal) as session:
        session.run("stock('nut')")
        with counted(counts, "An action with one call"):
            session.run("stock('bolt')")
    with agent(journal, python("stock('bolt')"), "12") as one, counted(counts, "An agent's run"):
        one.run("Count the bolts.")
    with agent(journal, python("n = stock('bolt')"), python("order('bolt')")) as first:
        run = first.run("Order bolts.")
    with agent(journal, "Ordered.") as second, counted(counts, "A resume elsewhere"):
        assert second.resume(run, approve=run.pending).status == "done"
    return counts


if __name__ == "__main__":
    threading.setprofile(note)
    sys.setprofile(note)
    with tempfile.TemporaryDirectory() as folder:
        measure(f"{folder}/journal.db")
        for name, count in measure(f"{folder}/journal.db").items():
            print(f"{name}: {count} files")
