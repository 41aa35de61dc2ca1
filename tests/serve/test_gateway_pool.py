"""Which containers make way for others."""

import asyncio
import contextlib
import math

from enactor.serve._gateway.catalogue import Catalogue
from enactor.serve._gateway.containers import ContainerPool, LiveContainer
from enactor.serve._gateway.state import ContainerState, Draft
from enactor.serve._http.capacity import Capacity
from enactor.serve._http.peers import Peers
from enactor.session import Options, Toolbox


def test_a_container_that_a_request_queues_for_stays_live():
    async def scenario(server):
        pool = ContainerPool(server.journal, Capacity(2), Peers(server.journal, 60), 0)
        catalogue = Catalogue([], server)
        container = LiveContainer.begin(ContainerState("me", math.inf, Draft()), catalogue, "m")
        pool.add(container, await pool.slot("me"))

        async def next_request():
            async with pool.lock(container.id):
                return await pool.find(container.id, "me", catalogue)

        async with pool.lock(container.id):
            queued = asyncio.create_task(next_request())
            await asyncio.sleep(0)
        await pool.trim()  # before the queued request has woken
        assert await queued is container
        await pool.close()

    with contextlib.closing(Toolbox((), Options(journal=":memory:"))) as server:
        asyncio.run(scenario(server))
