"""Finding what someone without the secret has changed. It can run while workers write."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

from pydantic import BaseModel, ValidationError

from counterfoil.core.events.deployment import RunListed
from counterfoil.core.events.runs import RunErased
from counterfoil.core.keys import Keyring
from counterfoil.store import chain, trail
from counterfoil.store.chain import DEPLOYMENT, DeploymentHead
from counterfoil.store.transaction import Transaction

Heads = dict[str, DeploymentHead | None]  # by chain; None if it cannot be read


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
    def ends(heads: Heads) -> dict[str, tuple[int, str]]:
        return {name: (h.audit_length, h.audit_head) for name, h in heads.items() if h and h.audit_length}

    kept = {name: end for heads in _run_heads(tx) for name, end in ends(heads).items()}
    kept |= ends({DEPLOYMENT: _deployment_head(tx)})
    return Checkpoint(database=tx.identity.id, at=tx.now, heads=kept)


def verify(tx: Transaction, against: Checkpoint | None = None) -> Report:
    """It keeps the runs' ids in memory, and only a page of their records."""
    report, kept = Report(), against.heads if against else {}
    if against and against.database != tx.identity.id:
        report.problems.append(Problem(DEPLOYMENT, None, "The checkpoint was taken of another database."))
    seen: set[str] = set()
    listed: set[str] = set()
    strays: set[str] = set()

    def counted(records: Iterable[trail.Stored], *, listing: bool) -> Iterator[trail.Stored]:
        for row in records:
            report.records += 1
            if listing and row.event == RunListed.stored_as:
                listed.add(_listed_run(row))
            yield row

    def check(name: str, head: DeploymentHead | None, records: Iterable[trail.Stored]) -> None:
        records = counted(records, listing=name == DEPLOYMENT)
        report.problems += _check(tx.identity.keys, name, head, records, kept.get(name))
        report.chains += 1

    for heads, records in _runs(tx):
        seen |= heads.keys()
        for name, its in groupby(records, itemgetter(0)):
            if name in heads:
                check(name, heads.pop(name), its)
            else:
                strays.add(name)
        for name, head in heads.items():
            check(name, head, ())
    # Last, so that it lists every run that we have seen.
    check(DEPLOYMENT, _deployment_head(tx), trail.of_chain(tx, DEPLOYMENT))
    report.problems += _check_runs(tx, seen - {DEPLOYMENT}, listed - {""}, {*kept, *strays})
    return report


def _runs(tx: Transaction) -> Iterator[tuple[Heads, Iterator[trail.Stored]]]:
    """Some runs' heads, then the records up to the last of them. Together, these cover every record."""
    after = None
    for heads in _run_heads(tx):
        last = next(reversed(heads))
        yield heads, trail.of_runs(tx, after, last)
        after = last
    yield {}, trail.of_runs(tx, after, None)


def _run_heads(tx: Transaction) -> Iterator[Heads]:
    return ({id: _head(data) for id, data in page.items()} for page in trail.run_heads(tx))


def _deployment_head(tx: Transaction) -> DeploymentHead | None:
    return _head(trail.deployment_head(tx))


def _listed_run(row: trail.Stored) -> str:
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
    keys: Keyring,
    name: str,
    head: DeploymentHead | None,
    records: Iterable[trail.Stored],
    kept: tuple[int, str] | None,
) -> list[Problem]:
    macs: dict[int, str | None] = dict.fromkeys([head.audit_length if head else 0, kept[0] if kept else 0])
    problems: list[Problem] = []
    emptied: list[int] = []  # records without their detail, until an erasure accounts for them
    previous, expected, unknown = "", 1, None
    for _, position, event, body, detail, detail_mac, mac in records:
        what = None
        if unknown is None and not keys.knows(mac):
            unknown = position
        elif position != expected:
            what = "The record before this one was removed."
        elif not keys.verify("audit", chain.link(name, position, previous, event, body, detail_mac), mac):
            what = "It was edited, moved or added."
        elif "doubted_seal" in body and not _followed_a_seal(keys, name, position, previous, body):
            what = "The chain was cut off or changed before this was added."
        elif detail is None:
            emptied += [position] if detail_mac else []
        elif not keys.verify("detail", detail.encode(), detail_mac or ""):
            what = "Its detail was edited."
        if what:
            problems.append(Problem(name, position, what))
        if event == RunErased.stored_as:
            emptied.clear()
        if position in macs:
            macs[position] = mac
        previous, expected = mac, position + 1
    if unknown is not None:
        what = "It is signed with an unknown secret. If that was yours, add it to COUNTERFOIL_OLD_SECRETS."
        return [Problem(name, unknown, what)]
    problems += (Problem(name, each, "Its detail was removed, though not by `erase`.") for each in emptied)
    return [*problems, *_check_end(keys, name, head, macs, kept)]


def _check_end(
    keys: Keyring,
    name: str,
    head: DeploymentHead | None,
    macs: dict[int, str | None],
    kept: tuple[int, str] | None,
) -> Iterator[Problem]:
    untouched = name == DEPLOYMENT and head == DeploymentHead()  # a database with no run yet
    if head is None or not (untouched or keys.verify("seal", chain.seal(name, head), head.audit_seal)):
        yield Problem(name, None, "The chain's seal was changed.")
    elif not untouched and macs[head.audit_length] != head.audit_head:
        yield Problem(name, head.audit_length, "The end of the chain was cut off or changed.")
    if kept and macs[kept[0]] != kept[1]:
        yield Problem(name, kept[0], "The checkpoint has this record, and the database no longer does.")


def _followed_a_seal(keys: Keyring, name: str, position: int, previous: str, body: str) -> bool:
    """Adding a record seals the chain anew, so a record keeps any seal that its writer could not verify."""
    doubted = json.loads(body).get("doubted_seal")
    before = DeploymentHead(audit_length=position - 1, audit_head=previous)
    return doubted is None or keys.verify("seal", chain.seal(name, before), doubted)


def _check_runs(tx: Transaction, seen: set[str], listed: set[str], others: set[str]) -> Iterable[Problem]:
    for name in sorted((listed | others) - seen - {DEPLOYMENT}):
        if not trail.has_run(tx, name):  # it may have started just now
            yield Problem(name, None, "The run was removed, or its records were added without it.")
    for name in sorted(seen - listed):
        yield Problem(name, None, "The deployment's chain does not list this run.")
