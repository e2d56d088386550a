"""The worker process and the embedded stack around it."""
