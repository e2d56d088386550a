"""Telling people of their items, through Apprise. It works from the outbox, so no run waits for it."""

import asyncio
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from urllib.parse import quote

from counterfoil.activities.runtime import Runtime
from counterfoil.core import quorum
from counterfoil.core.errors import SetupError
from counterfoil.core.items import Item
from counterfoil.core.principal import OPERATOR
from counterfoil.core.settlement import HEADLINES
from counterfoil.core.values import digest
from counterfoil.ledger import approvals
from counterfoil.ledger.status import NOTIFY
from counterfoil.store import outbox
from counterfoil.store.courier import Courier
from counterfoil.store.database import Database
from counterfoil.store.outbox import Lane, Message
from counterfoil.store.transaction import Transaction
from counterfoil.worker.chores import Chore

log = logging.getLogger(__name__)

_AT_ONCE = 100
_EVERYONE = "*"
_LEASE = 120  # seconds that a worker has to send what it has taken
_TRIES = 10
_KEPT = 7 * 86_400  # seconds, for messages that no worker has a channel for
_ENTRY = re.compile(r"(?:(?P<audiences>[^=:]+)=)?(?P<url>.+)")

_TITLES = {
    "approval": "Approval needed",
    "confirmation": "Confirmation needed",
    "uncertain": "An outcome needs checking",
    "question": "A run has a question",
    "stuck": "A run is stuck",
}
_UNSETTLED = {
    "bounced": "A write has bounced",
    "returned": "A write has come back",
    "overdue": "A write has not settled in time",
    "contradicted": "Reports on a write disagree",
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
        """Each has its own topic in the outbox, so that a channel which hangs holds up no other."""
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
    def drop_old(tx: Transaction) -> None:
        outbox.drop_untaken(tx, rt.settings.task_queue, NOTIFY, seconds=_KEPT)

    tidy = Chore("drop notifications", partial(rt.db.write, drop_old), every=3600)
    if not queues:
        return [tidy]
    return [
        tidy,
        Chore("route", partial(_route, rt, queues), every=1, outbox=(NOTIFY,)),
        *(
            Chore("notify", _courier(rt, queue, channel).deliver_due, every=1, outbox=(queue,))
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


async def _route(rt: Runtime, queues: Queues) -> None:
    """Pass each announcement on to the channels that want it."""
    announcements = Lane(rt.settings.task_queue, [NOTIFY])

    def share_out(tx: Transaction) -> bool:
        taken = outbox.take(tx, announcements, limit=_AT_ONCE, seconds=0)
        for message in taken:
            item = tx.get(Item, message.subject)
            for queue, channel in queues.items():
                if item and channel.wants(item):
                    outbox.post(tx, message.task_queue, queue, item.id, message.data)
        outbox.delete(tx, taken)
        return bool(taken)

    while await rt.db.read(lambda tx: outbox.has_due(tx, announcements)) and await rt.db.write(share_out):
        pass


def _courier(rt: Runtime, queue: str, channel: Channel) -> Courier:
    return Courier(
        db=rt.db,
        lane=Lane(rt.settings.task_queue, [queue]),
        send=partial(_send, rt, channel),
        at_once=1,
        lease=_LEASE,
        backoff=(2, 900),
        most_tries=_TRIES,
    )


async def _send(rt: Runtime, channel: Channel, message: Message) -> bool:
    item = await rt.db.read(lambda tx: tx.get(Item, message.subject))
    if not (item and channel.wants(item)):
        return True
    subject = _UNSETTLED[item.unsettled] if item.unsettled else _TITLES[item.kind]
    if item.discrepancy:
        subject = f"The books and the ledger differ: {HEADLINES[item.discrepancy].lower()}"
    title = _PREFIXES.get(message.data["event"], "") + subject
    body = _body(item, rt.settings.inbox_url)
    if not (sent := await asyncio.to_thread(channel.apprise.notify, body, title, body_format="text")):
        about = {"run_id": item.run_id, "channel": channel.number, "tries": message.tries}
        log.warning("notification_failed", extra=about)

    def count(tx: Transaction) -> None:
        tx.lock(message.topic)
        tx.put_setting(message.topic, 0 if sent else failures_in_a_row(tx, message.topic) + 1)

    await rt.db.write(count)
    return bool(sent)


def _audiences(item: Item) -> set[str]:
    if item.kind == "confirmation":
        return {f"@{item.confirmer.casefold()}"}
    if item.kind == "question":
        return {f"@{item.requester.person}", OPERATOR}
    return {*item.roles, *(role for need in quorum.unmet(item) for role in quorum.roles_for(item, need))}


def _body(item: Item, web_url: str | None) -> str:
    """No argument, preview or reason: a channel is wider than the people who may see the run."""
    what = approvals.in_words(item) if item.kind == "approval" else item.tool or item.agent
    where = f"{web_url.rstrip('/')}/items/{quote(item.id)}" if web_url else f"counterfoil inbox {item.id}"
    asker = " on behalf of ".join(map(_inert, filter(None, [item.requester.id, item.on_behalf_of])))
    return f"{_inert(what)}.\nRun {_inert(item.run_id)}, asked for by {asker}.\n{where}"


def _inert(name: str) -> str:
    """Without the characters that chat and mail read as markup, links or mentions."""
    return re.sub(r"[^\w ().@-]|(?<!\w)@", "_", name)
