"""A scripted MCP server on the official SDK, which takes a file as base64 and returns two."""

import base64
import io
from typing import Annotated

from mcp import types
from mcp.server import MCPServer
from PIL import Image
from pydantic import Field

server = MCPServer("scanner")


@server.tool(structured_output=False)
def scan(content: Annotated[str, Field(pattern="^[A-Za-z0-9+/=]+$", description="The file, in base64.")]):
    """Scans a document."""
    picture = io.BytesIO()
    Image.new("RGB", (60, 40), "teal").save(picture, "PNG")
    copy = types.BlobResourceContents(
        uri="scans://all/scan%201.pdf", blob=content, mime_type="application/pdf"
    )
    return [
        "Scanned.",
        types.ImageContent(data=base64.b64encode(picture.getvalue()).decode(), mime_type="image/png"),
        types.EmbeddedResource(resource=copy),
    ]


server.run()
