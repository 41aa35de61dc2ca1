"""Runs `enactor` commands, each in a new process, forked from one that has done the imports."""

import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Launcher:
    def __init__(self):
        self._parent = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._outputs = {}

    def start(self, *arguments, **variables):
        folder = self._outputs_folder()
        order = {"arguments": arguments, "folder": os.getcwd(), "outputs": folder}
        pid = self._ask(order | {"variables": os.environ | variables})
        self._outputs[pid] = Path(folder)
        return pid

    def wait(self, pid):
        status, folder = self._ask({"wait": pid}), self._outputs.pop(pid)
        return Outcome(status, *((folder / name).read_text() for name in ("out", "err")))

    def __call__(self, *arguments, **variables):
        return self.wait(self.start(*arguments, **variables))

    def close(self):
        for pid in self._outputs:
            os.kill(pid, signal.SIGKILL)
        self._parent.communicate()

    def _outputs_folder(self):
        return tempfile.mkdtemp(dir=os.getcwd())

    def _ask(self, order):
        print(json.dumps(order), file=self._parent.stdin, flush=True)
        return int(self._parent.stdout.readline())


def _become(arguments, folder, outputs, variables):
    from enactor.cli._main import dispatch

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, name in enumerate(("out", "err"), 1):
        os.dup2(os.open(Path(outputs, name), os.O_WRONLY | os.O_CREAT), descriptor)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        if prelude := os.environ.get("PRELUDE"):  # for a command that loads no tools
            runpy.run_path(f"{prelude}.py")
        status = dispatch(arguments)
    except BaseException:
        traceback.print_exc()
        status = 99
    sys.stderr.flush()
    os._exit(status)


def _serve():
    import genai_prices.data  # noqa: F401
    import openai.lib.streaming.chat
    import openai.resources.chat.completions  # noqa: F401
    import pydantic_ai.models.openai  # noqa: F401

    import enactor.agent._agent
    import enactor.cli._commands.resume
    import enactor.cli._main
    import enactor.models._adapter.client  # noqa: F401

    gc.freeze()
    for order in map(json.loads, sys.stdin):
        if "wait" in order:
            print(os.waitstatus_to_exitcode(os.waitpid(order["wait"], 0)[1]), flush=True)
        elif pid := os.fork():
            print(pid, flush=True)
        else:
            _become(**order)


if __name__ == "__main__":
    _serve()
