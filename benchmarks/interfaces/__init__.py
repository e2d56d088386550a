"""Times every command, client method and HTTP route. `__main__` says how."""
