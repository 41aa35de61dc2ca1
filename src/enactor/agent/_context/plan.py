"""Choosing what to leave out of a history. Sizes are estimates, in tokens."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from enactor.models import Message, Reply

BYTES_PER_TOKEN = 4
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
