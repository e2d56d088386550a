"""A transaction on one run. Writers hold the run's row, so all changes to a run happen one at a time."""

import json
from collections.abc import Iterable, Iterator
from functools import cache

from sqlalchemy import Executable, bindparam, select

from counterfoil.core.calls import TOOK_EFFECT, Call
from counterfoil.core.errors import NotFound
from counterfoil.core.items import Item
from counterfoil.core.principal import Principal
from counterfoil.core.runs import Run, Turn
from counterfoil.core.values import Json, JsonObject, storable
from counterfoil.store.tables import (
    audit,
    calls,
    deployment,
    items,
    outbox,
    revoked,
    runs,
    texts,
    turns,
    workers,
)
from counterfoil.store.transaction import Transaction, clock

HOLDS = "holds"

_CALLS = select(calls.c.id, calls.c.data).order_by(calls.c.number)
_OF_TURN = _CALLS.where(calls.c.thread == bindparam("thread"), calls.c.turn == bindparam("turn"))
_OPEN_CALLS = _CALLS.where(calls.c.run_id == bindparam("run"), calls.c.ended_at.is_(None))
_OPEN_BEFORE = (
    select(calls.c.id)
    .where(calls.c.thread == bindparam("thread"), calls.c.turn == bindparam("turn"))
    .where(calls.c.number < bindparam("number"), calls.c.ended_at.is_(None))
    .limit(1)
)
_TWINS = (
    select(calls.c.id, calls.c.data)
    .where(calls.c.fingerprint == bindparam("fingerprint"), calls.c.ended_at.is_not(None))
    .order_by(calls.c.number.desc())
)
_LATEST_TWINS = _TWINS.limit(20)
_TWIN_WITH_EFFECT = _TWINS.where(calls.c.state.in_(TOOK_EFFECT)).limit(1)
_ANSWER = select(calls.c.answer).where(calls.c.id == bindparam("id"))
_ANSWERS = (
    select(calls.c.turn, calls.c.answer)
    .where(calls.c.thread == bindparam("thread"), calls.c.turn > bindparam("after"))
    .order_by(calls.c.turn, calls.c.number)
)
_TURNS = (
    select(turns.c.data)
    .where(turns.c.run_id == bindparam("run"), turns.c.thread == bindparam("thread"))
    .where(turns.c.number > bindparam("after"))
    .order_by(turns.c.number)
)
_OPEN_ITEMS = select(items.c.id, items.c.data).where(
    items.c.run_id == bindparam("run"), items.c.state == "open"
)
_TEXT = select(texts.c.text).where(texts.c.run_id == bindparam("run"), texts.c.name == bindparam("name"))
_REVOKED = select(revoked.c.person).where(revoked.c.person.in_(bindparam("names", expanding=True)))
_MAC = select(audit.c.mac).where(audit.c.chain == bindparam("run"), audit.c.position == bindparam("position"))


@cache
def _opening(dialect: str, writing: bool) -> Executable:
    holds = select(deployment.c.data).where(deployment.c.name == HOLDS).scalar_subquery()
    statement = select(runs.c.data, clock(dialect), holds).where(runs.c.id == bindparam("id"))
    return statement.with_for_update(of=runs) if writing else statement


class NoSuchRun(NotFound):
    pass


