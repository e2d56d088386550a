"""A scripted MCP server with one write and no delay. It counts the records that it is sent."""

import sys

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel
from starlette.responses import JSONResponse

server = MCPServer("records", log_level="ERROR")
written = []


class Stored(BaseModel):
    id: str
    status: str


@server.tool()
async def record_put(record_id: str, text: str) -> Stored:
    """Stores a record."""
    written.append(record_id)
    return Stored(id=record_id, status="ok")


@server.custom_route("/writes", methods=["POST"])
async def take_writes(request):
    counts = {"writes": len(written), "records": len(set(written))}
    written.clear()
    return JSONResponse(counts)


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]), json_response=True)
