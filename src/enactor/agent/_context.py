"""Keeping what the model is sent within its context window."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from enactor._text import BYTES_PER_TOKEN
from enactor.agent._conversation import Conversation, Shortening
from enactor.agent._observations import Observer
from enactor.agent._prompts import Offer
from enactor.gate import Call, as_call
from enactor.journal import CallRecord, Not
from enactor.models import (
    ContextOverflow,
    Message,
    Model,
    Reply,
    Request,
    listed_window,
    model_name,
    stated_window,
)
from enactor.sandbox import shorten
from enactor.session import LiveSession, spell_call

_PIXELS_PER_TOKEN = 750  # Anthropic's figure; the others' are near it
_FRAMING = 6  # what a provider puts around each message
_REFERENCE = 45  # what is left of an observation
_WORTH_SHRINKING = 2 * _REFERENCE
_LATEST_SHARE = 0.75  # of the room, at most, for the turn whose results the model has yet to see
_OLD_SHARE = 0.5  # what is left for older turns: little, so that the next time is far off


@dataclass
class Plan:
    """Messages are named by their places in the whole conversation."""

    shrink: set[int] = field(default_factory=set)
    cut: dict[int, float] = field(default_factory=dict)  # with the part of each that stays
    drop: set[int] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.shrink or self.cut or self.drop)


def estimate(text: str) -> int:
    return len(text.encode(errors="replace")) // BYTES_PER_TOKEN


def size_of(message: Message) -> int:
    size = _FRAMING + estimate(message.text)
    if isinstance(message, Reply):
        size += sum(_FRAMING + estimate(call.name + call.arguments) for call in message.calls)
        return max(size, message.usage.output_tokens)  # which counts its reasoning too
    return size + sum(image.width * image.height for image in message.images) // _PIXELS_PER_TOKEN


def plan(messages: Mapping[int, Message], tasks: Collection[int], room: float) -> Plan:
    """Fit `messages` into `room`. The last of `tasks` stays, and is not counted."""
    chosen, sizes = Plan(), {place: size_of(message) for place, message in messages.items()}
    turns = list(_turns(messages, tasks))
    latest = turns.pop() if turns and max(messages) not in tasks else []
    old = [place for turn in turns for place in turn]

    def total(places: Iterable[int]) -> int:
        return sum(sizes[place] for place in places)

    def bulky(places: Iterable[int]) -> list[int]:
        observations = (p for p in places if p not in tasks and not isinstance(messages[p], Reply))
        return [place for place in observations if sizes[place] > _WORTH_SHRINKING]

    results = bulky(latest)
    spare = room * _LATEST_SHARE - total(latest) + total(results)
    for done, place in enumerate(sorted(results, key=sizes.__getitem__)):
        share = max(int(spare / (len(results) - done)), _REFERENCE)  # small results stay whole
        if sizes[place] > max(share, _WORTH_SHRINKING):
            chosen.cut[place], sizes[place] = share / sizes[place], share
        spare -= sizes[place]
    if latest and sizes[latest[0]] > max(
        room, total(old)
    ):  # a reply cannot be edited, only dropped
        chosen.drop.update(latest)
        chosen.cut, latest = {}, []

    excess = total(old) + total(latest) - room * _OLD_SHARE
    for place in bulky(old):
        if excess > 0:
            chosen.shrink.add(place)
            excess, sizes[place] = excess - sizes[place] + _REFERENCE, _REFERENCE

    excess = total(old) - min(room * _OLD_SHARE, room - total(latest))
    for turn in turns:
        if excess > 0:
            chosen.drop.update(turn)
            excess -= total(turn)
    return chosen


def _turns(messages: Mapping[int, Message], tasks: Collection[int]) -> Iterator[list[int]]:
    """A reply with its results. An earlier task goes with the last turn that worked on it."""
    turn: list[int] = []
    task: list[int] = []
    for place, message in messages.items():
        if place in tasks:
            if turn or task:
                yield turn + task
            turn, task = [], [place]
        elif isinstance(message, Reply) and turn:
            yield turn
            turn = [place]
        else:
            turn.append(place)
    if turn:
        yield turn


_GLIMPSE_CHARS = 60
_DOUBTS = {"unknown": " (outcome unknown)", "error": " (gave an error)"}


def reference(text: str, variable: str | None) -> str:
    glimpse = " ".join(text[:_GLIMPSE_CHARS].split())
    kept = f"; the result is in the variable `{variable}`" if variable else ""
    return f"[{len(text):,} characters removed{kept}. It began: {glimpse}...]"


def excerpt(text: str, chars: int, variable: str | None) -> str:
    remedy = f"All of it is in the variable `{variable}`" if variable else "Ask for less at a time"
    return f"{shorten(text, chars)}\n[Cut to fit the context window. {remedy}.]"


def _state_note(variables: Mapping[str, str], writes: Sequence[Call], chars: int) -> str:
    """Each of its two lists takes about `chars` at most."""
    lines = ["[Older results and turns were shortened or removed to fit the context window."]
    if variables:
        listed = _fitting((f"{name} ({kind})" for name, kind in variables.items()), chars)
        if rest := len(variables) - len(listed):
            listed.append(f"and {rest} more")
        lines.append(f"These variables are still live: {', '.join(listed)}.")
    if writes:
        lines.append(
            f"These calls have already run, so do not repeat them: {_runs(writes, chars)}."
        )
    return "\n".join(lines) + "]"


def _runs(writes: Sequence[Call], chars: int) -> str:
    spelled = (
        spell_call(c.tool, (), c.arguments) + _DOUBTS.get(c.status, "") for c in writes[::-1]
    )
    latest = _fitting(spelled, chars)[::-1]
    earlier = Counter(call.tool for call in writes[: len(writes) - len(latest)])
    return "; ".join([*(f"{count} earlier of {tool}" for tool, count in earlier.items()), *latest])


def _fitting(items: Iterable[str], chars: int) -> list[str]:
    texts = list(items)
    totals = accumulate(len(text) + 2 for text in texts)
    return [text for text, total in zip(texts, totals, strict=True) if total <= chars]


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
        room -= min(estimate(_state_note(variables, writes, chars)), room / 2)
        if not (chosen := plan(conversation.kept, conversation.tasks, room)):
            return False
        texts, parked, names = self._rewrite(chosen)
        # Those that the model named itself come first, in case the list is cut.
        variables |= {name: type(value).__name__ for name, value in parked.items()}
        results = {*conversation.parked, *parked}
        ordered = sorted(variables.items(), key=lambda item: item[0] in results)
        note = _state_note(dict(ordered), writes, chars)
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
                texts[place] = excerpt(whole, chars, variable)
            elif place not in chosen.drop:
                texts[place] = reference(whole, variable)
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


def size_of_request(request: Request) -> int:
    offer = Offer(request.instructions, tuple(request.tools))
    return _size_of_offer(offer) + sum(map(size_of, request.messages))


def _size_of_offer(offer: Offer) -> int:
    tools = [(tool.name, tool.description, tool.parameters) for tool in offer.tools]
    return estimate(offer.instructions + json.dumps(tools, separators=(",", ":"), default=str))
