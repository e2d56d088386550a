"""What only a database on the far side of a network can do to us."""

import asyncio
import threading

import psycopg
import pytest
from sqlalchemy import make_url, text

from counterfoil.store.database import DatabaseDown
from tests.durability.kit import Link, through
from tests.store.records import count, counted, new_run


def administer(url, *statements):
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement.format(name=make_url(url).database))


DISCONNECT = """SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity
    WHERE datname = '{name}' AND pid <> pg_backend_pid()"""


async def test_a_connection_that_died_while_idle_is_replaced(opener, postgres_url):
    await new_run(db := opener(postgres_url))
    administer(postgres_url, DISCONNECT)
    await db.change("r", count)
    assert await counted(db) == 1


async def test_a_commit_whose_reply_is_lost_is_reported_and_not_repeated(
    opener, postgres_url, postgres_server
):
    async with Link(postgres_server.port) as link:
        await new_run(db := await asyncio.to_thread(opener, through(link, postgres_url)))
        link.cut_after = [b"COMMIT\0"]
        with pytest.raises(DatabaseDown) as down:
            await db.change("r", count)
        assert await db.change("r", lambda tx: tx.run.changes) == 1
    assert make_url(postgres_url).password not in str(down.value)


async def test_lax_server_defaults_do_not_apply(opener, postgres_url):
    administer(
        postgres_url,
        "ALTER DATABASE {name} SET synchronous_commit = off",
        "ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'",
    )
    names = ("synchronous_commit", "transaction_isolation")
    in_force = await opener(postgres_url).write(
        lambda tx: [tx.scalar(text(f"SHOW {name}")) for name in names]
    )
    assert in_force == ["on", "read committed"]


async def test_a_database_that_has_turned_read_only_counts_as_down(opener, postgres_url):
    await new_run(db := opener(postgres_url))
    administer(postgres_url, "ALTER DATABASE {name} SET default_transaction_read_only = on", DISCONNECT)
    with pytest.raises(DatabaseDown):
        await db.change("r", count)


async def test_a_frozen_worker_loses_its_hold_on_a_run(opener, postgres_url):
    holding, thaw = threading.Event(), threading.Event()

    def freeze(tx):
        if not holding.is_set():
            tx.execute(text("SET LOCAL idle_in_transaction_session_timeout = '200ms'"))
            holding.set()
            thaw.wait(60)
        count(tx)

    await new_run(db := opener(postgres_url))
    assert await db.write(lambda tx: tx.scalar(text("SHOW idle_in_transaction_session_timeout"))) == "5s"
    frozen = asyncio.create_task(db.change("r", freeze))
    await asyncio.to_thread(holding.wait)
    await db.change("r", count)
    thaw.set()
    [error] = await asyncio.gather(frozen, return_exceptions=True)
    assert await counted(db) == (1 if isinstance(error, DatabaseDown) else 2)  # refused, or begun afresh
