"""Telling people of their items, through Apprise. It works from the outbox, so no run waits for it."""

import asyncio
import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from urllib.parse import quote

from sqlalchemy import select

from counterfoil.activities.runtime import Runtime
from counterfoil.core import lifecycle, quorum
from counterfoil.core.errors import SetupError
from counterfoil.core.items import Item
from counterfoil.core.principal import OPERATOR
from counterfoil.core.values import JsonObject, digest
from counterfoil.ledger import approvals
from counterfoil.ledger.status import NOTIFY
from counterfoil.store.database import Database
from counterfoil.store.tables import outbox
from counterfoil.store.transaction import Transaction
from counterfoil.worker.chores import Chore

log = logging.getLogger(__name__)

_AT_ONCE = 100
_EVERYONE = "*"
_LEASE = 120  # seconds that a worker has to send what it has taken
_TRIES = 10
_ENTRY = re.compile(r"(?:(?P<audiences>[^=:]+)=)?(?P<url>.+)")

_TITLES = {
    "approval": "Approval needed",
    "uncertain": "An outcome needs checking",
    "question": "A run has a question",
    "stuck": "A run is stuck",
}
_PREFIXES = {"item_reminded": "Reminder: ", "item_escalated": "Escalated: ", "item_revised": "Changed: "}


@dataclass(frozen=True)
class Channel:
    number: int  # of its first entry in the setting. Logs and metrics go by this, as URLs hold credentials
    url: str = field(repr=False)
    audiences: frozenset[str]  # roles, and people as @ID
    apprise: Any

    def wants(self, item: Item) -> bool:
        return item.state == "open" and not self.audiences.isdisjoint({_EVERYONE, *_audiences(item)})

    def queue(self, db: Database) -> str:
        """Each has its own kind of outbox work, so that a channel which hangs holds up no other."""
        return f"{NOTIFY}:{digest(self.url, db.identity.salt)[:12]}"


Queues = Mapping[str, Channel]


def queues_of(rt: Runtime) -> Queues:
    if rt.settings.notify is None:
        return {}
    return {channel.queue(rt.db): channel for channel in channels(rt.settings.notify.get_secret_value())}


def failures_in_a_row(tx: Transaction, queue: str) -> int:
    """Kept in the database, so that it outlasts both the worker and the messages that were given up."""
    return int(tx.setting(queue, 0))


def chores(rt: Runtime, queues: Queues) -> list[Chore]:
    tidy = Chore("drop notifications", lambda: rt.db.write(_drop_old), every=3600)
    if not queues:
        return [tidy]
    return [
        tidy,
        Chore("route", partial(_route, rt.db, queues), every=1, outbox=(NOTIFY,)),
        *(
            Chore("notify", partial(_send_due, rt, queue, channel), every=1, outbox=(queue,))
            for queue, channel in queues.items()
        ),
    ]


def channels(setting: str) -> list[Channel]:
    """Entries are `ROLE,ROLE=URL` or a bare URL, with spaces or new lines between them."""
    import apprise

    logging.getLogger("apprise").setLevel(logging.CRITICAL)  # it would log URLs, which hold credentials
    found: dict[str, Channel] = {}
    for number, entry in enumerate(setting.split(), 1):
        parts, sender = _ENTRY.fullmatch(entry), apprise.Apprise()
        if parts is None or not sender.add(url := parts["url"]):
            raise SetupError(
                f"Entry {number} of COUNTERFOIL_NOTIFY is not ROLE=URL with a URL that Apprise knows."
            )
        names = (parts["audiences"] or _EVERYONE).split(",")
        audiences = frozenset(name.casefold() if name.startswith("@") else name for name in names)
        first = found.get(url, Channel(number, url, audiences, sender))
        found[url] = replace(first, audiences=first.audiences | audiences)
    return list(found.values())


