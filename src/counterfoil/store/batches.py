"""The rows that each batch has been given, filed under a digest so that near ones are found together."""

from sqlalchemy import select

from counterfoil.store.tables import runs
from counterfoil.store.transaction import Transaction

# A row's spelling, its run's id, and whether a person said that it is another spelling of that run's row.
# The spelling is None for a run of 0.1.0, which kept none.
Known = tuple[str | None, str, bool]


class KnownRows:
    """One batch's rows. They lie in at most 256 settings, so a file of any size takes few statements."""

    def __init__(self, tx: Transaction, batch: str) -> None:
        self._tx, self._batch = tx, batch
        self._parts: dict[str, dict[str, list[Known]]] = {}
        self._changed: set[str] = set()

    def under(self, key: str) -> list[Known]:
        if key[:2] not in self._parts:
            self._parts[key[:2]] = self._tx.setting(f"{self._batch}:{key[:2]}", {})
        return self._parts[key[:2]].get(key, [])

    def put(self, key: str, rows: list[Known]) -> None:
        self.under(key)
        self._parts[key[:2]][key] = rows
        self._changed.add(key[:2])

    def save(self) -> None:
        for part in sorted(self._changed):
            self._tx.put_setting(f"{self._batch}:{part}", self._parts[part])


def run_ids(tx: Transaction, prefix: str) -> list[str]:
    found = tx.execute(select(runs.c.id).where(runs.c.id.startswith(prefix, autoescape=True))).scalars()
    return [id for id in found if id.startswith(prefix)]  # SQLite's LIKE ignores case
