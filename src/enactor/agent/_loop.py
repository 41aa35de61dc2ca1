"""The agent loop: ask the model, act, tell it what happened, until it answers.

`Loop.run` is all of it. It leaves the details to:

    Conversation  the messages, in the journal
    Routing       which tools are offered at each step, and reading a reply as a `Turn`
    Context       a request that fits the model's window
    LiveSession   running an action: code in the sandbox, or typed calls, all through the gate
    Observer      wording an action's result for the model
"""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from enactor._errors import EnactorError
from enactor._text import encodable
from enactor.agent import _feedback as feedback
from enactor.agent._answers import InvalidAnswer
from enactor.agent._asking import chat_span, next_reply
from enactor.agent._blocks import read_blocks
from enactor.agent._context import Context
from enactor.agent._conversation import Conversation
from enactor.agent._events import Event, Kind, Listener, Pieces
from enactor.agent._images import Opening
from enactor.agent._observations import Observer
from enactor.agent._prompts import Offer, Offers
from enactor.agent._reply import Batch, Code, Turn, is_written_call
from enactor.agent._router.routing import Routing
from enactor.agent._warnings import warn_of_doubts
from enactor.gate import CannotOpen
from enactor.journal import MessageRecord
from enactor.models import ContextOverflow, Model, Reply, Request, UserMessage
from enactor.session import Driver, LiveSession, Report, RunSpec

_MAX_MISSES = 3  # unusable replies or answers in a row that are given another try


@dataclass(frozen=True)
class Ending:
    """Why the loop stopped. A step that returns None instead lets it go on."""

    status: Literal["done", "paused", "failed", "cancelled"]
    answer: Any = None
    error: str | None = None
    cause: EnactorError | None = None
    as_written: Any = None  # the answer with its sealed tokens