async def _route(db: Database, queues: Queues) -> None:
    def share_out(tx: Transaction) -> None:
        tx.lock(NOTIFY)
        for row in _due(tx, NOTIFY, _AT_ONCE):
            item = tx.get(Item, row.subject)
            for queue, channel in queues.items():
                if item and channel.wants(item):
                    tx.post(queue, item.id, **json.loads(row.data))
            tx.execute(outbox.delete().where(outbox.c.id == row.id))

    while await db.read(lambda tx: _due(tx, NOTIFY)):
        await db.write(share_out)


async def _send_due(rt: Runtime, queue: str, channel: Channel) -> None:
    while await rt.db.read(lambda tx: _due(tx, queue)):
        for row, item in await rt.db.write(lambda tx: _take(tx, queue)):
            data = json.loads(row.data)
            data["tries"] = data.get("tries", 0) + 1
            sent = await _send(rt, channel, item, data) if item and channel.wants(item) else None
            await rt.db.write(partial(_settle, queue, row.id, data, sent))


async def _send(rt: Runtime, channel: Channel, item: Item, data: JsonObject) -> bool:
    title = _PREFIXES.get(data["event"], "") + _TITLES[item.kind]
    body = _body(item, rt.settings.inbox_url)
    if not (sent := await asyncio.to_thread(channel.apprise.notify, body, title, body_format="text")):
        about = {"run_id": item.run_id, "channel": channel.number, "tries": data["tries"]}
        log.warning("notification_failed", extra=about)
    return bool(sent)


def _audiences(item: Item) -> set[str]:
    if item.kind == "question":
        return {f"@{item.requester.person}", OPERATOR}
    return {*item.roles, *(role for need in quorum.unmet(item) for role in quorum.roles_for(item, need))}


def _body(item: Item, web_url: str | None) -> str:
    """No argument, preview or reason: a channel is wider than the people who may see the run."""
    what = approvals.in_words(item) if item.kind == "approval" else item.tool or item.agent
    where = f"{web_url.rstrip('/')}/items/{quote(item.id)}" if web_url else f"counterfoil inbox {item.id}"
    return f"{_inert(what)}.\nRun {_inert(item.run_id)}, asked for by {_inert(item.requester.id)}.\n{where}"


def _inert(name: str) -> str:
    """Without the characters that chat and mail read as markup, links or mentions."""
    return re.sub(r"[^\w ().@-]|(?<!\w)@", "_", name)


def _due(tx: Transaction, kind: str, limit: int = 1) -> list[Any]:
    statement = select(outbox).where(outbox.c.kind == kind, outbox.c.due <= tx.now)
    return list(tx.execute(statement.order_by(outbox.c.due).limit(limit)))


def _take(tx: Transaction, queue: str) -> list[tuple[Any, Item | None]]:
    tx.lock(queue)
    rows = _due(tx, queue)
    for row in rows:
        tx.execute(outbox.update().where(outbox.c.id == row.id).values(due=tx.now + _LEASE))
    return [(row, tx.get(Item, row.subject)) for row in rows]


def _settle(queue: str, row: int, data: JsonObject, sent: bool | None, tx: Transaction) -> None:
    """`sent` is None for a message that is no longer wanted, which says nothing of the channel."""
    tx.lock(queue)
    if sent is not None:
        tx.put_setting(queue, 0 if sent else failures_in_a_row(tx, queue) + 1)
    if sent is not False or data["tries"] >= _TRIES:
        tx.execute(outbox.delete().where(outbox.c.id == row))
    else:
        due = tx.now + lifecycle.jittered(2, 900, data["tries"])
        tx.execute(outbox.update().where(outbox.c.id == row).values(data=json.dumps(data), due=due))


def _drop_old(tx: Transaction) -> None:
    """What no worker has had a channel for in a week."""
    tx.execute(outbox.delete().where(outbox.c.kind.startswith(NOTIFY), outbox.c.due < tx.now - 7 * 86400))
