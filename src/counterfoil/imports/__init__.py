"""Tools that live elsewhere, in an MCP server or behind an OpenAPI description, and their contract file."""
