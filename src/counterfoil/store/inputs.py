"""Runs' inputs and labels, and the schemas that workers publish for inputs."""

from collections.abc import Collection, Mapping

from sqlalchemy import select

from counterfoil.core.events.runs import InputAccepted
from counterfoil.core.inputs import StoredInput
from counterfoil.core.values import JsonObject, compact, loads
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.tables import audit, labels
from counterfoil.store.transaction import Transaction

REFUSAL = "input/refusal"  # the name of the text that says why a worker did not accept the input
_INPUT = "input"

Schemas = Mapping[str, JsonObject | None]  # by agent; None for one that takes no input


def publish(tx: Transaction, task_queue: str, schemas: Schemas) -> None:
    tx.put_setting(f"inputs:{task_queue}", schemas)


def published(tx: Transaction, task_queue: str) -> Schemas:
    schemas: Schemas = tx.setting(f"inputs:{task_queue}", {})
    return schemas


def put(tx: RunTransaction, stored: StoredInput) -> None:
    tx.put_text(_INPUT, compact(vars(stored)), replace=True)


def find(tx: RunTransaction, run_id: str) -> StoredInput | None:
    text = tx.text(_INPUT, run_id)
    return StoredInput(**loads(text)) if text else None


def of_run(tx: RunTransaction) -> StoredInput | None:
    """The transaction's run's input. A run that has none costs no query."""
    return find(tx, tx.run.id) if tx.run.input else None


def in_the_trail(tx: Transaction, run_ids: Collection[str]) -> dict[str, JsonObject]:
    """By run: the input that policy saw, with a digest for each sensitive value."""
    accepted = select(audit.c.chain, audit.c.detail).where(audit.c.event == InputAccepted.stored_as)
    rows = tx.execute(accepted.where(audit.c.chain.in_(run_ids))) if run_ids else ()
    return {run_id: loads(detail)["input"] for run_id, detail in rows if detail}


def label(tx: RunTransaction, given: Mapping[str, str]) -> None:
    """Give a new run its labels, and index them."""
    run = tx.run
    run.labels = dict(given)
    for name, value in given.items():
        tx.insert(labels, run_id=run.id, name=name, value=value, started_at=run.started_at)
