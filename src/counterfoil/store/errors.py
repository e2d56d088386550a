"""Why a transaction could not be carried out."""

from counterfoil.core.errors import SetupError


class DatabaseDown(SetupError):
    """The transaction may or may not have committed."""


class SchemaChanged(DatabaseDown):
    """Another release has migrated the database. This process can no longer use it, so its work waits."""
