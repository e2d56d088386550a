"""An agent as a proposer: its model's turns, its transcript, its budgets and its built-in tools."""
