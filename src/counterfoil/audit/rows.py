"""The audit table in order, a page at a time, so that no chain has to fit in memory."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Row, select, true, tuple_

from counterfoil.store.tables import audit
from counterfoil.store.transaction import Transaction

Stored = Row[*tuple[Any, ...]]

_PAGE = 2_000
_RECORDS = select(*audit.c["chain", "position", "event", "body", "detail", "detail_mac", "mac"])


def between(tx: Transaction, start: ColumnElement[bool], end: ColumnElement[bool]) -> Iterator[Stored]:
    """Each page has one lower bound. Given two, SQLite may seek to the looser, and read all again."""
    statement = _RECORDS.where(end).order_by(audit.c.chain, audit.c.position).limit(_PAGE)
    while True:
        yield from (page := tx.execute(statement.where(start)).all())
        if len(page) < _PAGE:
            return
        start = tuple_(audit.c.chain, audit.c.position) > (page[-1].chain, page[-1].position)


def of_chain(tx: Transaction, name: str) -> Iterator[Stored]:
    return between(tx, audit.c.chain >= name, audit.c.chain <= name)


def every(tx: Transaction) -> Iterator[Stored]:
    return between(tx, true(), true())
