"""Serves `shelf`, `time` or `git` on stdio; or over HTTP, on the socket with the given number."""

import asyncio
import socket
import sys

from mcp.server.mcpserver import Context, MCPServer


def shelf(**options):
    server = MCPServer(
        "shelf", instructions="Store before you fetch.", log_level="ERROR", **options
    )
    documents = {}

    @server.tool()
    async def toil(ctx: Context, reports: int, then_rest: float = 0) -> str:
        for number in range(reports):
            await ctx.report_progress(number)
            await asyncio.sleep(0.05)
        await asyncio.sleep(then_rest)
        return "done"

    @server.tool()
    def generate(size: int) -> str:
        return "".join(f"§{number:08}\n" for number in range(size // 10))

    @server.tool()
    def store(name: str, text: str) -> int:
        documents[name] = text
        return len(text)

    @server.tool()
    def fetch(name: str) -> str:
        return documents[name]

    @server.tool()
    async def grow(ctx: Context) -> None:
        server.add_tool(lambda: "here", name="sprout")
        await ctx.notify_tools_changed()

    return server


def dropping():
    """A shelf whose first ten streams of changes fail."""
    streams = []

    async def drop(ctx, call_next):
        if ctx.method == "subscriptions/listen":
            streams.append(ctx)
            if len(streams) <= 10:
                return await asyncio.wait_for(call_next(ctx), 0.02)
        return await call_next(ctx)

    server = shelf(middleware=[drop])
    server.add_tool(lambda: len(streams), name="streams")
    return server


def build(name):
    if name == "dropping":
        return dropping()
    if name == "time":
        from mcp_server_time.server import create_server

        return create_server("UTC")
    if name == "git":
        from mcp_server_git.server import create_server

        return create_server(None)
    return shelf()


if __name__ == "__main__":
    server = build(sys.argv[1])
    if len(sys.argv) == 2:
        server.run("stdio")
    else:
        import uvicorn

        config = uvicorn.Config(server.streamable_http_app(), log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
