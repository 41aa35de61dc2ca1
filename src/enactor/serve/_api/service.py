"""What the routes share, and its life from start to shutdown."""

import asyncio
import contextlib
import logging

from enactor.journal import open_journal
from enactor.serve._api.capacity import Capacity
from enactor.serve._api.runs import Runs
from enactor.serve._api.sessions import Sessions
from enactor.serve._api.settings import Settings
from enactor.serve._gateway import Gateway

_log = logging.getLogger(__name__)


class Service:
    def __init__(self, settings: Settings) -> None:
        self.limits = settings.server
        self.journal = open_journal(settings.journal)
        self.capacity = Capacity(self.limits.live_sessions)
        self.sessions = Sessions(settings, self.capacity, self.journal)
        self.runs = Runs(settings, self.capacity, self.journal)
        self.gateway = Gateway(settings, self.capacity)

    async def keep_expiring(self) -> None:
        while True:
            await asyncio.sleep(min(1, self.limits.idle_seconds / 4))
            try:
                await self.sessions.expire_idle()
                await self.gateway.expire_idle()
            except Exception:  # or else nothing would ever expire again
                _log.exception("An idle session could not be ended.")

    def interrupt(self) -> None:
        """From now on what is running is left for the next server, even if its request ends."""
        self.sessions.interrupt()
        self.runs.interrupt()

    async def close(self) -> None:
        """Wait for the calls in flight, and end every sandbox. All unfinished work is resumable."""
        self.interrupt()
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self.journal.release)
            await asyncio.gather(self.sessions.close(), self.runs.finish(), self.gateway.close())
