"""The gateway in front of a scripted OpenAI-compatible model, with the real SDK as its client."""

import contextlib
import json
from collections import deque
from dataclasses import dataclass

import anthropic

from tests.support.providers import Call, FakeProvider
from tests.support.server import KEY, serving

CODE = {"type": "code_execution_20260120", "name": "code_execution"}
ASK = [{"role": "user", "content": "Go."}]


def tool(name, callers=("code_execution_20260120",), **properties):
    """Each property is a type's name or a schema, and is required."""
    schemas = {key: {"type": s} if isinstance(s, str) else s for key, s in properties.items()}
    return {
        "name": name,
        "description": f"The tool {name}.",
        "input_schema": {"type": "object", "properties": schemas, "required": list(schemas)},
        "allowed_callers": list(callers),
    }


TOOLS = [CODE, tool("double", n="integer")]


def python(code):
    return Call("run_python", {"code": code})


def repeat_result(seen):
    return seen.results[-1]


def uses(message):
    return [block for block in message.content if block.type == "tool_use"]


def kinds(message):
    return [block.type for block in message.content]


def result(use, content=None, **fields):
    """By default, what `double` gives."""
    content = json.dumps(use.input["n"] * 2) if content is None else content
    return {"type": "tool_result", "tool_use_id": use.id, "content": content, **fields}


def continued(messages, message, results=None):
    """The arguments of the request that answers `message`."""
    results = list(map(result, uses(message))) if results is None else results
    added = [
        {"role": "assistant", "content": message.content},
        {"role": "user", "content": results},
    ]
    container = {"container": message.container.id} if message.container else {}
    return {"messages": [*messages, *added], **container}


class Model:
    """A provider whose script can be given anew."""

    def __init__(self, provider, **options):
        self._turns = deque()
        self.provider = FakeProvider(provider, [self._next] * 10_000, **options)

    def says(self, *turns):
        self._turns = deque(turns)
        self.provider.requests.clear()

    @property
    def requests(self):
        return self.provider.requests

    def _next(self, seen):
        turn = self._turns.popleft()
        return turn(seen) if callable(turn) else turn


@dataclass
class Gateway:
    server: object
    sdk: anthropic.Anthropic

    def create(self, key=KEY, **arguments):
        return self.sdk.with_options(api_key=key).messages.create(**request(**arguments))

    def stream(self, **arguments):
        return self.sdk.messages.stream(**request(**arguments))

    def streamed(self, **arguments):
        with self.stream(**arguments) as stream:
            return stream.get_final_message()


def request(**arguments):
    return {"model": "any-name", "max_tokens": 1000, "messages": ASK, "tools": TOOLS} | arguments


@contextlib.contextmanager
def scripted_model(provider="local", **options):
    model = Model(provider, **options)
    with model.provider:
        yield model


@contextlib.contextmanager
def gateway_to(model, folder, *flags, **limits):
    flags = ("--model", model.provider.model, "--base-url", model.provider.base_url, *flags)
    with (
        serving(folder, *flags, env=model.provider.env, **limits) as server,
        anthropic.Anthropic(base_url=server.url, api_key=KEY, max_retries=0, timeout=60) as sdk,
    ):
        yield Gateway(server, sdk)
