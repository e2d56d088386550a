"""A refund desk, with a payments service of its own; and the starter project that `init` writes."""
