"""Counterfoil beside other durable agent runtimes: `make bench`."""
