"""Counterfoil on a stock PostgreSQL, which shares the machine."""

import os
import secrets

from benchmarks.peers import with_counterfoil
from tests.support.postgres import Postgres


async def main():
    async with Postgres() as server:
        os.environ.update(COUNTERFOIL_DATABASE_URL=server.url(), COUNTERFOIL_SECRET=secrets.token_hex(16))
        await with_counterfoil.main()
