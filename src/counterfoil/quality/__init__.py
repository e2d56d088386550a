"""The contract toolkit: check, probe, eval and backtest."""
