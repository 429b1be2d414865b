"""A real stdio MCP server. `lookup` answers from the index that the arm's setup wrote."""

import os
import sys
from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("toy")

if "--no-tools" not in sys.argv:

    @server.tool()
    def lookup(query: str) -> str:
        """Finds a symbol."""
        if "--failing" in sys.argv:
            raise RuntimeError("the index is corrupt")
        index = Path(".toy/index")
        return f"{query}: {index.read_text()}" if index.exists() else "no index is loaded"

    @server.tool()
    def token_length() -> str:
        """Proves that the token arrived without showing it."""
        return f"length {len(os.environ.get('TOY_TOKEN', ''))}"


server.run()
