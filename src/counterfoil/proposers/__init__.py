"""Whatever proposes calls to the gate: an agent's model, an undo, or a caller from outside."""
