"""A `concurrency` from a table holds for the process, as that of `tool` does."""

import asyncio
from contextlib import closing

from enactor import mcp_tools
from enactor.session import Options, Toolbox
from tests.support.mcp_servers import unruly
from tests.support.processes import eventually


def test_sessions_and_changed_lists_share_a_tools_places():
    source = mcp_tools({"servers": {"one": unruly()}}, options={"*": {"concurrency": 2}})
    with closing(Toolbox([source], Options())) as one, closing(Toolbox([source], Options())) as two:
        slots = one.tools.find("about").slots
        assert slots.count == 2
        assert two.tools.find("about").slots is slots
        assert one.tools.find("note").slots is not slots
        asyncio.run(one.tools.find("swap").tool({}))
        assert eventually(lambda: one.refresh() or one.tools.find("fresh"))
        assert one.tools.find("about").slots is slots
