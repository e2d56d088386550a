"""Work to do after a commit, such as waking a workflow or telling people. A `Courier` does it.

A message is stored with the change that calls for it, and deleted only once it has been delivered. Whoever
takes one leases it, by moving the time when it is due. So it may be delivered twice, and is never lost.
"""

import json
import secrets
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from sqlalchemy import ColumnElement, func, select

from counterfoil.core.values import JsonObject
from counterfoil.store.tables import outbox

if TYPE_CHECKING:
    from counterfoil.store.transaction import Transaction


@dataclass(frozen=True)
class Message:
    id: str  # never used again, even after a restore, so a late deliverer cannot delete another message
    task_queue: str
    topic: str
    subject: str  # the id of a thread or an item
    data: JsonObject
    tries: int = 0  # times that it has been taken


@dataclass(frozen=True)
class Lane:
    """One app's messages on some topics."""

    task_queue: str
    topics: Collection[str]

    def carries(self, message: Message) -> bool:
        return message.task_queue == self.task_queue and message.topic in self.topics


def post(
    tx: "Transaction", task_queue: str, topic: str, subject: str, data: JsonObject, after: float = 0
) -> None:
    """Store a message, which is due `after` so many seconds."""
    id = (
        f"{time.time_ns():016x}{secrets.token_hex(8)}"  # sorts one transaction's messages as they were posted
    )
    put(tx, Message(id, task_queue, topic, subject, data), after)


def put(tx: "Transaction", message: Message, after: float = 0) -> None:
    row = vars(message) | {"data": json.dumps(message.data)}
    tx.insert(outbox, **row, posted_at=tx.now, due=tx.now + after)
    tx.posted.append(message)


def _in(lane: Lane) -> ColumnElement[bool]:
    return (outbox.c.task_queue == lane.task_queue) & outbox.c.topic.in_(lane.topics)


def has_due(tx: "Transaction", lane: Lane) -> bool:
    return tx.scalar(select(outbox.c.id).where(_in(lane), outbox.c.due <= tx.now).limit(1)) is not None


def has_undelivered(tx: "Transaction", lane: Lane, subject: str) -> bool:
    return tx.scalar(select(outbox.c.id).where(_in(lane), outbox.c.subject == subject).limit(1)) is not None


def take(tx: "Transaction", lane: Lane, *, limit: int, seconds: float) -> list[Message]:
    """Lease the messages that have been due for longest."""
    statement = (
        select(*outbox.c["id", "topic", "subject", "data", "tries"])
        .where(_in(lane), outbox.c.due <= tx.now)
        .order_by(outbox.c.due, outbox.c.id)
        .limit(limit)
        .with_for_update(skip_locked=True)
    )
    due = [
        Message(id, lane.task_queue, topic, subject, json.loads(data), tries)
        for id, topic, subject, data, tries in tx.execute(statement).all()
    ]
    return _lease(tx, due, seconds)


def take_posted(tx: "Transaction", lane: Lane, *, seconds: float) -> list[Message]:
    """Lease the messages that this transaction has posted."""
    if own := [message for message in tx.posted if lane.carries(message)]:
        tx.flush()
    return _lease(tx, own, seconds)


def _lease(tx: "Transaction", messages: Sequence[Message], seconds: float) -> list[Message]:
    if messages:
        statement = outbox.update().where(outbox.c.id.in_([message.id for message in messages]))
        tx.execute(statement.values(due=tx.now + seconds, tries=outbox.c.tries + 1))
    return [replace(message, tries=message.tries + 1) for message in messages]


def delete(tx: "Transaction", messages: Sequence[Message]) -> None:
    if messages:
        tx.execute(outbox.delete().where(outbox.c.id.in_([message.id for message in messages])))


def postpone(tx: "Transaction", message: Message, seconds: float) -> None:
    """Make a message due again later, unless its lease has run out and someone else has taken it."""
    still_ours = outbox.c.id == message.id, outbox.c.tries == message.tries
    tx.execute(outbox.update().where(*still_ours).values(due=tx.now + seconds))


def drop_untaken(tx: "Transaction", task_queue: str, prefix: str, *, seconds: float) -> None:
    """Delete the messages on topics with this prefix that have been due for so long."""
    ours = outbox.c.task_queue == task_queue, outbox.c.topic.startswith(prefix)
    tx.execute(outbox.delete().where(*ours, outbox.c.due < tx.now - seconds))


def longest_wait(tx: "Transaction", lane: Lane) -> float:
    """Seconds since the oldest message was posted, however often it has been tried."""
    return _since_first(tx, lane, outbox.c.posted_at)


def longest_overdue(tx: "Transaction", lane: Lane) -> float:
    """Seconds for which a message has been due without being taken."""
    return _since_first(tx, lane, outbox.c.due)


def _since_first(tx: "Transaction", lane: Lane, moment: ColumnElement[float]) -> float:
    first: float | None = tx.scalar(select(func.min(moment)).where(_in(lane)))
    return 0 if first is None else max(tx.now - first, 0)
