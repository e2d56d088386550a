"""Gateways over the Model Context Protocol. The `mcp` library is slow to import, so this is loaded late."""
