"""One write over MCP, through each gateway in turn, in front of one server."""
