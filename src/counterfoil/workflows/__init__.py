"""The workflows. They know ids and names, and never users' code or a model library."""
