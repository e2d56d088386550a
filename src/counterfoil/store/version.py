"""The schema that this code is written for. A transaction checks it in the query that reads the clock."""

from sqlalchemy import column, select, table

from counterfoil.store.errors import SchemaChanged

SCHEMA_VERSION = "0002"

STORED_VERSION = select(column("version_num")).select_from(table("alembic_version")).scalar_subquery()


def check_version(stored: str | None) -> None:
    if stored != SCHEMA_VERSION:
        raise SchemaChanged(
            f"The database has moved to schema {stored}, and this Counterfoil uses {SCHEMA_VERSION}. "
            "Upgrade Counterfoil here, and start it again."
        )
