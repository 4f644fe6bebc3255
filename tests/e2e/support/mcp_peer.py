"""Programs on the official MCP SDK, which is in build-tools/python-test.

client MODE COMMAND...   makes the calls that stdin lists, and prints what came back, as JSON
stdio, http PORT         a server with the tools `read` and `delete`
"""
import asyncio
import json
import sys
from pathlib import Path


async def client(mode, *command):
    import os

    from mcp import Client, StdioServerParameters, stdio_client

    server = command[0] if command[0].startswith("http") else stdio_client(
        StdioServerParameters(command=command[0], args=list(command[1:]), env=dict(os.environ)))
    async with Client(server, mode=mode) as peer:
        report = {"version": peer.protocol_version, "results": [],
                  "tools": [tool.name for tool in (await peer.list_tools()).tools]}
        for name, arguments in json.load(sys.stdin):
            try:
                result = await peer.call_tool(name, arguments)
                report["results"].append([bool(result.is_error), result.content[0].text])
            except Exception as error:
                report["results"].append(["refused", str(error)])
    print(json.dumps(report))


def server():
    from mcp.server import MCPServer

    made = MCPServer("files")

    @made.tool()
    def read(path: str) -> str:
        return Path(path).read_text()

    @made.tool()
    def delete(path: str) -> str:
        Path(path).unlink()
        return "deleted"

    return made


if sys.argv[1] == "client":
    asyncio.run(client(*sys.argv[2:]))
elif sys.argv[1] == "stdio":
    server().run()
else:
    from mcp.server.transport_security import TransportSecuritySettings
    server().run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]),
                 transport_security=TransportSecuritySettings(allowed_hosts=["mcp.test"]))
