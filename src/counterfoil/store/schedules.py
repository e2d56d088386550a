"""Schedules, each stored as one of the deployment's settings."""

from counterfoil.core.contract import TOOL_NAME
from counterfoil.core.schedules import Schedule
from counterfoil.store import records
from counterfoil.store.transaction import Transaction

_PREFIX = "schedule:"


def find_schedule(tx: Transaction, name: str) -> Schedule | None:
    stored = tx.setting(_PREFIX + name) if TOOL_NAME.fullmatch(name) else None
    return None if stored is None else records.read(Schedule, stored)


def schedules_of(tx: Transaction, task_queue: str) -> list[Schedule]:
    found = (records.read(Schedule, stored) for _, stored in sorted(tx.settings(_PREFIX).items()))
    return [schedule for schedule in found if schedule.task_queue == task_queue]


def put_schedule(tx: Transaction, schedule: Schedule) -> None:
    tx.put_setting(_PREFIX + schedule.name, schedule.model_dump_json(round_trip=True))


def drop_schedule(tx: Transaction, name: str) -> None:
    tx.drop_setting(_PREFIX + name)
