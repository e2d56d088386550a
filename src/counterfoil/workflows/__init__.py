"""The one generic workflow. It knows ids and names, and never users' code or a model library."""
