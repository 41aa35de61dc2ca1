"""One connection to a source of tools, for many sessions."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from enactor.tools._sources import Confine, Connected, ToolSource, split
from enactor.tools._tool import Tool


@contextlib.contextmanager
def shared(tools: Iterable[object]) -> Iterator[list[object]]:
    """The same tools. The first setup connects each source, and the block's end closes it."""
    own, sources = split(tools)
    with contextlib.ExitStack() as connections:
        yield [*own, *(_Shared(source, connections) for source in sources)]


class _Shared(ToolSource):
    def __init__(self, source: ToolSource, connections: contextlib.ExitStack) -> None:
        self._source, self._connections = source, connections
        self._lent: _Lent | None = None

    def _connect(self, confine: Confine | None = None) -> Connected:
        if self._lent is None:
            connected = self._source._connect(confine)
            self._connections.callback(connected.close)
            self._lent = _Lent(connected)
        return self._lent


class _Lent:
    def __init__(self, connected: Connected) -> None:
        self._connected = connected

    @property
    def tools(self) -> Sequence[Tool]:
        return self._connected.tools

    @property
    def warnings(self) -> Sequence[str]:
        return self._connected.warnings

    def close(self) -> None:
        """A session that ends leaves the connection to the others."""
