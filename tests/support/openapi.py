"""Services for the tests of `openapi_tools`, on loopback."""

import contextlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def spec_of(paths, version="3.0.3", **more):
    return {"openapi": version, "info": {"title": "Shop"}, "paths": paths, **more}


def parameter(name, place, schema=None, **more):
    return {"name": name, "in": place, "schema": schema or {}, **more}


def content(schema, kind="application/json"):
    return {"content": {kind: {"schema": schema}}}


def ref(name, kind="schemas"):
    return {"$ref": f"#/components/{kind}/{name}"}


@contextlib.contextmanager
def recording():
    """Keeps each request as it came. `replies` has a status, headers and a body by path."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            seen = {"method": self.command, "path": self.path, "headers": self.headers}
            service.seen.append(SimpleNamespace(**seen, body=body))
            reply = service.replies.get(self.path.partition("?")[0], (200, {}, {}))
            if (reply := reply(self) if callable(reply) else reply) is None:
                return
            status, headers, data = reply
            data = data if isinstance(data, bytes) else json.dumps(data).encode()
            self.send_response(status)
            usual = {"content-type": "application/json", "content-length": len(data)}
            for name, value in (usual | headers).items():
                self.send_header(name, value)
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(data * (self.command != "HEAD"))

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        service = SimpleNamespace(seen=[], replies={}, url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield service
        finally:
            server.shutdown()


@contextlib.contextmanager
def serving(app):
    import uvicorn

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
