import psycopg
import pytest

from tests.support.postgres import Postgres


async def test_committed_rows_survive_a_stop_and_a_crash():
    async with Postgres(fsync="off") as server:
        with psycopg.connect(server.url()) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 7 AS n")
        await server.restart(crash=True)
        await server.stop()
        with pytest.raises(psycopg.OperationalError):
            psycopg.connect(server.url())
        await server.start()
        with psycopg.connect(server.url()) as connection:
            assert connection.execute("SELECT n FROM kept").fetchall() == [(7,)]


def test_each_database_starts_empty(postgres_server, postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute("CREATE TABLE mine (n int)")
    with postgres_server.database() as url, psycopg.connect(url) as connection:
        assert connection.execute("SELECT to_regclass('mine')").fetchone() == (None,)
