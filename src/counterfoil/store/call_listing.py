"""Listing calls across runs, within what a person may see."""

from typing import Any

from sqlalchemy import ColumnElement, Select, exists, literal_column, select, tuple_, union_all

from counterfoil.core.calls import Call, State
from counterfoil.store import listing
from counterfoil.store.listing import Viewer
from counterfoil.store.tables import calls, runs
from counterfoil.store.transaction import Transaction

_ORDER = calls.c.proposed_at, calls.c.number, calls.c.id  # the calls of one turn share their time
# Spelt out, or SQLite would not see that the partial index serves the query.
_NOT_SUCCEEDED = calls.c.state != literal_column(f"'{State.SUCCEEDED}'")


def find_calls(
    tx: Transaction,
    *,
    tool: str | None,
    state: str | None,
    since: float | None,
    viewer: Viewer | None,
    after: Call | None,
    limit: int,
) -> list[tuple[Call, str | None]]:
    """Calls and their answers, newest first. `after` is the last call on the previous page."""
    ids = listing.matching(select(calls.c.id), calls.c, tool=tool, state=state)
    if state not in (None, State.SUCCEEDED):
        ids = ids.where(_NOT_SUCCEEDED)
    if since is not None:
        ids = ids.where(calls.c.proposed_at >= since)
    if after:
        last = after.proposed_at, after.number, after.id
        ids = ids.where(calls.c.proposed_at <= after.proposed_at, tuple_(*_ORDER) < last)
    pages = [ids.where(each) for each in _grounds(tx, viewer)] if viewer else [ids]
    wanted = union_all(*(select(_newest(page, limit).subquery()) for page in pages))
    statement = select(calls.c.id, calls.c.data, calls.c.answer).where(calls.c.id.in_(wanted))
    found = tx.execute(_newest(statement, limit)).all()
    return [(tx.track(Call, id, data), answer) for id, data, answer in found]


def _newest(statement: Select[Any], limit: int) -> Select[Any]:
    return statement.order_by(*(column.desc() for column in _ORDER)).limit(limit)


def _grounds(tx: Transaction, viewer: Viewer) -> list[ColumnElement[bool]]:
    """Any one of these shows a call. Each gets a query of its own, as no index serves their OR."""

    def of_a_run(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
        return exists().where(runs.c.id == calls.c.run_id, listing.within(viewer), *conditions)

    if viewer.visibility.everything:
        return [of_a_run()]
    concerned = listing.concerned_if_few(tx, viewer)
    own, *others = map(of_a_run, listing.grounds(viewer, concerned))
    if concerned is not None:  # then the last ground is that, and the calls can be fetched by their runs
        addressed = others.pop() & calls.c.run_id.in_(concerned)
        others += [addressed] if concerned else []
    return [own & (calls.c.person == viewer.who.person), *others]
