"""Private data: values that tools exchange and that neither code nor the model ever sees.

A token is a keyed hash of its value, so equal values give equal tokens and a guess cannot be
checked without the key. The values themselves stay in the journal, under their conversation.
"""

import json
import re
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any, Self

from enactor._errors import EnactorError, JournalError, ToolError
from enactor.gate._execution import describe
from enactor.gate._json_text import map_quoted_fields
from enactor.guest.wire.values import decode, encode
from enactor.journal import (
    Journal,
    PrivateRecord,
    RunFilter,
    RunLog,
    RunRecord,
    RunSummary,
    list_runs,
)
from enactor.tools import Tool

_TOKEN = re.compile(r"<private:[0-9a-f]{16}>")
_LABEL = re.compile(r"[a-z_]+")
_SHORTEST_SOUGHT = 4  # a shorter value would match ordinary text
_SOUGHT_INSIDE_WORDS = 8
_SEQUENCES = (list, tuple, set, frozenset)


class UnknownToken(Exception):
    pass


class Vault:
    """The private values of one conversation."""

    def __init__(self, log: RunLog) -> None:
        self.log = log
        self._lock = threading.Lock()
        self._key = b""
        self._values: dict[str, bytes] = {}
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
        for run in self.log.journal.lineage(run_id):
            for record in self.log.journal.find(PrivateRecord, run=run.id):
                self._remember(record.token, record.value)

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
        """Plain data with a token in place of each of `fields`, at any depth."""
        if type(value) is dict:
            return {
                key: self._hide(item) if key in fields else self.mask(item, fields)
                for key, item in value.items()
            }
        if type(value) in _SEQUENCES:
            return type(value)(self.mask(item, fields) for item in value)
        if type(value) is str and value.lstrip()[:1] in ("{", "["):
            return self._mask_json(value, fields)
        return value

    def scrub(self, value: Any) -> Any:
        """Plain data without any private text that is known, wherever a tool repeats it."""
        return _map_text(value, self._scrub_text)

    def reveal(self, value: Any) -> Any:
        """Plain data with the real value for each token, also inside longer text."""
        return _map_text(value, self._reveal_text)

    def _hide(self, value: Any) -> Any:
        if type(value) in _SEQUENCES:  # one token for each, so that code can still count and join
            return type(value)(map(self._hide, value))
        if type(value) is dict:  # a tool that is given the record may repeat a part of it
            for text in _telling_texts(value):
                self._hide(text)
        is_token = type(value) is str and value in self._values
        return value if value is None or is_token else self.token_for(value)

    def _mask_json(self, text: str, fields: Collection[str]) -> str:
        try:
            data = json.loads(text)
        except ValueError:
            return text
        masked = self.mask(data, fields)
        return text if masked == data else json.dumps(masked, ensure_ascii=False)

    def _remember(self, token: str, data: bytes) -> None:
        self._values[token] = data
        value = decode(data)
        if type(value) in (dict, *_SEQUENCES, bytes, bool):
            return
        if len(str(value)) < _SHORTEST_SOUGHT:
            return
        for text in map(_lower, _spellings(str(value))):
            self._tokens.setdefault(text, token)
            lengths = {*self._lengths.get(text[:_SHORTEST_SOUGHT], ()), len(text)}
            self._lengths[text[:_SHORTEST_SOUGHT]] = sorted(lengths, reverse=True)

    def _scrub_text(self, text: str) -> str:
        lowered, parts, done = _lower(text), [], 0
        tokens = {match.start(): match.end() for match in _TOKEN.finditer(text)}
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

    def _reveal_text(self, text: str) -> Any:
        if _TOKEN.fullmatch(text):
            return self._value_of(text)
        return _TOKEN.sub(lambda match: str(self._value_of(match[0])), text)

    def _value_of(self, token: str) -> Any:
        if token not in self._values:
            raise UnknownToken(f"{token} is not a token of this conversation")
        return decode(self._values[token])


def without_private_data(
    vault: Vault, tool: Tool, outcome: bytes | str, error: BaseException | None
) -> bytes | str:
    """A call's encoded result, or the text of its error, as code and the model may see it."""

    def hide(field: str, item: Any) -> Any:
        return vault.mask({field: item}, [field])[field]

    try:
        if isinstance(outcome, bytes):
            value = decode(outcome)
            masked = vault.mask(value, tool.sensitive) if tool.sensitive else value
            masked = map_quoted_fields(masked, tool.sensitive, hide)
            if tool.sensitive and value and not any(f.encode() in outcome for f in tool.sensitive):
                fields = ", ".join(tool.sensitive)
                vault.log.warn(f"A result of {tool.name} lacks its sensitive fields: {fields}.")
            return encode(vault.scrub(masked))
        if tool.sensitive and not isinstance(error, ToolError):
            # It may quote a value that has no token yet, so the whole text becomes one.
            kind = type(error).__name__ if error else "its result cannot be sent"
            return f"{tool.name} failed: {kind}. Private details: {vault.token_for(outcome)}"
        return str(vault.scrub(map_quoted_fields(outcome, tool.sensitive, hide)))
    except (JournalError, RecursionError) as problem:
        return f"{tool.name} ran, but its result is withheld: {describe(problem)}"


def _map_text(value: Any, change: Callable[[str], Any]) -> Any:
    if type(value) is str:
        return change(value)
    if type(value) is dict:
        return {_map_text(key, change): _map_text(item, change) for key, item in value.items()}
    if type(value) in _SEQUENCES:
        return type(value)(_map_text(item, change) for item in value)
    return value


def _telling_texts(value: Any) -> Iterator[str]:
    """Not a lower-case word such as "home": hiding that everywhere would hide keys and labels."""
    if type(value) is str:
        if len(value) >= _SHORTEST_SOUGHT and not _LABEL.fullmatch(value):
            yield value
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