class RunTransaction(Transaction):
    run: Run
    holds: dict[str, JsonObject]  # kill switches in force: `tool:NAME`, `agent:NAME` or `all`

    def open(self, run_id: str) -> "RunTransaction":
        row = run_id.isprintable() and self.execute(_opening(self.dialect, self.writing), id=run_id).first()
        if not row:
            raise NoSuchRun(f"There is no run {run_id[:200]!r}. `counterfoil runs` lists them.")
        self.run, self.now = self.track(Run, run_id, row[0]), row[1]
        self.holds = json.loads(row[2]) if row[2] else {}
        return self

    def call(self, id: str) -> Call:
        call = self.get(Call, id)
        if call is None or call.run_id != self.run.id:
            raise NotFound(f"There is no call {id[:200]!r}. `counterfoil show RUN` lists a run's calls.")
        return call

    def item(self, id: str) -> Item:
        item = self.get(Item, id)
        if item is None or item.run_id != self.run.id:
            raise NotFound(f"There is no item {id[:200]!r}. `counterfoil inbox` lists the open ones.")
        return item

    def calls_of(self, thread: str, turn: int) -> list[Call]:
        self.flush_if_writing()
        return list(self.find(Call, _OF_TURN, thread=thread, turn=turn))

    def open_calls(self) -> list[Call]:
        self.flush_if_writing()
        return list(self.find(Call, _OPEN_CALLS, run=self.run.id))

    def has_open_call_before(self, call: Call) -> bool:
        return self.scalar(_OPEN_BEFORE, thread=call.thread, turn=call.turn, number=call.number) is not None

    def open_items(self, subject: str | None = None) -> list[Item]:
        if not self.run.open_items:
            return []
        self.flush_if_writing()
        return [i for i in self.find(Item, _OPEN_ITEMS, run=self.run.id) if subject in (None, i.subject)]

    def twins(self, call: Call) -> Iterator[Call]:
        """The latest calls in the run that ended and had the same tool and arguments, newest first."""
        return self.find(Call, _LATEST_TWINS, fingerprint=call.fingerprint)

    def twin_with_effect(self, call: Call) -> Call | None:
        return next(self.find(Call, _TWIN_WITH_EFFECT, fingerprint=call.fingerprint), None)

    def answer(self, call_id: str) -> str:
        return str(self.scalar(_ANSWER, id=call_id))

    def answers(self, thread: str, after: int) -> list[tuple[int, str | None]]:
        """The turn and the answer of each call after that turn, in order."""
        return list(self.execute(_ANSWERS, thread=thread, after=after))

    def turns(self, thread: str, after: int) -> list[Turn]:
        rows = self.execute(_TURNS, run=self.run.id, thread=thread, after=after)
        return [Turn.model_validate_json(data) for (data,) in rows]

    def add_turn(self, thread: str, turn: Turn) -> None:
        data = turn.model_dump_json(exclude_defaults=True)
        self.insert(turns, run_id=self.run.id, thread=thread, number=turn.number, data=data)

    def text(self, name: str, run_id: str | None = None) -> str | None:
        stored = self.scalar(_TEXT, run=run_id or self.run.id, name=name)
        return None if stored is None else str(json.loads(stored))

    def put_text(self, name: str, text: str, *, replace: bool = False) -> None:
        stored = json.dumps(storable(text), ensure_ascii=False)  # PostgreSQL's text cannot hold NUL
        (self.upsert if replace else self.insert)(texts, run_id=self.run.id, name=name, text=stored)

    def last_seen(self, call: Call) -> dict[str, float]:
        ids = {attempt.worker for attempt in call.attempts if attempt.exited is None}
        if not ids:
            return {}
        return dict(self.execute(select(workers.c.id, workers.c.seen).where(workers.c.id.in_(ids))).all())

    def revoked(self, people: Iterable[Principal]) -> set[str]:
        names = [who.person for who in people]
        return set(self.execute(_REVOKED, names=names).scalars())

    def has_posted(self, kind: str) -> bool:
        """Whether work of this kind for the run is still in the outbox."""
        return bool(
            self.scalar(select(outbox.c.id).where(outbox.c.kind == kind, outbox.c.subject == self.run.id))
        )

    def audit(self, event: str, *, actor: Json = "runtime", detail: Json = None, **facts: Json) -> None:
        self._append(self.run.id, self.run, event, {"actor": actor, **facts}, detail)

    @property
    def mark(self) -> str:
        return f"{self.identity.id}:{self.run.audit_length}:{self.run.audit_head[-8:]}"

    def has_seen(self, mark: str) -> bool:
        """Whether this database holds everything that a workflow with this mark knows of."""
        if mark == self.mark:
            return True
        database, position, tail = mark.split(":")
        mac = self.scalar(_MAC, run=self.run.id, position=int(position))
        return database == self.identity.id and mac is not None and mac.endswith(tail)

    def flush_if_writing(self) -> None:
        if self.writing:
            self.flush()
