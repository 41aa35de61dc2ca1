"""Keeping what the model is sent within its context window."""

import json
from typing import Any

from enactor.agent._context import notes
from enactor.agent._context.plan import BYTES_PER_TOKEN, Plan, estimate, plan, size_of
from enactor.agent._conversation import Conversation, Shortening
from enactor.agent._observations import Observer
from enactor.agent._prompts.instructions import Offer
from enactor.gate import Call, as_call
from enactor.journal import CallRecord, Not
from enactor.models import (
    ContextOverflow,
    Model,
    Reply,
    Request,
    listed_window,
    model_name,
    stated_window,
)
from enactor.session import LiveSession

_FULL = 0.8  # of the window; the rest is for the reply, and for errors of estimate
_KEPT_AFTER_REFUSAL = (0.7, 0.5, 0.25, 0.1, 0.0)  # of the refused history, at each retry
_DENSE = 4 / 3  # results are mostly JSON and numbers, which take more tokens than prose
_LEAST_ROOM = 0.1  # of the window, since a model that sees no result cannot work
_LIST_SHARE = 0.1  # of the room, for each of the lists of variables and of writes
_LIST_CHARS = (600, 20_000)  # at least, and at most
_RAN = ("ok", "error", "unknown")


class Context:
    def __init__(
        self,
        conversation: Conversation,
        session: LiveSession,
        observer: Observer,
        model: Model,
    ) -> None:
        self._conversation, self._session, self._observer = conversation, session, observer
        self._model, self._given_window = model, session.toolbox.options.context_tokens
        self._measured: tuple[int, int] | None = None  # a count of messages, and their size as sent

    def request(self, offer: Offer) -> Request:
        """The next request. Its history is shortened first if the window is nearly full."""
        conversation = self._conversation
        if not conversation.was_just_shortened and (window := self._window()):
            tokens, size = self._measure(offer)
            if tokens > window * _FULL:
                window_size = window * size / tokens
                room = window_size * _FULL - self._fixed_size(offer)
                self._shorten(max(room, window_size * _LEAST_ROOM))
        return Request(offer.instructions, conversation.shown(), offer.tools)

    def make_room(self, offer: Offer, overflow: ContextOverflow, refusals: int) -> None:
        """After `refusals` earlier ones for this turn. Raises if nothing more can be done."""
        tokens, size = self._measure(offer)
        window = min(filter(None, (self._window(), stated_window(overflow), tokens)))
        fixed = self._fixed_size(offer)
        for kept in _KEPT_AFTER_REFUSAL[refusals:]:
            room = (size - fixed) * kept
            if (by_window := window * size / tokens * _FULL - fixed) > 0:
                room = min(room, by_window)
            if self._shorten(room, window):
                return
        raise ContextOverflow(
            f"{overflow} Enactor cannot shorten the history any further: the instructions, the "
            f"tools and the task alone take about {fixed:,} tokens."
        ) from None

    def _window(self) -> int | None:
        learnt = self._conversation.windows.get(model_name(self._model))
        known = self._given_window or listed_window(self._model)
        return min(filter(None, (known, learnt)), default=None)

    def _measure(self, offer: Offer) -> tuple[int, int]:
        """The next request in the provider's tokens, as well as can be told, and by estimate."""
        conversation = self._conversation
        size = _size_of_offer(offer) + self._size_of_history()
        new = 0
        for message in reversed(conversation.messages[conversation.shortened_at :]):
            if isinstance(message, Reply):
                counted = message.usage.input_tokens + message.usage.output_tokens
                # Some servers count nothing, or only what they had not cached.
                return max(counted + int(new * _DENSE), size), size
            new += size_of(message)
        return size, size

    def _size_of_history(self) -> int:
        """Between shortenings it only grows, so each message is measured once."""
        messages = self._conversation.messages
        if self._measured:
            count, size = self._measured
            size += sum(map(size_of, messages[count:]))
        else:
            size = sum(map(size_of, self._conversation.shown()))
        self._measured = len(messages), size
        return size

    def _fixed_size(self, offer: Offer) -> int:
        conversation = self._conversation
        return _size_of_offer(offer) + size_of(conversation.messages[conversation.tasks[-1]])

    def _shorten(self, room: float, window: int | None = None) -> bool:
        """False if there was nothing to leave out."""
        conversation = self._conversation
        least, most = _LIST_CHARS
        chars = min(max(int(room * _LIST_SHARE * BYTES_PER_TOKEN), least), most)
        variables, writes = self._variables(), self._writes()
        room -= min(estimate(notes.note(variables, writes, chars)), room / 2)
        if not (chosen := plan(conversation.kept, conversation.tasks, room)):
            return False
        texts, parked, names = self._rewrite(chosen)
        # Those that the model named itself come first, in case the list is cut.
        variables |= {name: type(value).__name__ for name, value in parked.items()}
        results = {*conversation.parked, *parked}
        ordered = sorted(variables.items(), key=lambda item: item[0] in results)
        note = notes.note(dict(ordered), writes, chars)
        windows = {model_name(self._model): window} if window else {}
        images = {
            place: int(len(message.images) * share)
            for place, share in chosen.cut.items()
            if not isinstance(message := conversation.kept[place], Reply)
        }
        shortening = Shortening(texts, sorted(chosen.drop), note, names, windows, images)
        conversation.shorten(shortening, parked)
        self._measured = None
        conversation.commit()
        return True

    def _rewrite(self, chosen: Plan) -> tuple[dict[int, str], dict[str, Any], dict[int, str]]:
        """The new texts; the results that become variables; and those variables' names."""
        conversation = self._conversation
        texts, parked, names = {}, {}, {}
        for place in sorted({*chosen.shrink, *chosen.cut}):
            variable = conversation.variables.get(place)
            if variable is None and (made := self._observer.park(place)):
                variable, parked[made[0]] = made
                names[place] = variable
            whole = conversation.messages[place].text
            if place in chosen.cut:
                chars = int(len(conversation.kept[place].text) * chosen.cut[place])
                texts[place] = notes.excerpt(whole, chars, variable)
            elif place not in chosen.drop:
                texts[place] = notes.reference(whole, variable)
        return texts, parked, names

    def _variables(self) -> dict[str, str]:
        return self._session.variables(rebuild=True) if self._observer.runs_code else {}

    def _writes(self) -> list[Call]:
        journal = self._session.log.journal
        return [
            as_call(call)
            for run in journal.lineage(self._session.log.run.id)
            for call in journal.find(CallRecord, run=run.id, effect=Not("read"), status=_RAN)
        ]


def _size_of_offer(offer: Offer) -> int:
    tools = [(tool.name, tool.description, tool.parameters) for tool in offer.tools]
    return estimate(offer.instructions + json.dumps(tools, separators=(",", ":"), default=str))
