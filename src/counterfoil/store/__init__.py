"""SQL storage, on SQLite or PostgreSQL. It knows rows and transactions; the ledger knows the rules."""
