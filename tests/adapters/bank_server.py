"""An MCP server on standard input and output. It writes each call to the file that it is given."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("bank")


def note(name):
    with open(sys.argv[1], "a") as file:
        file.write(f"{name}\n")
    return "done"


@server.tool()
def pay(to: str, amount: int) -> str:
    """Send money."""
    return note("pay")


@server.tool()
def look_up(name: str) -> str:
    """Find an account."""
    return note("look_up")


server.run()
