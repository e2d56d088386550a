"""The activities. Each reads the ledger and takes the next step, so Temporal may run any of them twice."""
