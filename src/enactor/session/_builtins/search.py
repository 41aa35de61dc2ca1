"""`search_tools`: how a model finds the other tools, and what they have returned before."""

import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from enactor._errors import ToolError, UsageError
from enactor.gate import Policy, caution, current_asker
from enactor.guest.wire.values import decode
from enactor.journal import Caller, CallRecord, RunLog, damaged_column
from enactor.tools import (
    NAME,
    Document,
    Entry,
    SearchContract,
    Tool,
    ToolSearch,
    Toolset,
    fields_of,
    restricts,
    shape_of,
    words,
)

if TYPE_CHECKING:
    from enactor.tools import Embedder, Index


_SAMPLES = 3
_MAX_RESULT_BYTES = 5_000_000


def past_shape(log: RunLog, entry: Entry) -> str | None:
    """None if the tool says what it returns, or has not returned of late."""
    if declares_result(entry) or entry.tool.untrusted is True:
        return None
    latest = log.journal.latest_results(entry.name, _SAMPLES, _MAX_RESULT_BYTES)
    calls = [call for call in latest if not damaged_column(call)]  # they may be of other runs
    fields = fields_of(entry)
    vocabulary = words(f"{fields.name} {fields.description} {fields.parameters}")
    shapes = (
        shape_of(
            decode(call.result), vocabulary, decode(call.arguments), is_own=call.run == log.run.id
        )
        for call in calls
        if call.result and call.arguments and not _may_be_untrusted(call, entry, log)
    )
    # An empty result says least, and one whose keys are hidden little more.
    return max(shapes, key=lambda shape: (shape.count(":"), len(shape)), default=None)


def _may_be_untrusted(call: CallRecord, entry: Entry, log: RunLog) -> bool:
    """Another run may have been shown such a result unsealed, and then others chose its keys."""
    is_own = call.run == log.run.id
    return b"<sealed:" in call.request or bool(entry.tool.untrusted and not is_own)


def declares_result(entry: Entry) -> bool:
    """A bare `dict` or `list[dict]` says nothing of the fields, so it does not count."""
    schema = entry.tool.output_schema
    while isinstance(schema, dict) and schema.get("type") in ("array", "object"):
        if schema.keys() & {"properties", "prefixItems"}:
            return True
        schema = schema.get("items" if schema["type"] == "array" else "additionalProperties")
    return isinstance(schema, dict) and bool(schema)


_TIMEOUT = 1800  # a first search may have to download a model and embed every tool
_MAX_QUERY_CHARS = 10_000


class Finder:
    """The search of one setup. The index is made at the first search, and after any change."""

    def __init__(self, options: ToolSearch, policy: Policy) -> None:
        self.options = options
        self.tools = Toolset(())  # the toolbox keeps it current
        # Each is asked at every search for more to find, so it must be quick.
        self.extras: list[Callable[[], Sequence[Document]]] = []
        self.tool = Tool(
            NAME, self._serve, SearchContract(), {"effect": "read", "timeout": _TIMEOUT}
        )
        self._policy = policy
        self._lock = threading.Lock()
        self._indexed: list[Entry | Document] = []
        self._index: Index | None = None
        self._embedder: Embedder | None = None

    def find(
        self, query: str, limit: int, caller: Caller, log: RunLog | None = None
    ) -> list[dict[str, Any]]:
        """What `caller` needs to call the best matches. `log` gives the shapes of results."""
        usable = (item for item in self._ranked(query) if self.may_use(item, caller))
        found = []
        for item in islice(usable, min(limit, 2**31)):
            if isinstance(item, Document):
                typed = {"description": item.text, "read_with": item.reader}
                shown = {"stub": item.stub} if caller == "code" else typed
                found.append({"name": item.name, **shown})
            else:
                shape = past_shape(log, item) if log else None
                as_found = _for_code if caller == "code" else _typed
                found.append(as_found(item, caution(self._policy, item), shape))
        return found

    def may_use(self, item: Entry | Document, caller: Caller) -> bool:
        if isinstance(item, Document):
            reader = self.tools.find(item.reader) if item.reader else None
            return self.may_use(reader, caller) if reader else caller == "code"
        is_denied = any(restricts(glob, item) for glob in self._policy.deny)
        return caller in item.tool.allowed_callers and not is_denied

    def _serve(self, query: str, limit: int) -> list[dict[str, Any]]:
        asker = current_asker.get()
        log, caller = asker.account.log, asker.call.caller
        log.flush()  # so that the journal has the results of this very action
        try:
            return self.find(query, limit, caller, log)
        except UsageError as error:
            # The user must put it right, and may not see the model's errors.
            log.warn(f"search_tools failed: {error}")
            raise ToolError(str(error)) from None

    def _ranked(self, query: str) -> Iterator[Entry | Document]:
        tools, query = self.tools, query.strip()[:_MAX_QUERY_CHARS]
        documents = [document for extra in self.extras for document in extra()]
        items: list[Entry | Document] = [*tools, *documents]
        if not (query and items):  # with no words to go by, a search is a listing
            return iter(items)
        with self._lock:
            if self._index is None or items != self._indexed:
                self._index, self._indexed = self._make_index(items), items
            order = self._index.rank(query)
        named: list[Entry | Document] = [each for each in documents if each.name == query]
        if (entry := tools.find(query)) and entry not in tools.builtins:
            named.insert(0, entry)
        return chain(named, (items[at] for at in order if items[at] not in named))

    def _make_index(self, items: list[Entry | Document]) -> "Index":
        from enactor.tools import Embedder, Index

        if self._embedder is None and self.options.embeddings is not None:
            self._embedder = Embedder(self.options.embeddings)
        return Index([fields_of(item) for item in items], self._embedder)


def _for_code(entry: Entry, remark: str, shape: str | None) -> dict[str, Any]:
    from enactor.tools import render_stubs

    stub = render_stubs([entry], lambda _: remark) if remark else entry.stub
    stub += f"\n    # Has returned: {shape}" if shape else ""
    return {"name": entry.python_name, "stub": stub}


def _typed(entry: Entry, remark: str, shape: str | None) -> dict[str, Any]:
    tool = entry.tool
    known = {"name": entry.api_name, "description": f"{entry.description}\n{remark}".strip()}
    optional = {"examples": list(tool.examples), "has_returned": shape}
    return known | {"input_schema": tool.input_schema} | {k: v for k, v in optional.items() if v}
