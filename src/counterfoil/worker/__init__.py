"""The worker: wiring, the work between runs' steps, and the embedded stack."""
