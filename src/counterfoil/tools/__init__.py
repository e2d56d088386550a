"""What a tool is: the decorator, its arguments, the built-ins, and imports from MCP and OpenAPI."""
