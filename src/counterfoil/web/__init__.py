"""The web inbox and the HTTP API. They hold the secret, so that the people who use them need not."""
