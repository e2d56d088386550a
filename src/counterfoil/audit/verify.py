"""Finding what someone without the secret has changed. It can run while workers write."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from pydantic import BaseModel, ValidationError
from sqlalchemy import Row, exists, select

from counterfoil.core.keys import Keyring
from counterfoil.ledger.erasure import ERASED
from counterfoil.store import chain
from counterfoil.store.chain import DEPLOYMENT, DeploymentHead
from counterfoil.store.tables import audit, deployment, runs
from counterfoil.store.transaction import Transaction

_RUNS_AT_ONCE = 200


class Checkpoint(BaseModel):
    """Each chain's length and last MAC. Kept elsewhere, it shows a database put back to an earlier state."""

    database: str
    at: float
    heads: dict[str, tuple[int, str]]


@dataclass(frozen=True)
class Problem:
    chain: str
    position: int | None
    what: str


@dataclass
class Report:
    chains: int = 0
    records: int = 0
    problems: list[Problem] = field(default_factory=list)


def checkpoint(tx: Transaction) -> Checkpoint:
    heads = {name: head for page in _heads(tx) for name, head in page.items() if head and head.audit_length}
    kept = {name: (head.audit_length, head.audit_head) for name, head in heads.items()}
    return Checkpoint(database=tx.identity.id, at=tx.now, heads=kept)


def verify(tx: Transaction, against: Checkpoint | None = None) -> Report:
    report, kept = Report(), against.heads if against else {}
    if against and against.database != tx.identity.id:
        report.problems.append(Problem(DEPLOYMENT, None, "The checkpoint was taken of another database."))
    seen: set[str] = set()
    listed: set[str] = set()
    for heads in _heads(tx):
        statement = select(audit).where(audit.c.chain.in_(heads)).order_by(audit.c.chain, audit.c.position)
        chains = {name: list(rows) for name, rows in groupby(tx.execute(statement), lambda row: row.chain)}
        for name, head in heads.items():
            rows = chains.get(name, [])
            problems = list(_check(tx.identity.keys, name, head, rows, kept.get(name)))
            if name == DEPLOYMENT:
                listed = {_listed_run(row) for row in rows if row.event == "run_listed"} - {""}
            report.problems += problems
            report.records += len(rows)
        seen |= heads.keys()
    report.chains = len(seen)
    report.problems += _check_runs(tx, seen - {DEPLOYMENT}, listed, kept)
    return report


def _heads(tx: Transaction) -> Iterator[dict[str, DeploymentHead | None]]:
    """The deployment's comes last, so that it lists every run that we have seen."""
    statement, after = select(runs.c.id, runs.c.data).order_by(runs.c.id).limit(_RUNS_AT_ONCE), ""
    while rows := tx.execute(statement.where(runs.c.id > after)).all():
        yield {id: _head(data) for id, data in rows}
        after = rows[-1].id
    yield {
        DEPLOYMENT: _head(tx.scalar(select(deployment.c.data).where(deployment.c.name == DEPLOYMENT)) or "{}")
    }


def _listed_run(row: Row[Any]) -> str:
    try:
        return str(json.loads(row.body)["run"])
    except (ValueError, LookupError, TypeError):
        return ""  # it was edited, which its MAC shows


def _head(data: str) -> DeploymentHead | None:
    try:
        return DeploymentHead.model_validate_json(data)
    except ValidationError:
        return None


def _check(
    keys: Keyring, name: str, head: DeploymentHead | None, rows: list[Row[Any]], kept: tuple[int, str] | None
) -> Iterator[Problem]:
    if unknown := next((row for row in rows if not keys.knows(row.mac)), None):
        what = "It is signed with an unknown secret. If that was yours, add it to COUNTERFOIL_OLD_SECRETS."
        yield Problem(name, unknown.position, what)
        return
    yield from _check_records(keys, name, rows)
    macs = {row.position: row.mac for row in rows}
    untouched = name == DEPLOYMENT and head == DeploymentHead()  # a database with no run yet
    if head is None or not (untouched or keys.verify("seal", chain.seal(name, head), head.audit_seal)):
        yield Problem(name, None, "The chain's seal was changed.")
    elif not untouched and macs.get(head.audit_length) != head.audit_head:
        yield Problem(name, head.audit_length, "The end of the chain was cut off or changed.")
    if kept and macs.get(kept[0]) != kept[1]:
        yield Problem(name, kept[0], "The checkpoint has this record, and the database no longer does.")


def _check_records(keys: Keyring, name: str, rows: list[Row[Any]]) -> Iterator[Problem]:
    erased_up_to = max((row.position for row in rows if row.event == ERASED), default=0)
    previous, expected = "", 1
    for row in rows:
        covered = chain.link(name, row.position, previous, row.event, row.body, row.detail_mac)
        if row.position != expected:
            yield Problem(name, row.position, "The record before this one was removed.")
        elif not keys.verify("audit", covered, row.mac):
            yield Problem(name, row.position, "It was edited, moved or added.")
        elif not _followed_a_seal(keys, row, previous):
            yield Problem(name, row.position, "The chain was cut off or changed before this was added.")
        elif row.detail is None:
            if row.detail_mac and row.position > erased_up_to:
                yield Problem(name, row.position, "Its detail was removed, though not by `erase`.")
        elif not keys.verify("detail", row.detail.encode(), row.detail_mac or ""):
            yield Problem(name, row.position, "Its detail was edited.")
        previous, expected = row.mac, row.position + 1


def _followed_a_seal(keys: Keyring, row: Row[Any], previous: str) -> bool:
    """Adding a record seals the chain anew, so a record keeps any seal that its writer could not verify."""
    doubted = json.loads(row.body).get("doubted_seal") if "doubted_seal" in row.body else None
    before = DeploymentHead(audit_length=row.position - 1, audit_head=previous)
    return doubted is None or keys.verify("seal", chain.seal(row.chain, before), doubted)


def _check_runs(
    tx: Transaction, seen: set[str], listed: set[str], kept: Mapping[str, object]
) -> Iterable[Problem]:
    has_run = exists().where(runs.c.id == audit.c.chain)
    strays = tx.execute(select(audit.c.chain).where(~has_run).distinct()).scalars().all()
    for name in sorted({*listed, *kept, *strays} - seen - {DEPLOYMENT}):
        if not tx.scalar(select(runs.c.id).where(runs.c.id == name)):  # it may have started just now
            yield Problem(name, None, "The run was removed, or its records were added without it.")
    for name in sorted(seen - listed):
        yield Problem(name, None, "The deployment's chain does not list this run.")
