"""Temporal's side of the gate and the proposers. Each activity reads the ledger, so any may run twice."""
