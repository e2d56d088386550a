"""Unpacks what 0.1.0 stored. It speaks plain SQL to that release's schema, before any migration."""

import json
import lzma
import re
import time
from contextlib import contextmanager

import psycopg
from sqlalchemy import NullPool, create_engine, text

from tests.released.app import FIXTURES

_TIMES_BY_STATE = {"suspended": "retry_at", "dispatched": "reserved_at|started|deadline"}
_REWRITE = text("UPDATE calls SET data = :data WHERE id = :id")


class Stored:
    """One deployment: `notes` has its bank's books, its tokens and what its client showed."""

    def __init__(self, scene, kind):
        self.kind, self._folder = kind, FIXTURES / scene / kind
        self.checkpoint = self._folder / "checkpoint.json"
        self.notes = json.loads(self._read("notes.json"))

    def unpack(self, name, home):
        (home / name).write_bytes(self._read(name))
        return home / name

    @contextmanager
    def database(self, home, request):
        """The URL of a copy of its database."""
        if self.kind == "sqlite":
            yield f"sqlite:///{self.unpack('counterfoil.db', home)}"
            return
        with request.getfixturevalue("postgres_server").database() as url:
            with psycopg.connect(url) as connection:
                connection.execute(self._read("counterfoil.sql"))
            yield url

    def bring_forward(self, url):
        """Move the times that no setting can make last, as if the worker had died a minute ago.

        Usage counts for 30 days at most, a sleep lasts 366, and a notification is dropped after 7.
        An attempt that has been in flight for over ten minutes may go to a person.
        """
        age = time.time() - self.notes["made_at"] - 60
        engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
        with engine.begin() as connection:
            for id, state, data in connection.execute(text("SELECT id, state, data FROM calls")).all():
                fields = _TIMES_BY_STATE.get(state, "reserved_at")
                moved = re.sub(rf'("(?:{fields})":)([\d.]+)', lambda at: f"{at[1]}{float(at[2]) + age}", data)
                connection.execute(_REWRITE, {"data": moved, "id": id})
            connection.execute(text("UPDATE calls SET reserved_at = reserved_at + :age"), {"age": age})
            connection.execute(text("UPDATE outbox SET due = due + :age"), {"age": age})

    def _read(self, name):
        return lzma.decompress((self._folder / f"{name}.xz").read_bytes())
