"""The unruly server over streamable HTTP, on loopback, in this process."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.mcp_servers.unruly_server import Unruly


class UnrulyHttp(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.logic = Unruly(notify=lambda message: self.events.put(json.dumps(message)))
        self.session = "first"
        self.authorization = None  # the header that it demands
        self.next_call = None  # the status, type and body to answer the next call with
        self.events = queue.SimpleQueue()  # for the older transport's one stream; None ends it
        self.streams = None  # how the first streams of changes fail. None: it offers none.
        self.is_streaming = threading.Event()
        self.stopped = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.stopped.set()
        self.events.put(None)
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != server.authorization:
            return self._send(401)
        if self.headers["Mcp-Session-Id"] not in (None, server.session):
            return self._send(404)
        reply = server.logic.answer(message)
        if message["method"] == "tools/call" and (fault := server.next_call):
            server.next_call = None
            return self._send(*fault)
        if message.get("params", {}).get("name") == "hang":
            self._send(200, "text/event-stream")
            return server.stopped.wait()
        if reply and self.path == "/messages":
            server.events.put(json.dumps(reply))
            reply = None
        if reply is None:
            return self._send(202)
        return self._send(200, "text/event-stream", f"data: {json.dumps(reply)}\n\n")

    def do_GET(self):
        if self.command == "GET" and self.server.streams is not None:
            return self._stream_changes()
        if self.path != "/sse":
            return self._send(405)
        self._send(200, "text/event-stream", "event: endpoint\ndata: /messages\n\n")
        events = self.server.events = queue.SimpleQueue()
        for data in iter(events.get, None):
            self.wfile.write(f"data: {data}\n\n".encode())
        return None

    do_DELETE = do_GET

    def _stream_changes(self):
        fault = self.server.streams.pop(0) if self.server.streams else None
        if isinstance(fault, int):
            self._send(fault)
        elif fault == "breaks":
            head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: 99\r\n"
            self.wfile.write(f"{head}\r\nretry: 1\n\n".encode())
        elif fault is None:
            self._send(200, "text/event-stream")
            self.server.is_streaming.set()
            for data in iter(self.server.events.get, None):
                self.wfile.write(f"data: {data}\n\n".encode())

    def _send(self, status, kind="text/plain", body=""):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Mcp-Session-Id", self.server.session)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass
