"""Runs whose sandbox a server keeps alive. Others may decide on their calls, but not run them."""

import contextlib
import sys
from collections.abc import Iterator

from enactor.journal import Journal, RunLog


@contextlib.contextmanager
def keep(log: RunLog) -> Iterator[None]:
    """A second lease, which lasts through pauses. It too dies with its holder."""
    leases, name = log.journal.leases, _lease(log.run.id)
    leases.acquire(name)
    try:
        yield
    finally:
        leases.release(name)


def is_kept(journal: Journal, run_id: str) -> bool:
    """If so, use `decide_only`: the server sees the decisions and goes on."""
    # Windows cannot ask. There a resume takes the run over, and the server is fenced off.
    return sys.platform != "win32" and journal.leases.is_held(_lease(run_id))


def _lease(run_id: str) -> str:
    return f"{run_id}/kept"
