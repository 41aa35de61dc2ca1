"""The cap on an HTTP response counts what it unpacks to."""

import asyncio
import gzip
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest

from enactor._bounded_body import BodyTooLong, bound


class Zeros(BaseHTTPRequestHandler):
    def do_GET(self):
        body = gzip.compress(bytes(int(self.path[1:])))
        self.send_response(200)
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_a_compressed_body_is_capped_by_its_real_size():
    async def cap(response):
        bound(response, 100_000)

    async def get(size):
        async with httpx2.AsyncClient(event_hooks={"response": [cap]}, trust_env=False) as http:
            return await http.get(f"http://127.0.0.1:{server.server_port}/{size}")

    with HTTPServer(("127.0.0.1", 0), Zeros) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            assert asyncio.run(get(100_000)).content == bytes(100_000)
            with pytest.raises(BodyTooLong):
                asyncio.run(get(100_001))
        finally:
            server.shutdown()
