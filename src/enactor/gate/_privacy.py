"""The vault: values that tools exchange, of which code and the model see only tokens.

A private value's token is a keyed hash, so equal values give equal tokens and a guess cannot be
checked without the key. A sealed value's is random, and says nothing at all. The values themselves
stay in the journal, under their conversation.
"""

import contextlib
import copy
import json
import os
import re
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

from enactor._errors import EnactorError, JournalError, ToolError
from enactor.gate._execution import describe
from enactor.gate._field_names import map_declared_fields
from enactor.gate._json_text import map_quoted_fields
from enactor.guest.wire.tables import Table
from enactor.guest.wire.values import decode, encode
from enactor.journal import (
    CallRecord,
    Journal,
    PrivateRecord,
    RunFilter,
    RunLog,
    RunRecord,
    RunSummary,
    list_runs,
)
from enactor.tools import Tool, to_text

_TOKEN = re.compile(r"<private:[0-9a-f]{16}>")
_ANY_TOKEN = re.compile(r"<(?:private|sealed):[0-9a-f]{16}>")
# Also as a URL quotes it, and as code may have damaged it.
_SEALED = re.compile(r"<sealed:[0-9a-f]+>?|%3Csealed(?::|%3A)([0-9a-f]{16})%3E", re.IGNORECASE)
_LABEL = re.compile(r"[a-z_]+")
_SHORTEST_SOUGHT = 4  # a shorter value would match ordinary text
_SOUGHT_INSIDE_WORDS = 8
_SEQUENCES = (list, tuple, set, frozenset)


class UnknownToken(Exception):
    pass


class CannotOpen(ValueError):
    """Its text quotes no value."""


