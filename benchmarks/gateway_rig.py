"""What the gateway's benchmarks share: a real server, a scripted model and a light client."""

import contextlib
import http.client
import json
import socketserver
import tempfile
from urllib.parse import urlsplit

from tests.support.gateway import python, request
from tests.support.providers import FakeProvider
from tests.support.server import KEY, serving

SCRIPTED = "The model is scripted: it runs the user's message as code, then repeats the output."


@contextlib.contextmanager
def gateway():
    """`enactor serve` in a process of its own, with the default limits."""

    def turn(seen):
        provider.requests.clear()
        return seen.results[-1] if seen.results else python(seen.prompts[0])

    socketserver.TCPServer.request_queue_size = 1024  # all clients ask the model at once
    provider = FakeProvider("local", [turn] * 1_000_000)
    with provider, tempfile.TemporaryDirectory() as folder:
        flags = "--model", provider.model, "--base-url", provider.base_url
        with serving(folder, *flags, keys=[KEY], env=provider.env) as server:
            yield server


class Client:
    """Not the SDK, whose own work would be a large part of what is measured. It never retries."""

    def __init__(self, url):
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)
        self._body = {}

    def send(self, method, path, body=None):
        headers = {"x-api-key": KEY, "content-type": "application/json"}
        self._connection.request(method, path, body and json.dumps(body).encode(), headers)
        response = self._connection.getresponse()
        data = response.read()
        if response.status != 200:
            raise RuntimeError(f"HTTP {response.status}: {data.decode()}")
        return json.loads(data)

    def begin(self, code):
        self._body = request(messages=[{"role": "user", "content": code}])
        return self.send("POST", "/v1/messages", self._body)

    def answer(self, response):
        """Give each call the result of `double`."""
        results = [
            {"type": "tool_result", "tool_use_id": use["id"], "content": str(use["input"]["n"] * 2)}
            for use in calls_in(response)
        ]
        self._body["container"] = response["container"]["id"]
        self._body["messages"] += [
            {"role": "assistant", "content": response["content"]},
            {"role": "user", "content": results},
        ]
        return self.send("POST", "/v1/messages", self._body)


def calls_in(response):
    return [block for block in response["content"] if block["type"] == "tool_use"]
