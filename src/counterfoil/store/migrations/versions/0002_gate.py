"""From 0.1.0 to 0.2.0, as a list of small steps. All run in one transaction."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def shut_out_the_first_release() -> None:
    """Rename the table that 0.1.0 reads before it touches any run.

    A 0.1.0 worker checks the schema only when it starts, and drops the fields that it does not know when it
    rewrites a record. One that is still running now fails before it can do that, or record an intent.
    """
    op.rename_table("deployment", "settings")


def rebuild_the_outbox() -> None:
    """Give each message an app, and an id that is never used again.

    `kind` becomes `topic`, so that a 0.1.0 worker which is still running can take no message.
    """
    sql = op.get_bind().exec_driver_sql
    waiting = sql("SELECT id, kind, subject, due, data FROM outbox").all()
    op.drop_table("outbox")
    outbox = op.create_table(
        "outbox",
        sa.Column("id", sa.Text(), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("task_queue", "topic", "subject", "data")),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("posted_at", "due")),
        sa.Column("tries", sa.Integer(), nullable=False),
    )
    op.create_index("outbox_by_due", "outbox", ["task_queue", "topic", "due"])
    of_run = sa.text("SELECT task_queue FROM runs WHERE id = :id")
    of_item = sa.text("SELECT task_queue FROM runs WHERE id = (SELECT run_id FROM items WHERE id = :id)")
    for id, kind, subject, due, stored in waiting:
        query = of_item if kind.startswith("notify") else of_run
        if task_queue := op.get_bind().scalar(query, {"id": subject.partition("~")[0]}):
            data = json.loads(stored)
            tries = data.pop("tries", 0)
            message = {"id": f"{id:032x}", "topic": kind, "subject": subject, "data": json.dumps(data)}
            op.execute(
                outbox.insert().values(**message, task_queue=task_queue, posted_at=due, due=due, tries=tries)
            )


def index_retention_by_app() -> None:
    due = sa.text("ended_at IS NOT NULL AND erased_at IS NULL")
    op.drop_index("runs_to_erase", "runs")
    op.create_index(
        "runs_to_erase", "runs", ["task_queue", "ended_at"], sqlite_where=due, postgresql_where=due
    )


STEPS = [
    shut_out_the_first_release,
    rebuild_the_outbox,
    index_retention_by_app,
]


def upgrade() -> None:
    for step in STEPS:
        step()
