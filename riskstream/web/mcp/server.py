"""The protocol's side: the official package's server, on standard input and output."""

import asyncio
from typing import Any, TextIO

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from riskstream import __version__
from riskstream.web.mcp.rendering import as_text
from riskstream.web.mcp.session import Session
from riskstream.web.mcp.tools import INSTRUCTIONS, TOOLS

_READ_ONLY = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)


async def serve(session: Session, replies: TextIO) -> None:
    """Answers the requests on standard input, until the client closes it."""

    async def list_tools(
        _context: ServerRequestContext[Any], _asked: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=name,
                description=tool.description,
                input_schema=tool.input_schema(),
                annotations=_READ_ONLY,
            )
            for name, tool in TOOLS.items()
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        _context: ServerRequestContext[Any], asked: types.CallToolRequestParams
    ) -> types.CallToolResult:
        content = await asyncio.to_thread(session.call, asked.name, asked.arguments or {})
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=as_text(content))],
            structured_content=content,
            is_error="error" in content,
        )

    server = Server(
        "riskstream",
        version=__version__,
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server(stdout=anyio.wrap_file(replies)) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
