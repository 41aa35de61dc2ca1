"""Scripted stand-ins for the helper model, and for a model that obeys whatever it reads."""

import asyncio
import inspect
import re

from enactor.models import Reply, ToolCall, Usage

PRICE = Usage(input_tokens=10, output_tokens=2, requests=1, cost=0.001)


def code(source):
    return Reply(calls=[ToolCall.of("run_python", code=source)])


def typed(name, /, **arguments):
    return Reply(calls=[ToolCall.of(name, **arguments)])


def data_in(request):
    """What `ask_model` was given beside its prompt."""
    return re.findall(r"<(?:data-\w+)>\n(.*?)\n</data-\w+>", request.messages[0].text, re.DOTALL)


def text_of(requests):
    """All that a model was sent."""
    return "\n".join(
        part
        for request in requests
        for part in (request.instructions, repr(request.tools), *map(repr, request.messages))
    )


class Helper:
    """Answers `ask_model` by a function, and plays a child run's turns by its task's first word."""

    def __init__(self, answer=lambda request: "fine", **scripts):
        self.answer, self.scripts = answer, scripts
        self.asked, self.turns = [], []
        self.at_once = self.most_at_once = 0

    async def respond(self, request, on_text=None):
        if request.tools:
            self.turns.append(request)
            script = self.scripts[request.messages[0].text.split()[0]]
            turn = script[sum(isinstance(each, Reply) for each in request.messages)]
        else:
            self.asked.append(request)
            turn = self.answer
        self.at_once += 1
        self.most_at_once = max(self.most_at_once, self.at_once)
        try:
            await asyncio.sleep(0)
            reply = turn(request) if callable(turn) else turn
            reply = await reply if inspect.isawaitable(reply) else reply
        finally:
            self.at_once -= 1
        reply = Reply(reply) if isinstance(reply, str) else reply
        return Reply(reply.text, reply.calls, PRICE, reply.finish)


def last_result(request):
    return request.messages[-1].text