class Vault:
    """The private and the sealed values of one conversation. It is true if it has private ones."""

    def __init__(self, log: RunLog) -> None:
        self.log = log
        self._lock = threading.Lock()
        self._key = b""
        self._values: dict[str, bytes] = {}
        self._sealed: dict[str, PrivateRecord] = {}
        self._tokens: dict[str, str] = {}  # by the value's text, in lower case
        self._lengths: dict[str, list[int]] = {}  # of those texts, by their first characters

    @classmethod
    def of(cls, journal: Journal, run: RunRecord) -> Self:
        """The values that the journal holds of a run, and of those that it continues."""
        vault = cls(RunLog(journal, run))
        vault.load(run.id)
        return vault

    def __bool__(self) -> bool:
        return bool(self._values)

    def load(self, run_id: str) -> None:
        journal = self.log.journal
        for record in journal.find(PrivateRecord, run=[r.id for r in journal.conversation(run_id)]):
            if record.origin:
                self._sealed[record.token] = record
            else:
                self._remember(record.token, record.value)

    def shared_with(self, log: RunLog) -> Self:
        """The same values, for a child run, which keeps those that it adds in its own log."""
        shared = copy.copy(self)
        shared.log = log
        return shared

    @property
    def has_sealed(self) -> bool:
        return bool(self._sealed)

    def seal(self, value: Any, origin: str) -> str:
        record = PrivateRecord(self.log.run.id, _fresh_token(), encode(value), origin)
        self.log.save(record, size=len(record.value))
        self._sealed[record.token] = record
        return record.token

    def origins(self, value: Any, *, is_strict: bool = False) -> list[str]:
        """Of the sealed values in plain data. A damaged token raises `UnknownToken`.

        If it `is_strict`, so does one that was never made. Else that may be others' text.
        """
        found: dict[str, None] = {}
        for match in (match for text in _texts_in(value) for match in _SEALED.finditer(text)):
            if record := self._record_of(match):
                found[record.origin or ""] = None
            elif is_strict or self._is_damaged(match[0]):
                raise UnknownToken(
                    f"{match[0][:40]} is not a sealed token of this conversation. Pass a token "
                    "whole and unchanged"
                )
        return [*found]

    def _is_damaged(self, text: str) -> bool:
        is_telling = len(text) >= len("<sealed:") + 6
        return is_telling and any(token.startswith(text.lower()) for token in [*self._sealed])

    def open(self, value: Any) -> Any:
        """Plain data with the real value for each sealed token. Private values stay tokens.

        Raises `CannotOpen`.
        """
        if not self._sealed:
            return value
        return _map_text(value, self._open_text, self._open_bytes, may_merge=False)

    def open_within(self, text: str) -> str:
        """`open`, for text that must stay text."""
        return _SEALED.sub(self._text_for, text)

    def reseal(self, text: str, arguments: Any) -> str:
        """`text` with a token wherever it quotes one of the sealed values of `arguments`."""
        matches = (match for each in _texts_in(arguments) for match in _SEALED.finditer(each))
        tokens = {
            spelling: record.token
            for record in filter(None, map(self._record_of, matches))
            for part in _texts_in(self._real(record))
            if len(part) >= _SHORTEST_SOUGHT
            # A `repr` escapes an apostrophe only if the longer text has both kinds of quote.
            for spelling in (*_spellings(part), repr(f'"{part}')[2:-1])
            if spelling in text
        }
        longest_first = "|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))
        return re.sub(longest_first, lambda found: tokens[found[0]], text) if tokens else text

    def token_for(self, value: Any) -> str:
        import hmac

        data = encode(value)
        with self._lock:
            self._key = self._key or self.log.journal.token_key()
            token = f"<private:{hmac.digest(self._key, data, 'sha256')[:8].hex()}>"
            if token not in self._values:
                self.log.save(PrivateRecord(self.log.run.id, token, data))
                self._remember(token, data)
        return token

    def mask(self, value: Any, fields: Collection[str]) -> Any:
        """Plain data with a private token in place of each of `fields`."""
        return map_fields(value, fields, lambda _, item: self._hide(item))

    def scrub(self, value: Any) -> Any:
        """Plain data without any private text that is known, wherever a tool repeats it."""
        return _map_text(value, self._scrub_text)

    def scrub_echoes(self, value: Any, arguments: Any) -> Any:
        """A result without the numbers, dates and the like whose tokens `arguments` hold.

        Only those: any other number may equal a private one by chance, and must stay a number.
        """
        given = {token for text in _texts_in(arguments) for token in _TOKEN.findall(text)}
        tokens = {text: token for text, token in self._tokens.copy().items() if token in given}

        def token_of(value: Any) -> str | None:
            if value is None or type(value) in (str, bytes, bool, dict, Table, *_SEQUENCES):
                return None
            if type(value) is int and value.bit_length() > 200:  # it may have no decimal form
                return None
            text = _lower(str(value))
            return tokens.get(text) or tokens.get(text.removesuffix(".0"))

        def holds(value: Any) -> bool:
            if type(value) in (dict, *_SEQUENCES):
                return any(map(holds, value.items() if type(value) is dict else value))
            return token_of(value) is not None

        def mapped(value: Any) -> Any:
            if type(value) is dict:
                return {mapped(key): mapped(item) for key, item in value.items()}
            if type(value) in _SEQUENCES:
                return type(value)(map(mapped, value))
            if type(value) is Table:
                rows = value.rows(whole=True)
                names = {name for row in rows for name in row if holds(row[name])}
                return value.changed(mapped, fields=names, change_field=lambda _, c: mapped(c))
            return token_of(value) or value

        return mapped(value) if tokens else value

    def reveal(self, value: Any) -> Any:
        """Plain data with the real value for each token, also inside longer text."""
        return _map_text(value, self._reveal_text)

    def _hide(self, value: Any) -> Any:
        if type(value) is Table:
            value = value.rows()
        if type(value) in _SEQUENCES:  # one token for each, so that code can still count and join
            return type(value)(map(self._hide, value))
        if type(value) is dict:  # a tool that is given the record may repeat a part of it
            for text in _telling_texts(value):
                self._hide(text)
        is_token = type(value) is str and value in self._values
        return value if value is None or is_token else self.token_for(value)

    def _remember(self, token: str, data: bytes) -> None:
        self._values[token] = data
        value = decode(data)
        if type(value) in (dict, *_SEQUENCES, bytes, bool, Table):
            return
        if len(str(value)) < _SHORTEST_SOUGHT:
            return
        for text in map(_lower, _spellings(str(value))):
            self._tokens.setdefault(text, token)
            lengths = {*self._lengths.get(text[:_SHORTEST_SOUGHT], ()), len(text)}
            self._lengths[text[:_SHORTEST_SOUGHT]] = sorted(lengths, reverse=True)

    def _scrub_text(self, text: str) -> str:
        lowered, parts, done = _lower(text), [], 0
        tokens = {match.start(): match.end() for match in _ANY_TOKEN.finditer(text)}
        at = 0
        while at <= len(text) - _SHORTEST_SOUGHT:
            if at in tokens:
                at = tokens[at]
            elif lowered[at : at + _SHORTEST_SOUGHT] in self._lengths and (
                found := self._known_at(lowered, at)
            ):
                parts += [text[done:at], self._tokens[found]]
                at = done = at + len(found)
            else:
                at += 1
        return "".join([*parts, text[done:]])

    def _known_at(self, text: str, at: int) -> str | None:
        for length in self._lengths[text[at : at + _SHORTEST_SOUGHT]]:
            candidate = text[at : at + length]
            in_word = (at and text[at - 1].isalnum()) or text[
                at + length : at + length + 1
            ].isalnum()
            if candidate in self._tokens and (
                len(candidate) >= _SOUGHT_INSIDE_WORDS or not in_word
            ):
                return candidate
        return None

    def _record_of(self, match: re.Match[str]) -> PrivateRecord | None:
        return self._sealed.get(f"<sealed:{match[1]}>" if match[1] else match[0])

    def _real(self, record: PrivateRecord) -> Any:
        """A value in it may have become private since it was sealed."""
        return self.scrub(decode(record.value)) if self else decode(record.value)

    def _open_text(self, text: str) -> Any:
        if record := self._sealed.get(text):
            return self._real(record)
        if not _SEALED.search(text):
            return text
        if (data := json_in(text)) is not None:  # or a quote in the value could add a field
            return to_text(self.open(data))
        return self.open_within(text)

    def _open_bytes(self, data: bytes) -> bytes:
        if b"sealed" not in data:
            return data
        opened = self._open_text(data.decode(errors="surrogateescape"))
        if type(opened) is bytes:
            return opened
        return (opened if type(opened) is str else to_text(opened)).encode(errors="surrogateescape")

    def _text_for(self, match: re.Match[str]) -> str:
        from urllib.parse import quote

        if not (record := self._record_of(match)):
            return match[0]
        value = self._real(record)
        text = to_text(value) if type(value) in (str, dict, *_SEQUENCES, Table) else str(value)
        return quote(text, safe="") if match[1] else text

    def _reveal_text(self, text: str) -> Any:
        if _TOKEN.fullmatch(text):
            return self._value_of(text)
        return _TOKEN.sub(lambda match: str(self._value_of(match[0])), text)

    def _value_of(self, token: str) -> Any:
        if token not in self._values:
            raise UnknownToken(f"{token} is not a token of this conversation")
        return decode(self._values[token])


