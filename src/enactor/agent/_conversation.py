"""The messages of a run, and of the runs that it continues, kept in step with the journal."""

import dataclasses
import time
from typing import Any

from enactor._errors import JournalError
from enactor.agent import _feedback as feedback
from enactor.guest.wire.images import GIVEN
from enactor.guest.wire.values import decode, encode
from enactor.journal import CallRecord, MessageKind, MessageRecord, RunLog
from enactor.models import Image, Message, Reply, ToolCall, ToolResult, Usage, UserMessage

_OPTIONAL = ("images", "sources")
_EXTRAS = ("parked", "call", "files", "inputs")


@dataclasses.dataclass(frozen=True)
class Shortening:
    """A change to what the model is sent. Messages are named by their places in `messages`."""

    texts: dict[int, str]
    dropped: list[int]
    note: str  # it follows the latest message, until the next shortening
    variables: dict[int, str]  # that now hold results
    windows: dict[str, int]  # learnt from a refusal, by the model's name
    images: dict[int, int] = dataclasses.field(default_factory=dict)  # how many stay, if any


class Conversation:
    def __init__(self, log: RunLog) -> None:
        self._log = log
        self.messages: list[Message] = []  # whole
        self.kept: dict[int, Message] = {}  # as shortened, by their places in `messages`
        self.cut_unread: dict[int, str] = {}  # texts that were shortened before they were sent
        self._read = 0  # how many messages the model has replied to
        self.tasks: list[int] = []
        self.calls: dict[int, list[Any]] = {}  # the journal's keys for typed results
        self.variables: dict[int, str] = {}  # the names of parked results
        self.windows: dict[str, int] = {}
        self.shortened_at = 0  # how many messages there were then
        self._note = ""
        self.parked: dict[str, Any] = {}  # large results that the model has only as variables
        self.given: dict[str, list[bytes]] = {}  # the latest task's images, to assign in code
        self.inputs: dict[str, tuple[Any, int]] = {}  # the user's variables, each with its `since`
        self.steers: dict[int, list[str]] = {}  # Enactor's lines, by the messages that they follow
        self.step = 0  # this run's latest model turn
        self.usage = Usage()
        self.began = time.time()
        self._count = 0
        self._unsaved: list[MessageRecord] = []
        if log.run.parent:
            for run in log.journal.lineage(log.run.parent):
                self._load(run.id)
                self._close_open_calls()
        self.step, self.usage, self._count = 0, Usage(), 0
        self._load(log.run.id)

    def follow_up(self, log: RunLog) -> "Conversation":
        """Go on as the next run's, in place of reading all the earlier ones again."""
        self._close_open_calls()
        self._log, self.step, self.usage = log, 0, Usage()
        return self

    @property
    def is_new(self) -> bool:
        """This run has not said anything yet."""
        return not self._count

    @property
    def open_reply(self) -> Reply | None:
        """A reply that was paid for, and not yet acted on to the end."""
        last = self.messages[-1] if self._count else None
        return last if isinstance(last, Reply) else None

    @property
    def was_just_shortened(self) -> bool:
        return self.shortened_at == len(self.messages)

    def shown(self) -> list[Message]:
        """What the model is sent."""
        kept, shown = dict(self.kept), []
        if self._note:
            place = max(place for place in kept if place < self.shortened_at)
            kept[place] = _with_line(kept[place], self._note)
        for place, message in kept.items():
            if not (steer := "\n".join(f"[{line}]" for line in self.steers.get(place, ()))):
                shown.append(message)
            elif isinstance(message, UserMessage):
                shown.append(_with_line(message, steer))
            else:  # not inside a result, where a model should obey nothing
                shown += [message, UserMessage(steer)]
        return shown

    def add(
        self,
        message: Message,
        *,
        seconds: float = 0,
        parked: Any = None,
        call: CallRecord | None = None,
        files: list[bytes] | None = None,
        inputs: dict[str, tuple[Any, int]] | None = None,
    ) -> None:
        """It is not in the journal until `commit`. `call` is what a typed result came from."""
        extras = {"parked": parked, "call": call and [call.run, call.action, call.number]}
        extras = {
            name: value
            for name, value in (extras | {"files": files, "inputs": inputs}).items()
            if value
        }
        self._take(message, extras)
        fields = dataclasses.asdict(message)
        fields = {name: value for name, value in fields.items() if value or name not in _OPTIONAL}
        self._record(_kind_of(message), fields | extras, seconds)

    def steer(self, text: str) -> None:
        """Add a line after the latest message, which the model has not been sent yet."""
        self._take_steer(text)
        self._record("steer", {"text": text})

    def tell_once(self, text: str) -> None:
        """`steer`, unless the model still has the same line."""
        if not any(text in lines for place, lines in self.steers.items() if place in self.kept):
            self.steer(text)

    def shorten(self, shortening: Shortening, parked: dict[str, Any]) -> None:
        self._apply(shortening, parked)
        self._record("shortening", dataclasses.asdict(shortening) | {"parked": parked})

    def commit(self) -> None:
        self._log.save_together(self.take_unsaved())
        self._log.flush()

    def take_unsaved(self) -> list[MessageRecord]:
        records, self._unsaved = self._unsaved, []
        return records

    def _record(self, kind: MessageKind, fields: dict[str, Any], seconds: float = 0) -> None:
        run_id, body, started = self._log.run.id, encode(fields), time.time() - seconds
        record = MessageRecord(run_id, self._count, self.step, kind, body, started, seconds)
        self._unsaved.append(record)

    def _load(self, run_id: str) -> None:
        for record in self._log.journal.find(MessageRecord, run=run_id):
            self.began = min(self.began, record.started)
            try:
                if record.kind == "shortening":
                    fields = decode(record.body)
                    parked = fields.pop("parked")
                    self._apply(Shortening(**fields), parked)
                elif record.kind == "steer":
                    self._take_steer(decode(record.body)["text"])
                else:
                    self._take(*read_message(record))
            except (AttributeError, KeyError, TypeError, ValueError):
                raise _damaged(record) from None

    def _take_steer(self, text: str) -> None:
        self.steers.setdefault(len(self.messages) - 1, []).append(text)
        self._count += 1

    def _apply(self, shortening: Shortening, parked: dict[str, Any]) -> None:
        for place, text in shortening.texts.items():
            self.kept[place] = _shortened(self.messages[place], text, shortening.images.get(place))
            if place > self._read:
                self.cut_unread[place] = text
        for place in shortening.dropped:
            del self.kept[place]
        self._note, self.shortened_at = shortening.note, len(self.messages)
        self.parked |= parked
        self.variables |= shortening.variables
        self.windows |= shortening.windows
        self._count += 1

    def _take(self, message: Message, extras: dict[str, Any]) -> None:
        place = len(self.messages)
        self.messages.append(message)
        self.kept[place] = message
        if not self._count:
            self.tasks.append(place)
        self._count += 1
        for name, value in extras.get("parked", {}).items():
            self.parked[name], self.variables[place] = value, name
        self.inputs |= extras.get("inputs", {})
        if "files" in extras:
            self.given = {f"{GIVEN}{place}": extras["files"]}
        if "call" in extras:
            self.calls[place] = extras["call"]
        if isinstance(message, Reply):
            self._read = place
            self.step += 1
            self.usage += message.usage

    def _close_open_calls(self) -> None:
        """Providers refuse a history in which a call has no result."""
        if reply := self.open_reply:
            for call in reply.calls:
                self._take(ToolResult(call.id, call.name, feedback.NO_RESULT, True), {})
        self._count = 0  # the next message is the next run's task


