"""Policy: the base Rego, the checks on users' rules, and the OPA that answers."""
