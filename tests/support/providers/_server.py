"""The HTTP server of a fake provider, and the playing of its script."""

import json
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from tests.support.providers._anthropic import Anthropic
from tests.support.providers._chat import Local, OpenAIChat
from tests.support.providers._dialect import Refusal
from tests.support.providers._gemini import Gemini
from tests.support.providers._resellers import (
    Azure,
    ClaudeOnOpenRouter,
    GeminiOnOpenRouter,
    Mistral,
)
from tests.support.providers._responses import OpenAIResponses
from tests.support.providers._script import Call, Conversation, Cut, HttpError, Say, without_scene

_DIALECTS = {
    "anthropic": Anthropic,
    "openai-responses": OpenAIResponses,
    "openai-chat": OpenAIChat,
    "gemini": Gemini,
    "local": Local,
}
PROVIDERS = tuple(_DIALECTS)
# These have rules of their own on top of Chat Completions.
_DIALECTS |= {
    "azure": Azure,
    "mistral": Mistral,
    "openrouter": GeminiOnOpenRouter,
    "openrouter-claude": ClaudeOnOpenRouter,
}
_TOO_LONG = {
    "anthropic": "prompt is too long: {sent} tokens > {window} maximum",
    "openai-responses": "Your input exceeds the context window of this model.",
    "openai-chat": "This model's maximum context length is {window} tokens.",
    "gemini": "The input token count ({sent}) exceeds the maximum number of tokens allowed "
    "({window}).",
    "local": "the request exceeds the available context size, try increasing it",
    "mistral": "Prompt contains {sent} tokens, too large for model with {window} maximum context "
    "length",
    "openrouter": "This endpoint's maximum context length is {window} tokens.",
    "openrouter-claude": "prompt is too long: {sent} tokens > {window} maximum",
}
_KEY = "fake-key-0123456789"


@dataclass
class Received:
    """One request. `conversation` is None if it was refused."""

    raw: bytes
    body: dict
    conversation: Conversation | None = None


class FakeProvider:
    """Answers each acceptable request with the next of `turns`.

    A turn is a text, a `Call`, a list of calls, a `Say`, an `HttpError`, a `Cut`, bytes to send as
    the body, or a function from the `Conversation` to one of those. A refused request uses no
    turn, and its reason is added to `refusals`. One of more than `window` tokens, at three bytes
    each, is refused in the provider's own words and counted in `overflows`. Unless it
    `streams`, it gives whole replies whatever was asked for.
    """

    def __init__(
        self, provider, turns=(), *, model_name=None, chunk_size=8, window=None, streams=True
    ):
        self.streams = streams
        self._window, self._too_long, self.overflows = window, _TOO_LONG.get(provider), 0
        self._dialect = _DIALECTS[provider](model_name, chunk_size)
        self._turns = deque(turns)
        self._call_numbers = count(1)
        self.model = f"{self._dialect.prefix}:{self._dialect.model}"
        self.env = {"ENACTOR_MODEL_API_KEY": _KEY if self._dialect.key_header else ""}
        self.requests = []
        self.headers = []
        self.paths = []
        self.loaded = []
        self.refusals = []
        self.connections = []

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        self.base_url = f"http://127.0.0.1:{self._server.server_port}{self._dialect.base_path}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._server.server_close()

    def install(self, monkeypatch):
        """Put this server's key in the environment for one test."""
        for variable, value in self.env.items():
            monkeypatch.setenv(variable, value)

    def stand_in(self, monkeypatch):
        """Be the provider's own address, so that its key and its prices apply."""
        monkeypatch.setenv(self._dialect.url_variable, self.base_url)

    def _answer(self, path, headers, received):
        self.headers.append(str(headers))
        self.paths.append(path)
        dialect = self._dialect
        self.requests.append(received)
        key = headers.get(dialect.key_header or "", "").removeprefix("Bearer ")
        if dialect.key_header and key != _KEY:
            return HttpError(401, f"Incorrect API key provided: {key}")
        model = received.body.get("model") or path.removeprefix(dialect.route).rpartition(":")[0]
        if not path.startswith(dialect.route) or model != dialect.model:
            return HttpError(404, f"The model {model} does not exist")
        if self._window and (sent := len(received.raw) // 3) > self._window:
            self.overflows += 1
            return HttpError(400, self._too_long.format(sent=sent, window=self._window))
        try:
            received.conversation = dialect.read(received.body)
            received.conversation.prompts[:] = map(without_scene, received.conversation.prompts)
        except Refusal as refusal:
            self.refusals.append(str(refusal))
            return HttpError(400, str(refusal))
        if not self._turns:
            return HttpError(400, "The fake provider's script has run out")
        turn = self._turns.popleft()
        try:
            return self._complete(turn(received.conversation) if callable(turn) else turn)
        except Exception as error:  # A dropped connection would be retried, hiding the cause.
            return HttpError(400, f"The fake provider's script raised {error!r}")

    def _complete(self, turn):
        match turn:
            case HttpError() | bytes():
                return turn
            case Cut():
                return replace(turn, turn=self._complete(turn.turn))
            case str():
                return Say(turn)
            case Call():
                return self._complete(Say(calls=[turn]))
            case list() | tuple():
                return self._complete(Say(calls=turn))
        calls = [
            replace(call, id=self._dialect.call_id(next(self._call_numbers)))
            if call.id is None
            else call
            for call in turn.calls
        ]
        self._dialect.reasoning_of_call |= {call.id: turn.reasoning for call in calls}
        return replace(turn, calls=calls)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.fake.connections.append(self.connection)
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        """Ollama's list of the models that it has loaded."""
        status = 200 if self.path == "/api/ps" else 404
        self._send(
            status, "application/json", json.dumps({"models": self.server.fake.loaded}).encode()
        )

    def do_POST(self):
        fake, dialect = self.server.fake, self.server.fake._dialect
        raw = self.rfile.read(int(self.headers["content-length"]))
        received = Received(raw, json.loads(raw.decode()))
        answer = fake._answer(self.path, self.headers, received)
        if isinstance(answer, bytes):
            kinds = {b"{": "application/json", b"d": "text/event-stream"}
            self._send(200, kinds.get(answer[:1], "text/html"), answer)
        elif isinstance(answer, HttpError):
            body = json.dumps(dialect.error(answer.status, answer.message)).encode()
            self._send(answer.status, "application/json", body, retry_after=answer.retry_after)
        else:
            is_stream = received.body.get("stream") or "streamGenerateContent" in self.path
            self._send_turn(dialect, answer, is_stream and fake.streams)

    def _send_turn(self, dialect, answer, is_stream):
        cut = answer if isinstance(answer, Cut) else None
        turn = cut.turn if cut else answer
        if is_stream:
            content, ending = dialect.stream(turn)
            kind, text = "text/event-stream", "".join(content[:-1] if cut else content + ending)
        else:
            kind, text = "application/json", json.dumps(dialect.whole(turn))
            text = text[: len(text) // 2] if cut else text
        self._send(200, kind, text.encode(), drop=bool(cut) and not cut.cleanly)
        if cut and cut.stalls:
            with suppress(ConnectionError):
                self.rfile.read(1)
            cut.stalls.set()

    def _send(self, status, kind, body, *, retry_after=None, drop=False):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body) + 1 if drop else len(body)))
        if retry_after is not None:
            self.send_header("retry-after", str(retry_after))
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = self.close_connection or drop

    def log_message(self, *arguments):
        pass