class Loop:
    """Its only state is in the journal, so `run` also goes on with a run that was left anywhere."""

    def __init__(
        self,
        session: LiveSession,
        driver: Driver,
        model: Model,
        offers: Offers,
        listener: Listener | None,
        opening: Opening | None = None,  # of a new run
        earlier: Conversation | None = None,  # as the run that it follows left it
    ) -> None:
        self._session, self._driver, self._listener = session, driver, listener
        self._model, self._offers, self._answer_type = model, offers, offers.answer_type
        self._routing = Routing(session, driver)
        # As the run began: at a resume, a server may say something else, and skills may differ.
        spec = RunSpec.of(session.log.run)
        self._said = spec.server_instructions, spec.skill_listing
        self.conversation = earlier.follow_up(session.log) if earlier else Conversation(session.log)
        self._offer = self._current_offer()
        run = session.log.run
        if opening:
            message = opening.message
            if opening.variables:
                given = feedback.given_variables(session.toolbox.as_in_code(opening.variables))
                message = replace(message, text=f"{message.text}\n\n[{given}]")
            if run.parent and session.log.journal.run(run.parent).status == "cancelled":
                message = replace(message, text=f"{message.text}\n\n[{feedback.WAS_STOPPED}]")
            if run.parent and (news := session.file_news()):
                message = replace(message, text=f"{message.text}\n\n[{news}]")
            session.vouch_for(opening.variables)
            inputs = {
                name: (value, session.next_action) for name, value in opening.variables.items()
            }
            self.conversation.add(message, files=opening.files, inputs=inputs)
        elif self.conversation.is_new:
            self.conversation.add(UserMessage(run.task or ""))
        self._observer = Observer(self.conversation, session, driver, self._routing)
        self._context = Context(self.conversation, session, self._observer, model)
        self._misses: list[str] = []  # what the model was told of each, since its last good turn
        # Code finds large results, and the task's images, in variables.
        for name, value in (self.conversation.parked | self.conversation.given).items():
            session.assign(name, value, since=0)
        for name, (value, since) in self.conversation.inputs.items():
            session.assign(name, value, since)

    def run(self) -> Ending:
        self.conversation.commit()  # so that whoever is told of the run can find it
        self._emit("start")
        while True:
            reply = self.conversation.open_reply  # the one in whose actions the run was left
            if reply is None:
                if (spent := self._what_is_spent()) and not self._driver.is_cancelled:
                    return Ending("failed", error=spent)
                if (reply := self._ask_model()) is None:
                    self._driver.leave_if_interrupted()
                    return Ending("cancelled")
            if ending := self._take_turn(reply):
                return ending
            if len(self._misses) > _MAX_MISSES:
                cause = f"{len(self._misses)} turns in a row failed. The model was last told:"
                if reply.finish == "length":
                    cause = f"Replies used up max_tokens: raise it in model_settings. {cause}"
                return Ending("failed", error=f"{cause} {self._misses[-1]}")

    def take_unsaved(self) -> list[MessageRecord]:
        """The last turn's results, which are recorded with the ending that they brought."""
        return self.conversation.take_unsaved()

    # Asking the model

    def _what_is_spent(self) -> str | None:
        """Why the model may not be asked again, if it may not."""
        if self.conversation.step >= (steps := self._session.toolbox.options.max_steps):
            return f"No answer within the step limit of {steps} steps (max_steps)."
        return self._session.spending.excess()

    def _ask_model(self) -> Reply | None:
        """None if the run was cancelled or interrupted."""
        self.conversation.commit()
        self._driver.leave_if_interrupted()
        self._routing.choose(self.conversation)
        self._driver.leave_if_interrupted()
        if not self.conversation.step:
            self._set_the_scene()
        self._offer = self._current_offer()
        offer, overflows = self._offer, 0
        while not self._driver.is_cancelled:
            try:
                return self._send(self._context.request(offer))
            except ContextOverflow as overflow:
                self._context.make_room(offer, overflow, overflows)
                overflows += 1
        return None

    def _set_the_scene(self) -> None:
        """What differs between runs follows the task, so that all before it can be cached."""
        session, toolbox = self._session, self._session.toolbox
        if (today := feedback.day_of(time.time())) != self._day_in_instructions():
            self.conversation.tell_once(today)
        # Once code has run, the model is told what changes. Strangers may have named the files.
        is_first = session.next_action == 1 and not toolbox.tools.has_untrusted
        if (folder := toolbox.access.folder) and is_first and self._routing.runs_code:
            from enactor.workspace import shallowest_paths

            paths = shallowest_paths(folder, toolbox.access.expose)
            self.conversation.tell_once(encodable(feedback.workspace_files(paths)))
        if len(toolbox.tools):
            self.conversation.tell_once(feedback.HOW_TO_START[self._routing.offered])

    def _day_in_instructions(self) -> str:
        """An agent with no tools sends its task as it is, so its first day stands there."""
        return "" if len(self._session.toolbox.tools) else feedback.day_of(self.conversation.began)

    def _current_offer(self) -> Offer:
        routing = self._routing
        offer = self._offers.current(routing.offered, routing.is_routed, *self._said)
        parts = offer.instructions, self._day_in_instructions(), routing.instructions
        return replace(offer, instructions="\n\n".join(filter(None, parts)))

    def _send(self, request: Request) -> Reply | None:
        started = time.monotonic()
        pieces = Pieces(self._for_user, lambda text: self._emit("text", text=text))
        on_text = pieces.add if self._listener else None
        span = chat_span(self._model, self._session.id)
        try:
            reply = self._driver.wait_for(next_reply(self._model, request, on_text, span))
        except CancelledError:
            return None
        pieces.finish()
        usage = reply.usage
        self._session.spending.add(usage.input_tokens + usage.output_tokens, usage.cost)
        self.conversation.add(reply, seconds=time.monotonic() - started)
        self.conversation.commit()  # it has been paid for
        route, text = self._routing.route, self._for_user(reply.text)
        self._emit("reply", text=text, usage=usage, mode=route.mode, reason=route.reason)
        return None if self._driver.is_cancelled else reply

    # Acting on its reply

    def _take_turn(self, reply: Reply) -> Ending | None:
        if reply.finish == "refusal":
            return Ending("failed", error=f"The model refused. {reply.text}".strip())
        turn = self._routing.read(reply)
        if self._routing.offered in ("code", "hybrid"):
            turn = read_blocks(reply, turn, self.conversation, self._session)
        ending = self._act(turn) if turn.actions else self._conclude(reply, turn)
        if ending and ending.status == "done":
            warn_of_doubts(ending.as_written, turn, self.conversation, self._offer, self._session)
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
            if self._driver.is_cancelled or (is_block and report.result.status != "ok"):
                break
        ending, verdict = self._judge_final(reports)
        self._observer.report(turn.actions, reports, verdict)
        return ending

    def _perform(self, action: Code | Batch, position: int) -> Report:
        place = (self.conversation.step, position)
        if report := self._session.ended(place):  # before the run was left: never run it twice
            return report
        self._driver.leave_if_interrupted()
        self._session.show_untrusted(not self._routing.runs_code)
        if isinstance(action, Code):
            self._emit("code", text=action.source)
            report = self._session.execute(action.source, place)
        else:
            report = self._session.execute(action.requests, place)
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
            ending = self._accept(final.value, partial(self._answer_type.from_value, final.value))
        except InvalidAnswer as error:
            return None, self._missed(feedback.invalid_answer(str(error)))
        return ending, feedback.ANSWER_ACCEPTED

    def _conclude(self, reply: Reply, turn: Turn) -> Ending | None:
        """A reply with no action is the answer, unless something is wrong with it."""
        if turn.answer is None:
            self._observer.reject(reply, self._missed(turn.fault))
            return None
        if reply.finish == "length":  # half an answer can look whole
            self._observer.reject(reply, self._missed(feedback.CUT_OFF))
            return None
        if is_written_call(turn.answer, self._is_tool, self._answer_type.fields):
            self._observer.reject(reply, self._missed(feedback.WRITTEN_CALL))
            return None
        kind, text = self._answer_type, turn.answer
        try:
            return self._accept(kind.read(text), partial(kind.from_text, text), kind.schema is None)
        except InvalidAnswer as error:
            self._observer.reject(reply, self._missed(feedback.invalid_answer(str(error))))
            return None

    def _accept(self, written: Any, checked: Callable[[], Any], is_text: bool = False) -> Ending:
        """`checked` gives the answer, if `written` has no sealed token. Raises `InvalidAnswer`."""
        try:
            real = self._session.unsealed(written, as_text=is_text)
        except CannotOpen as error:
            raise InvalidAnswer(str(error)) from None
        if real is written or (type(real) is type(written) is str and real == written):
            return Ending("done", answer := checked(), as_written=answer)
        try:
            answer = self._answer_type.from_value(real)
        except Exception:  # a validator may quote the value
            raise InvalidAnswer("it does not fit, once its sealed values are filled in") from None
        return Ending("done", self._answer_type.handed_on(answer, written), as_written=written)

    def _for_user(self, text: str) -> str:
        return str(self._session.unsealed(text, as_text=True))

    def _is_tool(self, name: str) -> bool:
        own = ("run_python", "final_answer", *(spec.name for spec in self._offer.tools))
        return name in own or self._session.toolbox.tools.find(name) is not None

    def _missed(self, reason: str) -> str:
        """Count an unusable turn, and pass on what the model is to be told."""
        self._misses.append(reason)
        return reason

    def _emit(self, kind: Kind, **details: Any) -> None:
        if self._listener:
            self._listener(Event(kind, self._session.id, **details))
