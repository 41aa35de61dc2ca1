"""What the routes share, and its life from start to shutdown."""

import asyncio
import logging

from enactor.serve._api.capacity import Capacity
from enactor.serve._api.limits import ServerLimits
from enactor.serve._api.runs import Runs
from enactor.serve._api.sessions import Sessions
from enactor.serve._gateway import Gateway
from enactor.session import Toolbox

_log = logging.getLogger(__name__)


class Service:
    def __init__(self, toolbox: Toolbox, limits: ServerLimits) -> None:
        """The toolbox has the server's own tools. Its journal must be a file."""
        self.limits, self.journal = limits, toolbox.journal
        self.capacity = Capacity(limits.live_sessions)
        self.sessions = Sessions(toolbox, self.capacity, limits.idle_seconds)
        self.runs = Runs(toolbox, self.capacity)
        self.gateway = Gateway(toolbox, self.capacity, limits)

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
        await asyncio.gather(self.sessions.close(), self.runs.close(), self.gateway.close())
