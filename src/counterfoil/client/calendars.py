"""A cron as a Temporal Schedule. Temporal reads cron differently, so it is given the times spelt out.

They may be too many, since a tick with nothing due starts nothing, but never too few.
Of a time that comes twice as the clocks go back, Temporal may tick at only the second.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from typing import Literal

from temporalio import client
from temporalio.service import RPCError, RPCStatusCode

from counterfoil.client.temporal import RPC_TIMEOUT, explained
from counterfoil.core import schedules
from counterfoil.core.schedules import Schedule
from counterfoil.ledger.schedules import times

_MONTH_END = range(26, 32)  # holds the last day, and the last weekday


def spec(schedule: Schedule, now: float) -> client.ScheduleSpec:
    return client.ScheduleSpec(calendars=list(_calendars(schedule, now)), time_zone_name=schedule.time_zone)


def _calendars(schedule: Schedule, now: float) -> Iterator[client.ScheduleCalendarSpec]:
    cron = times(schedule, now)
    daily = client.ScheduleCalendarSpec(
        second=_ranges(cron.seconds),
        minute=_ranges(cron.minutes),
        hour=_ranges(cron.hours),
        month=_ranges(cron.months),
    )
    days = _ranges(day for each in cron.days for day in ([each] if each > 0 else _MONTH_END))
    weekdays = _ranges((each if isinstance(each, int) else each[0]) % 7 for each in cron.weekdays)
    if cron.day_and:
        yield replace(daily, day_of_month=days, day_of_week=weekdays)
    else:
        yield from (replace(daily, day_of_month=days), replace(daily, day_of_week=weekdays))
    if cron.fixup_tz:  # Temporal skips a time that the clocks jump over; cron takes the moment after the jump
        every_day = schedule.model_copy(update={"cron": " ".join([*cron.parts[1:3], "* * *"])})
        year = islice(times(every_day, now), 370 * len(cron.hours) * len(cron.minutes))
        for moved in (t for t in year if t.hour not in cron.hours or t.minute not in cron.minutes):
            around = _ranges((moved + timedelta(days=days)).month for days in (-7, 7))
            yield replace(daily, minute=_ranges([moved.minute]), hour=_ranges([moved.hour]), month=around)


def _ranges(values: Iterable[int]) -> list[client.ScheduleRange]:
    return [client.ScheduleRange(value) for value in sorted(set(values))]


async def state(temporal: client.Client, id: str) -> Literal["active", "paused", "missing", "unknown"]:
    try:
        found = await temporal.get_schedule_handle(id).describe(rpc_timeout=RPC_TIMEOUT)
    except RPCError as error:
        return "missing" if error.status is RPCStatusCode.NOT_FOUND else "unknown"
    return "paused" if found.schedule.state.paused else "active"


async def put(temporal: client.Client, id: str, schedule: Schedule, now: float) -> None:
    wanted = client.Schedule(
        action=client.ScheduleActionStartWorkflow(
            schedules.WORKFLOW, schedule.name, id=id, task_queue=schedule.task_queue
        ),
        spec=spec(schedule, now),
        policy=client.SchedulePolicy(overlap=client.ScheduleOverlapPolicy.BUFFER_ONE),
    )
    with explained("Create the schedule again."):
        try:
            await temporal.create_schedule(id, wanted, rpc_timeout=RPC_TIMEOUT)
        except client.ScheduleAlreadyRunningError:
            await temporal.get_schedule_handle(id).update(
                lambda found: client.ScheduleUpdate(replace(wanted, state=found.description.schedule.state)),
                rpc_timeout=RPC_TIMEOUT,
            )
