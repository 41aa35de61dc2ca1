"""A proxy that stores each request with its reply, and asks the model for none twice.

At temperature 0 a request has one reply. So an interrupted trial goes on where it was, and two
contenders differ only where their requests do, not by the noise of the server's batching.
"""

import hashlib
import json
import threading
import urllib.error
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@contextmanager
def remembering(url: str, folder: Path) -> Iterator[str]:
    """Yields the base URL to use in place of `url`."""
    folder.mkdir(parents=True, exist_ok=True)
    locks: dict[Path, threading.Lock] = defaultdict(threading.Lock)

    def reply_to(path: str, body: bytes) -> tuple[int, str, str]:
        file = folder / f"{hashlib.sha256(body).hexdigest()}.json"
        with locks[file]:
            if not file.exists():
                asked = urllib.request.Request(
                    url + path, body, {"Content-Type": "application/json"}
                )
                try:
                    with urllib.request.urlopen(asked) as got:
                        kept = {"type": got.headers["Content-Type"], "reply": got.read().decode()}
                except urllib.error.HTTPError as error:
                    return error.code, "application/json", error.read().decode()
                (draft := file.with_suffix(".part")).write_text(
                    json.dumps({"request": json.loads(body), **kept})
                )
                draft.rename(file)
            kept = json.loads(file.read_text())
        return 200, kept["type"], kept["reply"]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            status, kind, reply = reply_to(self.path, body)
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(reply.encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()
