"""The tools as all clients see them. A search needs no session, and waits for no action."""

from collections.abc import Hashable
from typing import NoReturn

from enactor._errors import UsageError
from enactor.gate import Call, CallCounts, Refusal, Request
from enactor.guest.wire.values import decode
from enactor.serve._mcp import wording
from enactor.session import Toolbox, make_calls

_MATCHES = 5


class ServedTools:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._counts: dict[Hashable, CallCounts] = {}

    def current(self) -> Toolbox:
        self._toolbox.refresh()
        return self._toolbox

    def counts(self, client: Hashable) -> CallCounts:
        """A client's searches and its code spend one budget."""
        new = CallCounts(self._toolbox.options.budget, self._toolbox.tools)
        return self._counts.setdefault(client, new) if self._toolbox.options.budget.calls else new

    def search(self, query: str, client: Hashable) -> str:
        """As code would find them, since that is the only way to call them here."""
        request = Request("code", "search_tools", [], {"query": query, "limit": _MATCHES})
        (call,) = make_calls(self.current(), self.counts(client), [request], _refuse)
        if call.result is None:
            raise UsageError(call.error)
        return "\n\n".join(match["stub"] for match in decode(call.result)) or wording.NO_MATCH


def _refuse(_: Call) -> NoReturn:
    raise Refusal("denied", wording.SEARCH_ASKS, by="the policy")
