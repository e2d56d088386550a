"""`counterfoil probe`: call the real tools in a test environment, to learn if a contract lies."""
