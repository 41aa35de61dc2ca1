"""`enactor serve` in a process of its own."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path

import httpx

KEY, OTHER_KEY = "first-key", "second-key"


@dataclass
class Server:
    process: subprocess.Popen
    url: str = ""
    log: list[str] = field(default_factory=list)  # the lines of its stderr
    clients: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def client(self, key=KEY):
        headers = {"x-api-key": key} if key else {}
        options = {"timeout": 60, "trust_env": False, "verify": False}  # loading roots is slow
        return self.clients.enter_context(
            httpx.Client(base_url=self.url, headers=headers, **options)
        )

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)


@contextlib.contextmanager
def serving(folder, *flags, keys=(KEY, OTHER_KEY), env=None, open_files=None, **limits):
    """Works in `folder`, with its journal there: serve the same folder again for a restart.

    `limits` become the [serve] table. A traceback in the server's log fails the test.
    """
    if limits:
        table = "".join(f"{name} = {value}\n" for name, value in limits.items())
        Path(folder, "enactor.toml").write_text(f"[serve]\n{table}")
    variables = {"ENACTOR_API_KEY": ",".join(keys), "ENACTOR_JOURNAL": f"{folder}/journal.db"}
    limited = ["sh", "-c", f'ulimit -n {open_files} && exec "$@"', "sh"] if open_files else []
    with subprocess.Popen(
        [*limited, sys.executable, "-m", "enactor", "serve", "--port", "0", *map(str, flags)],
        cwd=folder,
        env=os.environ | variables | (env or {}),
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        server = Server(process)
        reader = threading.Thread(target=server.log.extend, args=[process.stderr])
        try:
            for line in process.stderr:
                server.log.append(line)
                if line.startswith("Serving on "):
                    server.url = line.split()[2]
                    break
            reader.start()
            assert server.url, "".join(server.log)
            with server.clients:
                yield server
        finally:
            try:
                server.stop()
            finally:
                process.kill()
            reader.join()
    assert "Traceback" not in "".join(server.log), "".join(server.log)
