"""Every change to a run, with its audit record. Clients and activities share these; none does other I/O."""
