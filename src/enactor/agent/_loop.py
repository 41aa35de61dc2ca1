"""The agent loop: ask the model, act, tell it what happened, until it answers.

`Loop.run` is all of it. It leaves the details to:

    Conversation  the messages, in the journal
    Routing       which tools are offered at each step, and reading a reply as a `Turn`
    Context       a request that fits the model's window
    Runtime       running an action: code in the sandbox, or typed calls, all through the gate
    Observer      wording an action's result for the model
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, replace
from typing import Any, Literal

from enactor._threads import Origin
from enactor._waiting import result_of
from enactor.agent._answers import AnswerType, InvalidAnswer
from enactor.agent._context.window import Context
from enactor.agent._conversation import Conversation
from enactor.agent._doubts.signs import warn_of_doubts
from enactor.agent._events import Event, Kind, Listener
from enactor.agent._images import Opening
from enactor.agent._observations import Observer
from enactor.agent._prompts import feedback
from enactor.agent._prompts.instructions import Offer
from enactor.agent._replies import next_reply
from enactor.agent._router.routing import Routing
from enactor.agent._spans import chat_span
from enactor.agent._turn import Batch, Code, Turn
from enactor.agent._written_calls import is_written_call
from enactor.models import ContextOverflow, Model, Reply, Request, UserMessage
from enactor.session import Interrupted, Report, Runtime

_MAX_MISSES = 3  # unusable replies or answers in a row that are given another try


@dataclass(frozen=True)
class Brief:
    """What the loop needs to know of its agent."""

    model: Model
    offer: Offer
    answer_type: AnswerType
    max_steps: int
    context_tokens: int | None = None


@dataclass(frozen=True)
class Ending:
    """Why the loop stopped. A step that returns None instead lets it go on."""

    status: Literal["done", "paused", "failed", "cancelled"]
    answer: Any = None
    error: str | None = None


class Loop:
    """Its only state is in the journal, so `run` also goes on with a run that was left anywhere."""

    def __init__(
        self,
        current_brief: Callable[[], Brief],  # its offer follows the tools and the route
        routing: Routing,
        runtime: Runtime,
        origin: Origin,  # the caller, in whose event loop the model and async tools are awaited
        listener: Listener | None,
        opening: Opening | None = None,  # of a new run
    ) -> None:
        self._current_brief, self._brief = current_brief, current_brief()
        self._routing, self._listener = routing, listener
        self.runtime, self.origin = runtime, origin
        self._thread = threading.get_ident()
        self.conversation = Conversation(runtime.log)
        if opening:
            message = opening.message
            if runtime.files and runtime.log.run.parent and (news := runtime.files.news()):
                message = replace(message, text=f"{message.text}\n\n[{news}]")
            self.conversation.add(message, files=opening.files)
        elif self.conversation.is_new:
            self.conversation.add(UserMessage(runtime.log.run.task or ""))
        self._observer = Observer(self.conversation, runtime, routing)
        self._context = Context(
            self.conversation,
            runtime,
            self._observer,
            self._brief.model,
            self._brief.context_tokens,
        )
        self._request: Future[Reply] | None = None  # the latest, for `cancel`
        self._misses: list[str] = []  # what the model was told of each, since its last good turn
        # Code finds large results, and the task's images, in variables.
        for name, value in (self.conversation.parked | self.conversation.given).items():
            runtime.interpreter.offer(name, value)
        runtime.on_call = (lambda call: self._emit("call", call=call)) if listener else None

    def run(self) -> Ending:
        self._emit("start")
        while True:
            reply = self.conversation.open_reply  # the one in whose actions the run was left
            if reply is None:
                if (spent := self._what_is_spent()) and not self.runtime.cancelled:
                    return Ending("failed", error=spent)
                if (reply := self._ask_model()) is None:
                    self._leave_if_closing()
                    return Ending("cancelled")
            if ending := self._take_turn(reply):
                return ending
            if len(self._misses) > _MAX_MISSES:
                cause = f"{len(self._misses)} turns in a row failed. The model was last told:"
                return Ending("failed", error=f"{cause} {self._misses[-1]}")

    def cancel(self) -> None:
        self.runtime.cancel()
        self._stop_asking()

    def interrupt(self) -> None:
        """Have `run` raise `Interrupted`, once the calls in flight have ended."""
        self.runtime.interrupt()
        self._stop_asking()

    def needs_this_thread(self) -> bool:
        return self._thread == threading.get_ident() or self.origin.needs_this_thread()

    def _leave_if_closing(self) -> None:
        if self.runtime.is_closing:
            raise Interrupted

    def _stop_asking(self) -> None:
        self._routing.cancel()
        if request := self._request:
            request.cancel()

    # Asking the model

    def _what_is_spent(self) -> str | None:
        """Why the model may not be asked again, if it may not."""
        budget, usage = self.runtime.setup.budget, self.conversation.usage
        tokens = usage.input_tokens + usage.output_tokens
        if self.conversation.step >= (steps := self._brief.max_steps):
            return f"No answer within the step limit of {steps} steps (max_steps)."
        if budget.tokens and tokens >= budget.tokens:
            return f"No answer within the budget of {budget.tokens:,} tokens: {tokens:,} are spent."
        if budget.cost and usage.cost is None and tokens:
            return "The cost budget cannot be kept: this model's price is unknown. Budget tokens."
        if budget.cost and usage.cost and usage.cost >= budget.cost:
            return f"No answer within the budget of ${budget.cost:g}: ${usage.cost:.4g} is spent."
        return None

    def _ask_model(self) -> Reply | None:
        """None if the run was cancelled or interrupted."""
        self.conversation.commit()
        self._leave_if_closing()
        self._routing.choose(self.conversation, self.origin)
        self._leave_if_closing()
        self._brief = self._current_brief()
        offer, overflows = self._routing.with_note(self._brief.offer), 0
        while not self.runtime.cancelled:
            try:
                return self._send(self._context.request(offer))
            except ContextOverflow as overflow:
                self._context.make_room(offer, overflow, overflows)
                overflows += 1
        return None

    def _send(self, request: Request) -> Reply | None:
        started = time.monotonic()
        on_text = (lambda text: self._emit("text", text=text)) if self._listener else None
        span = chat_span(self._brief.model, self.runtime.log.run.id)
        self._request = self.origin.submit(next_reply(self._brief.model, request, on_text, span))
        try:
            if self.runtime.cancelled or self.runtime.is_closing:  # before the request was seen
                return None
            reply = result_of(self._request)
        except CancelledError:
            return None
        finally:
            self._request.cancel()
        self.conversation.add(reply, seconds=time.monotonic() - started)
        self.conversation.commit()  # it has been paid for
        route = self._routing.route
        self._emit(
            "reply", text=reply.text, usage=reply.usage, mode=route.mode, reason=route.reason
        )
        return None if self.runtime.cancelled else reply

    # Acting on its reply

    def _take_turn(self, reply: Reply) -> Ending | None:
        if reply.finish == "refusal":
            return Ending("failed", error=f"The model refused. {reply.text}".strip())
        turn = self._routing.read(reply)
        ending = self._act(turn) if turn.actions else self._conclude(reply, turn)
        if ending and ending.status == "done":
            warn_of_doubts(ending.answer, turn, self.conversation, self._brief.offer, self.runtime)
        return ending

    def _act(self, turn: Turn) -> Ending | None:
        reports: list[Report] = []
        for position, action in enumerate(turn.actions):
            report = self._perform(action, position)
            reports.append(report)
            if report.result.status == "paused":
                return Ending("paused")
            # Blocks of one reply are one program; separate calls are not.
            is_block = isinstance(action, Code) and action.call is None
            if self.runtime.cancelled or (is_block and report.result.status != "ok"):
                break
        ending, verdict = self._judge_final(reports)
        self._observer.report(turn.actions, reports, verdict)
        return ending

    def _perform(self, action: Code | Batch, position: int) -> Report:
        place = (self.conversation.step, position)
        if report := self.runtime.finished(place):  # before the run was left: never run it twice
            return report
        self._leave_if_closing()
        if isinstance(action, Code):
            self._emit("code", text=action.source)
            report = self.runtime.run_code(action.source, self.origin, place)
        else:
            report = self.runtime.run_calls(action.requests, self.origin, place)
        self._emit("result", result=report.result)
        return report

    def _judge_final(self, reports: list[Report]) -> tuple[Ending | None, str | None]:
        """The ending that a `final_answer` brings, and what to tell the model of it.

        It stands only if the rest of its turn had nothing to show the model.
        """
        results = [report.result for report in reports]
        final = next((result for result in results if result._final), None)
        if final is None:
            self._misses.clear()
            return None, None
        if any(other is not final and not other._is_silent for other in results):
            return None, feedback.ANSWER_TOO_EARLY
        try:
            answer = self._brief.answer_type.from_value(final.value)
        except InvalidAnswer as error:
            return None, self._missed(feedback.invalid_answer(str(error)))
        return Ending("done", answer), feedback.ANSWER_ACCEPTED

    def _conclude(self, reply: Reply, turn: Turn) -> Ending | None:
        """A reply with no action is the answer, unless something is wrong with it."""
        if turn.answer is None:
            self._observer.reject(reply, self._missed(turn.fault))
            return None
        if reply.finish == "length":  # half an answer can look whole
            self._observer.reject(reply, self._missed(feedback.CUT_OFF))
            return None
        if is_written_call(turn.answer, self._is_tool, self._brief.answer_type.fields):
            self._observer.reject(reply, self._missed(feedback.WRITTEN_CALL))
            return None
        try:
            answer = self._brief.answer_type.from_text(turn.answer)
        except InvalidAnswer as error:
            self._observer.reject(reply, self._missed(feedback.invalid_answer(str(error))))
            return None
        return Ending("done", answer)

    def _is_tool(self, name: str) -> bool:
        own = ("run_python", "final_answer", *(spec.name for spec in self._brief.offer.tools))
        return name in own or self.runtime.setup.tools.find(name) is not None

    def _missed(self, reason: str) -> str:
        """Count an unusable turn, and pass on what the model is to be told."""
        self._misses.append(reason)
        return reason

    def _emit(self, kind: Kind, **details: Any) -> None:
        if self._listener:
            self._listener(Event(kind, self.runtime.log.run.id, **details))
