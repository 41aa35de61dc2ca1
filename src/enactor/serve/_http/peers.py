"""The other workers on a journal: asking one for a run that it holds, and hearing what they ask."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from enactor._errors import JournalError
from enactor._threads import to_thread
from enactor.journal import Journal, RunIsHeld, Wish, Wishes
from enactor.serve._http.errors import ApiError

T = TypeVar("T")
Holder = Callable[[str, Wish], Awaitable[None] | None]  # None if it does not hold that run

_RETRY_SECONDS = 0.025
_LISTEN_SECONDS = 0.1
_log = logging.getLogger("enactor.serve")


class Peers:
    """Workers meet only in the journal. Its leases keep them apart, whatever is asked here."""

    def __init__(self, journal: Journal, seconds: float) -> None:
        self._seconds = seconds
        self._wishes = Wishes(journal)
        self._granting: dict[tuple[str, Wish], asyncio.Future[None]] = {}

    async def insist(
        self, run_id: str, wish: Wish | None, attempt: Callable[[], Awaitable[T]]
    ) -> T:
        """Try until no other holds the run, and meanwhile ask its holder for `wish`."""
        clock = asyncio.get_running_loop().time
        give_up, is_first_in_line, has_asked = clock() + self._seconds, False, False
        try:
            while True:
                # Or the worker that gives a session up might take it straight back.
                if wish and not is_first_in_line:
                    is_first_in_line = await to_thread(self._wishes.claim, run_id, wish)
                if is_first_in_line or not wish:
                    with contextlib.suppress(RunIsHeld):
                        return await attempt()
                if wish and is_first_in_line and not has_asked:
                    has_asked = True
                    await to_thread(self._wishes.post, run_id, wish)
                if clock() > give_up:
                    raise ApiError(
                        503,
                        f"Another process on this journal is still busy with {run_id}. Send the "
                        "same request again.",
                        retry_after=1,
                    )
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            if wish and is_first_in_line:
                await to_thread(self._wishes.withdraw, run_id, wish, has_asked)

    async def listen(self, is_holding: Callable[[], object], *holders: Holder) -> None:
        """Until it is cancelled."""
        while True:
            await asyncio.sleep(_LISTEN_SECONDS)
            if is_holding():
                with contextlib.suppress(JournalError):  # requests report it
                    for asked in await to_thread(self._wishes.of_others):
                        self._grant(asked, holders)

    def _grant(self, asked: tuple[str, Wish], holders: tuple[Holder, ...]) -> None:
        def forget(granted: asyncio.Future[None]) -> None:
            del self._granting[asked]
            if not granted.cancelled() and (error := granted.exception()):
                _log.error("%s could not be given up for another worker: %s", asked[0], error)

        for holder in holders:
            if asked not in self._granting and (work := holder(*asked)):
                self._granting[asked] = asyncio.ensure_future(work)
                self._granting[asked].add_done_callback(forget)
