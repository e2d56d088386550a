"""`counterfoil backtest` and `explain`: recorded decisions, put to policy again."""