def without_private_data(
    vault: Vault,
    tool: Tool,
    call: CallRecord,
    outcome: bytes | str,
    made: Any,
    error: BaseException | None,
) -> bytes | str:
    """A call's encoded result, or the text of its error, as code and the model may see it.

    `made` is the object that the tool returned.
    """
    found = set[str]()

    def hide(field: str, item: Any) -> Any:
        found.add(field)
        return vault.mask({field: item}, [field])[field]

    try:
        if isinstance(outcome, bytes):
            value = decode(outcome)
            masked = map_declared_fields(value, made, tool.sensitive, hide)
            masked = map_fields(masked, tool.sensitive, hide) if tool.sensitive else masked
            masked = map_quoted_fields(masked, tool.sensitive, hide)
            if tool.sensitive and value and not found:
                fields = ", ".join(tool.sensitive)
                vault.log.warn(f"A result of {tool.name} lacks its sensitive fields: {fields}.")
            if tool.reveals and call.revealed and call.arguments:
                masked = vault.scrub_echoes(masked, decode(call.arguments))
            return encode(vault.scrub(masked))
        if tool.sensitive and not isinstance(error, ToolError):
            # It may quote a value that has no token yet, so the whole text becomes one.
            kind = type(error).__name__ if error else "its result cannot be sent"
            return f"{tool.name} failed: {kind}. Private details: {vault.token_for(outcome)}"
        return str(vault.scrub(map_quoted_fields(outcome, tool.sensitive, hide)))
    except (JournalError, RecursionError) as problem:
        return f"{tool.name} ran, but its result is withheld: {describe(problem)}"


