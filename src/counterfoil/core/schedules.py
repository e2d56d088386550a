"""A schedule's record, and what passes between its workflow and its activity."""

from typing import TypedDict

from pydantic import BaseModel

from counterfoil.core.principal import Principal

WORKFLOW = "CounterfoilSchedule"
START_DUE = "start scheduled run"


class Schedule(BaseModel):
    name: str
    agent: str
    task: str
    principal: Principal
    cron: str
    time_zone: str
    task_queue: str
    created_at: float


class Tick(TypedDict):
    outcome: str  # shown in the Temporal UI
    next_in: float | None  # seconds until the next run, if that is close enough to be this tick's
