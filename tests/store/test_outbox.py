import asyncio
from contextlib import suppress

import pytest
from sqlalchemy import text

from counterfoil.store import outbox
from counterfoil.store.courier import Courier
from counterfoil.store.outbox import Lane

LANE = Lane("queue", ["wake"])


def post(db, *subjects, task_queue="queue"):
    return db.write(lambda tx: [outbox.post(tx, task_queue, "wake", each, {}) for each in subjects])


def take(db, seconds):
    return db.write(lambda tx: outbox.take(tx, LANE, limit=100, seconds=seconds))


def courier(db, send, **options):
    return Courier(db=db, lane=LANE, send=send, **{"at_once": 5, "lease": 60, "backoff": (0, 0)} | options)


async def test_a_late_deliverer_deletes_no_later_message(db):
    await post(db, "first")
    slow, quick = await take(db, 0), await take(db, 60)
    await db.write(lambda tx: outbox.delete(tx, quick))
    await post(db, "second")
    await db.write(lambda tx: outbox.delete(tx, slow))
    assert [message.subject for message in await take(db, 60)] == ["second"]


async def test_a_late_failure_does_not_end_the_lease_of_whoever_took_over(db):
    await post(db, "r")
    [slow], [_] = await take(db, 0), await take(db, 60)
    await db.write(lambda tx: outbox.postpone(tx, slow, 0))
    assert await take(db, 60) == []


async def test_rival_couriers_send_each_message_of_their_own_app_once(db, opener, database_url):
    sent, subjects = [], [f"r{number:02}" for number in range(40)]

    async def send(message):
        sent.append(message.subject)
        return True

    await post(db, *subjects)
    await post(db, "another app's", task_queue="other")
    await asyncio.gather(*(courier(each, send).deliver_due() for each in [db, opener(database_url)] * 2))
    assert sorted(sent) == subjects
    assert await db.read(lambda tx: tx.execute(text("SELECT subject FROM outbox")).all()) == [
        ("another app's",)
    ]


async def test_a_message_that_cannot_be_sent_holds_up_no_other_and_is_kept(db):
    sent = []

    async def send(message):
        if message.subject == "bad":
            raise LookupError
        sent.append(message.subject)
        return True

    await post(db, "bad", "good", "later")
    for _ in range(2):
        with suppress(LookupError):
            await courier(db, send, at_once=2, backoff=(60, 60)).deliver_due()
    assert sent == ["good", "later"]
    assert await db.read(lambda tx: outbox.has_undelivered(tx, LANE, "bad"))


@pytest.mark.parametrize(("most_tries", "tries"), [(3, [1, 2, 3]), (None, [1, 2, 3, 4, 5])])
async def test_a_message_is_tried_until_it_is_sent_or_given_up(db, most_tries, tries):
    seen = []

    async def send(message):
        seen.append(message.tries)
        return message.tries == 5

    await post(db, "r")
    await courier(db, send, most_tries=most_tries).deliver_due()
    assert seen == tries
    assert not await db.read(lambda tx: outbox.has_undelivered(tx, LANE, "r"))
