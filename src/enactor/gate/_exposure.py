"""The rule: a call asks if untrusted text may have chosen one of its destinations.

Until a conversation is exposed, no planning model and no code has read such text, so only a sealed
token can carry it. Afterwards anything may. A destination must then be vouched for by a source,
which was written before: a task of the user's, a variable of theirs, or an open result.
"""

import contextlib
import copy
import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, Self

from enactor.gate._privacy import Vault, json_in
from enactor.guest.wire.tables import Table
from enactor.guest.wire.values import decode, encode
from enactor.journal import CallRecord, RunLog, SourceRecord
from enactor.tools import Entry, subschemas

_WORD = re.compile(r"(?:[^\s,;]|(?<=\d),(?=\d))+")
_QUOTED = re.compile(
    r"""(?<!\w)(?:"([^"\n]+)"|'([^'\n]+)'|`([^`\n]+)`|\u201c([^\u201d\n]+)\u201d)"""
)
_OPENING, _CLOSING = "([{<\"'`\u2018\u201c", ".:!?)]}>\"'`\u2019\u201d"
_AMOUNT = re.compile(r"[#$\u00a3\u00a5\u20ac]?(-?(?:\d{1,3}(?:,\d{3})+|\d{1,30})(?:\.\d{1,30})?)")
_ROW = "the row number {!r}"  # it vouches for no other number
_CONTAINERS = (list, tuple, set, frozenset)


class Exposure:
    """Of one conversation, with its child runs. Any thread may use it."""

    def __init__(self) -> None:
        self.cause: str | None = None
        self._sources: set[object] | None = None  # read only once a call needs them
        self._rehearsed: list[bytes] | None = None  # results that no journal has

    def load(self, log: RunLog, run_id: str) -> None:
        causes = (run.exposure for run in log.journal.conversation(run_id))
        self.cause = next(filter(None, causes), None)

    def for_rehearsal(self) -> Self:
        own = copy.copy(self)
        own._rehearsed = []
        return own

    def expose(self, log: RunLog, cause: str) -> None:
        """Call before anybody gets the text, so that the journal never has it without this."""
        if log.run.exposure is None:
            log.note_exposure(cause)
        self.cause = self.cause or cause

    def note_answer(self, call: CallRecord) -> None:
        call.after_exposure = self.cause is not None
        if self._rehearsed is not None and call.result and not call.after_exposure:
            self._rehearsed.append(call.result)

    def note_variables(self, log: RunLog, variables: Mapping[str, Any]) -> None:
        import hashlib

        data = encode([*variables.values()])
        log.save(SourceRecord(log.run.id, hashlib.sha256(data).hexdigest(), data), size=len(data))
        self.forget_sources()

    def forget_sources(self) -> None:
        """The user has added one."""
        self._sources = None

    def vouches_for(self, log: RunLog, value: Any) -> bool:
        if (sources := self._sources) is None:
            sources = self._sources = {*self._read_sources(log)}
        return _key(value) in sources

    def _read_sources(self, log: RunLog) -> Iterator[object]:
        log.flush()
        runs = log.journal.conversation(log.run.id)
        ids = [run.id for run in runs]
        stored = log.journal.values(SourceRecord, ["value"], run=ids)
        stored += log.journal.values(
            CallRecord, ["result"], run=ids, status="ok", after_exposure=False
        )
        yield from _keys_in([run.task for run in runs if not run.delegator])
        for data in (*(data for (data,) in stored), *(self._rehearsed or ())):
            yield from _keys_in(decode(data))


def taint_of(
    entry: Entry,
    given: Mapping[str, Any],
    call: CallRecord,
    vault: Vault,
    exposure: Exposure | None,
    log: RunLog,
) -> str | None:
    """For a call's record. `exposure` is None if the call was chosen before there was any.

    It quotes no value, since a model may be told.
    """
    taint, validated = {}, decode(call.arguments or b"")

    def is_vouched(value: Any) -> bool:
        assert exposure
        return all(exposure.vouches_for(log, part) for part in _parts(value, _fields_of(entry)))

    for name in filter(entry.is_destination, given):
        if entry.opens(name) and vault.has_sealed and (origins := vault.origins(given[name])):
            taint[name] = f"comes from untrusted text: {' and '.join(origins[:3])}"
        elif exposure and not (
            is_vouched(given[name]) or (name in validated and is_vouched(validated[name]))
        ):
            taint[name] = (
                f"may come from untrusted text: it was chosen after {exposure.cause}, and is not "
                "in the task, the variables or a result from before that"
            )
    return json.dumps(taint) if taint else None


def reason_for(taint: str | None) -> str | None:
    """As JSON, an argument's name cannot pass for our words."""
    if taint is None:
        return None
    return " ".join(f"{json.dumps(name)} {why}." for name, why in json.loads(taint).items())


def _fields_of(entry: Entry) -> set[str]:
    return {
        key for part in subschemas(entry.tool.input_schema) for key in part.get("properties", ())
    }


def _parts(value: Any, fields: set[str]) -> Iterator[Any]:
    """Each must be vouched for: also a key, such as an account, unless the schema names it."""
    if type(value) is Table:  # its columns' names count even if it has no rows
        yield from _parts([name for name in value.layout.names if name not in fields], fields)
        numbers = value.row_number_keys()
        for row in value.rows(whole=True):
            yield from (_ROW.format(row.pop(key)) for key in numbers)
            yield from _parts([*row.values()], fields)
    elif type(value) is dict:
        yield from _parts([[key for key in value if key not in fields], *value.values()], fields)
    elif type(value) in _CONTAINERS:
        for item in value:
            yield from _parts(item, fields)
    elif value is not None and value != "":
        yield value


def _key(value: Any) -> object:
    """Equal for the same amount, however it is typed. Not for True and 1."""
    if type(value) in (int, float, Decimal):
        amount = Decimal(repr(value) if type(value) is float else value)
        return amount if amount.is_finite() else str(amount)
    return value if type(value) in (str, bytes) else (value,) if type(value) is bool else str(value)


def _keys_in(value: Any) -> Iterator[object]:
    if type(value) is Table:
        yield from _keys_in([value.layout.names, [[*row.values()] for row in value.rows()]])
        yield from map(_ROW.format, range(len(value)))
    elif type(value) in (dict, *_CONTAINERS):
        for item in value.items() if type(value) is dict else value:
            yield from _keys_in(item)
    elif type(value) is str:
        yield from _words_of(value)
        with contextlib.suppress(RecursionError):
            yield from _keys_in(json_in(value))
    elif value is not None:
        yield _key(value)
        if type(value) is int and value.bit_length() < 200:  # an id, which a tool may take as text
            yield str(value)


def _words_of(text: str) -> Iterator[object]:
    yield text
    yield from ("".join(groups) for groups in _QUOTED.findall(text))
    for word in {*_WORD.findall(text), *text.split()}:
        bare = word.lstrip(_OPENING).rstrip(_CLOSING)
        yield from (word, bare, word.removesuffix("."))
        if amount := _AMOUNT.fullmatch(bare):
            yield from (amount[1], Decimal(amount[1].replace(",", "")))
        elif "://" in bare and bare.count("/") == 2:  # a client adds the slash
            yield f"{bare}/"
