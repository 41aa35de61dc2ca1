"""The demo's model: scripted turns, and a count of the tokens that enter its context."""

import ast
import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from enactor._errors import ModelError
from enactor._text import BYTES_PER_TOKEN
from enactor.models import (
    Message,
    Model,
    Reply,
    Request,
    ScriptedModel,
    ToolCall,
    ToolResult,
    Usage,
)

_AUDIT = """\
import asyncio

team = list_employees()
filed = await asyncio.gather(*[get_expenses(e["id"], "Q3") for e in team])
over = []
for employee, items in zip(team, filed):
    spent = sum([i["amount"] for i in items if i["status"] == "approved"])
    if spent > employee["budget"]:
        over.append(employee["id"])
over
"""


def typed_calls() -> ScriptedModel:
    """The fewest turns possible: the team, then all their expenses in parallel, then the answer."""
    list_team = Reply(calls=[ToolCall.of("list_employees")])
    return ScriptedModel([list_team, _fetch_expenses, _add_up])


def code() -> ScriptedModel:
    return ScriptedModel([Reply(calls=[ToolCall.of("run_python", code=_AUDIT)]), _repeat_value])


SCRIPTS: dict[str, Callable[[], ScriptedModel]] = {"direct": typed_calls, "code": code}


def _fetch_expenses(request: Request) -> Reply:
    team = json.loads(_results(request)[0])
    return Reply(
        calls=[ToolCall.of("get_expenses", employee_id=each["id"], quarter="Q3") for each in team]
    )


def _add_up(request: Request) -> str:
    team, *filed = map(json.loads, _results(request))
    over = [
        employee["id"]
        for employee, items in zip(team, filed, strict=True)
        if sum(item["amount"] for item in items if item["status"] == "approved")
        > employee["budget"]
    ]
    return json.dumps(over)


def _repeat_value(request: Request) -> str:
    return json.dumps(ast.literal_eval(_results(request)[-1]))


def _results(request: Request) -> list[str]:
    results = [message for message in request.messages if isinstance(message, ToolResult)]
    for result in results:
        if result.is_error:
            raise ModelError(f"The script cannot go on, because {result.name} gave: {result.text}")
    return [result.text for result in results]


class Meter:
    """A model that watches another's requests. With `estimate_usage`, it also fills in usage."""

    def __init__(self, model: Model, *, estimate_usage: bool) -> None:
        self._model, self._estimate_usage = model, estimate_usage
        self.tool_result_tokens = 0

    async def respond(
        self, request: Request, on_text: Callable[[str], None] | None = None
    ) -> Reply:
        # The latest request holds every result so far, so each is counted once.
        self.tool_result_tokens = _tokens(
            message.text for message in request.messages if isinstance(message, ToolResult)
        )
        reply = await self._model.respond(request, on_text)
        if not self._estimate_usage:
            return reply
        usage = Usage(_tokens(_request_texts(request)), _tokens(_texts(reply)), requests=1)
        return replace(reply, usage=usage)


def _tokens(texts: Iterable[str]) -> int:
    return math.ceil(sum(len(text.encode(errors="replace")) for text in texts) / BYTES_PER_TOKEN)


def _request_texts(request: Request) -> Iterator[str]:
    yield request.instructions
    for tool in request.tools:
        yield from (tool.name, tool.description, json.dumps(tool.parameters, separators=(",", ":")))
    for message in request.messages:
        yield from _texts(message)


def _texts(message: Message) -> Iterator[str]:
    yield message.text
    if isinstance(message, Reply):
        for call in message.calls:
            yield from (call.name, call.arguments)
