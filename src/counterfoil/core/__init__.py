"""Contracts, codes, records and the call lifecycle. No I/O: the standard library and pydantic only."""
