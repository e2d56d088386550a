"""From 0.1.0 to 0.2.0, as a list of small steps. All run in one transaction."""

from alembic import op

revision = "0002"
down_revision = "0001"


def shut_out_the_first_release() -> None:
    """Rename the table that 0.1.0 reads before it touches any run.

    A 0.1.0 worker checks the schema only when it starts, and drops the fields that it does not know when it
    rewrites a record. One that is still running now fails before it can do that, or record an intent.
    """
    op.rename_table("deployment", "settings")


STEPS = [
    shut_out_the_first_release,
]


def upgrade() -> None:
    for step in STEPS:
        step()
