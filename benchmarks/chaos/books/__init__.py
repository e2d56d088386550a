"""A drill in which the ledger is made to be wrong, and only the statement can show it."""