def _fresh_token() -> str:
    return f"<sealed:{os.urandom(8).hex()}>"


def map_fields(value: Any, fields: Collection[str], change: Callable[[str, Any], Any]) -> Any:
    """Plain data with each of `fields` changed: at any depth, and also inside JSON text."""
    if type(value) is dict:
        return {
            key: change(key, item) if key in fields else map_fields(item, fields, change)
            for key, item in value.items()
        }
    if type(value) in _SEQUENCES:
        return type(value)(map_fields(item, fields, change) for item in value)
    if type(value) is Table:
        inside = partial(map_fields, fields=fields, change=change)
        return value.changed(inside, fields=fields, change_field=change)
    if (data := json_in(value)) is not None and (new := map_fields(data, fields, change)) != data:
        return json.dumps(new, ensure_ascii=False)
    return value


def json_in(value: object) -> Any:
    """The list or dict that a text holds, if it is that and nothing else."""
    if type(value) is str and value.lstrip()[:1] in ("{", "["):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return None


def _map_text(
    value: Any,
    change: Callable[[str], Any],
    change_bytes: Callable[[bytes], bytes] = bytes,
    *,
    may_merge: bool = True,
) -> Any:
    def mapped(value: Any) -> Any:
        if type(value) is str:
            return change(value)
        if type(value) is dict:
            changed = {as_key(key): mapped(item) for key, item in value.items()}
            if len(changed) < len(value) and not may_merge:
                raise CannotOpen(
                    "two keys of a dict are sealed tokens for the same value. Each token is new, "
                    "so code cannot group or count by them: use a list of pairs"
                )
            return changed
        if type(value) in (set, frozenset):
            return type(value)(map(as_key, value))
        if type(value) in _SEQUENCES:
            return type(value)(map(mapped, value))
        if type(value) is Table:
            return value.changed(mapped, rename=as_key)
        return change_bytes(value) if type(value) is bytes else value

    def as_key(key: Any) -> Any:
        try:
            hash(changed := mapped(key))
        except TypeError:  # a token for a record
            return to_text(changed)
        return changed

    return mapped(value)


def _texts_in(value: Any) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif type(value) is bytes and b"sealed" in value:
        yield value.decode("latin-1")
    elif type(value) is Table:
        yield from _texts_in([*value.texts()])
    elif type(value) in (dict, *_SEQUENCES):
        for item in value.items() if type(value) is dict else value:
            yield from _texts_in(item)


def _telling_texts(value: Any) -> Iterator[str]:
    """Not a lower-case word such as "home": hiding that everywhere would hide keys and labels."""
    if type(value) is str:
        if len(value) >= _SHORTEST_SOUGHT and not _LABEL.fullmatch(value):
            yield value
    elif type(value) is Table:
        yield from _telling_texts(value.rows())
    elif type(value) in (dict, *_SEQUENCES):
        for item in value.values() if type(value) is dict else value:
            yield from _telling_texts(item)


def _spellings(text: str) -> set[str]:
    """As it stands, and as JSON, a `repr` or a URL would quote it."""
    from urllib.parse import quote, quote_plus

    literals = json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text)
    data = text.encode(errors="surrogatepass")
    return {text, *(each[1:-1] for each in literals), quote(data), quote_plus(data)}


def _lower(text: str) -> str:
    """With every character left in its place. Only the dotted capital I grows when lowered."""
    return text.replace("\u0130", "i").lower()


def public_runs(journal: Journal, wanted: RunFilter, limit: int) -> list[RunSummary]:
    runs = list_runs(journal, wanted, limit)
    return [replace(run, task=run.task and _public_task(journal, run)) for run in runs]


def _public_task(journal: Journal, run: RunSummary) -> str | None:
    try:
        vault = Vault.of(journal, journal.run(run.id))
    except EnactorError:  # opening this run says why
        return None
    return str(vault.scrub(run.task)) if vault else run.task
