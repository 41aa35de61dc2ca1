"""A model whose turns are written in advance, for tests and demonstrations."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeAlias

from enactor._errors import ModelError, UsageError
from enactor.models._types import CallIds, Reply, Request

Turn: TypeAlias = str | Reply | Callable[[Request], str | Reply]


class ScriptedModel:
    """A model whose turns are written in advance, for tests and demonstrations.

    Args:
        turns: Played in order. Each is a final text, a `Reply`, or a function from the `Request`
            to either.

    Attributes:
        requests: Every `Request` that it has been sent.

    Example:
        ```python
        from enactor import Agent
        from enactor.models import Reply, ScriptedModel, ToolCall

        compute = Reply(calls=[ToolCall.of("run_python", code="6 * 7")])
        model = ScriptedModel([compute, lambda request: request.messages[-1].text])
        print(Agent(model, []).run("What is 6 times 7?").answer)  # 42
        ```
    """

    def __init__(self, turns: Iterable[Turn]) -> None:
        if isinstance(turns, str):
            raise UsageError(f"ScriptedModel takes a list of turns: write [{turns!r}].")
        self._turns = list(turns)
        self.requests: list[Request] = []

    async def respond(
        self, request: Request, on_text: Callable[[str], None] | None = None
    ) -> Reply:
        """Return the next turn, with an id for each call that lacks one.

        Args:
            request: It is added to `requests`, and given to a turn that is a function.
            on_text: If given, it gets the whole text at once.
        """
        self.requests.append(request)
        reply = self._play(len(self.requests), request)
        if on_text and reply.text:
            on_text(reply.text)
        ids = CallIds(request.messages)
        return replace(reply, calls=[replace(call, id=ids.claim(call.id)) for call in reply.calls])

    def _play(self, number: int, request: Request) -> Reply:
        if number > len(self._turns):
            raise ModelError(f"The script has no turn {number}: add one to the ScriptedModel.")
        turn = self._turns[number - 1]
        played = turn(request) if callable(turn) else turn
        if not isinstance(played, str | Reply):
            raise UsageError(
                f"Turn {number} of the script is a {type(played).__name__}: give a str or a Reply."
            )
        return Reply(played) if isinstance(played, str) else played