def read_message(record: MessageRecord) -> tuple[Message, dict[str, Any]]:
    fields = decode(record.body)
    extras = {name: fields.pop(name) for name in _EXTRAS if name in fields}
    try:
        if record.kind == "reply":
            calls = [ToolCall(**call) for call in fields["calls"]]
            return Reply(**fields | {"calls": calls, "usage": Usage(**fields["usage"])}), extras
        fields["images"] = [Image(**image) for image in fields.get("images", ())]
        return (UserMessage if record.kind == "user" else ToolResult)(**fields), extras
    except (KeyError, TypeError):
        raise _damaged(record) from None


def _with_line(message: Message, line: str) -> Message:
    return dataclasses.replace(message, text=f"{message.text}\n\n{line}")


def _damaged(record: MessageRecord) -> JournalError:
    return JournalError(
        f"Cannot read the journal: the run {record.run} is damaged, in message "
        f"{record.number}. Restore a copy of the journal, or start a new run."
    )


def _shortened(whole: Message, text: str, images: int | None) -> Message:
    if isinstance(whole, Reply):
        return dataclasses.replace(whole, text=text)
    kept = whole.images[: images or 0]
    if gone := len(whole.images) - len(kept):
        text += f"\n[{gone} image(s) removed to fit the context window.]"
    if isinstance(whole, ToolResult):
        whole = dataclasses.replace(whole, sources=())
    return dataclasses.replace(whole, text=text, images=kept)


def _kind_of(message: Message) -> MessageKind:
    if isinstance(message, Reply):
        return "reply"
    return "user" if isinstance(message, UserMessage) else "result"
