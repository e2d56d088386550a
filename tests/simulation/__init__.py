"""Seeded walks of one write through the real gate and ledger, on a simulated clock.

Real: the gate, the ledger, the client's operations, SQLite (in memory), tools, reconcilers and their threads.
Replayed: policy. OPA is asked once for each contract, and gives that answer from then on.
Simulated: time, the back end, and Temporal, which here may run any step at any moment, and several at once.
"""
