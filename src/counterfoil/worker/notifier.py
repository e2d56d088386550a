"""Telling people of their items, through Apprise. It works from the outbox, so no run waits for it."""

import asyncio
import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from sqlalchemy import select

from counterfoil.activities.runtime import Runtime
from counterfoil.core import lifecycle, quorum
from counterfoil.core.errors import SetupError
from counterfoil.core.items import Item
from counterfoil.core.principal import OPERATOR
from counterfoil.core.values import digest
from counterfoil.ledger import approvals
from counterfoil.ledger.status import NOTIFY
from counterfoil.store.tables import outbox
from counterfoil.store.transaction import Transaction
from counterfoil.worker.chores import Chore

log = logging.getLogger(__name__)

_AT_ONCE = 8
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
    id: str
    audiences: frozenset[str]  # roles, and people as @ID; none means every item
    apprise: Any


@dataclass(frozen=True)
class Notice:
    row: int
    item: Item
    data: dict[str, Any]  # `event`, and after a failure `tries` and the channels `reached`


def chores(rt: Runtime) -> list[Chore]:
    if rt.settings.notify is None:
        return [Chore("notify", lambda: rt.db.write(_drop_old), every=3600)]
    notifier = Notifier(rt, channels(rt.settings.notify.get_secret_value()))
    return [Chore("notify", notifier.send_due, every=1, outbox=(NOTIFY,))]


def channels(setting: str) -> list[Channel]:
    """Entries are `ROLE,ROLE=URL` or a bare URL, with spaces or new lines between them."""
    import apprise

    logging.getLogger("apprise").setLevel(logging.CRITICAL)  # it would log URLs, which hold credentials
    found = []
    for number, entry in enumerate(setting.split(), 1):
        parts, sender = _ENTRY.fullmatch(entry), apprise.Apprise()
        if parts is None or not sender.add(parts["url"]):
            raise SetupError(
                f"Entry {number} of COUNTERFOIL_NOTIFY is not ROLE=URL with a URL that Apprise knows."
            )
        names = parts["audiences"].split(",") if parts["audiences"] else []
        audiences = frozenset(name.casefold() if name.startswith("@") else name for name in names)
        found.append(Channel(digest(parts["url"])[:8], audiences, sender))
    return found


class Notifier:
    def __init__(self, rt: Runtime, channels: list[Channel]) -> None:
        self._rt = rt
        self._channels = channels
        # A pool for each, so that a channel which hangs holds up no other.
        self._threads = {channel.id: ThreadPoolExecutor(2, "counterfoil-notify") for channel in channels}

    async def send_due(self) -> None:
        while await self._rt.db.read(_due):
            await asyncio.gather(*map(self._deliver, await self._rt.db.write(_take)))

    async def _deliver(self, notice: Notice) -> None:
        audiences, reached = _audiences(notice.item), notice.data.get("reached", [])
        wanted = {c.id: c for c in self._channels if c.audiences & audiences or not c.audiences}
        pending = [channel for id, channel in wanted.items() if id not in reached]
        sent = await asyncio.gather(*(self._send(channel, notice) for channel in pending))
        reached = [*reached, *(channel.id for channel, ok in zip(pending, sent, strict=True) if ok)]
        tries, this = notice.data.get("tries", 0) + 1, outbox.c.id == notice.row
        if not all(sent):
            log.warning("notification_failed", extra={"run_id": notice.item.run_id, "tries": tries})

        def settle(tx: Transaction) -> None:
            if all(sent) or tries >= _TRIES:
                tx.execute(outbox.delete().where(this))
            else:
                data = json.dumps(notice.data | {"tries": tries, "reached": reached})
                due = tx.now + lifecycle.jittered(2, 900, tries)
                tx.execute(outbox.update().where(this).values(data=data, due=due))

        await self._rt.db.write(settle)

    async def _send(self, channel: Channel, notice: Notice) -> bool:
        settings, item = self._rt.settings, notice.item
        title = _PREFIXES.get(notice.data["event"], "") + _TITLES[item.kind]
        body = _body(item, settings.web_url or settings.dev.web_url)
        return await asyncio.get_running_loop().run_in_executor(
            self._threads[channel.id], lambda: bool(channel.apprise.notify(body, title, body_format="text"))
        )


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


def _due(tx: Transaction) -> list[Any]:
    statement = select(outbox).where(outbox.c.kind == NOTIFY, outbox.c.due <= tx.now)
    return list(tx.execute(statement.order_by(outbox.c.due).limit(_AT_ONCE)))


def _take(tx: Transaction) -> list[Notice]:
    tx.lock(NOTIFY)
    notices = []
    for row in _due(tx):
        item, this = tx.get(Item, row.subject), outbox.c.id == row.id
        if item is None or item.state != "open":
            tx.execute(outbox.delete().where(this))
        else:
            tx.execute(outbox.update().where(this).values(due=tx.now + _LEASE))
            notices.append(Notice(row.id, item, json.loads(row.data)))
    return notices


def _drop_old(tx: Transaction) -> None:
    """Another worker may have channels, so what is recent stays."""
    tx.execute(outbox.delete().where(outbox.c.kind == NOTIFY, outbox.c.due < tx.now - 86400))
