"""`counterfoil eval`: how a model uses the catalog, with stubbed tools behind the real gate."""
