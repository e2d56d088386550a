"""The activities on the user's worker. Each looks once, and asks Temporal to retry it if it must wait."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import timedelta

from temporalio import activity
from temporalio.client import WorkflowExecutionDescription
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode

from counterfoil.core.calls import ENDED, UNSETTLED, State
from counterfoil.core.runs import OPEN
from counterfoil.core.values import JsonObject, compact
from counterfoil.temporal import wire
from counterfoil.temporal.api import Api, TurnedDown, Unavailable, Unrecognised
from counterfoil.temporal.outcomes import Call, OutcomeUnknown, RequestRefused

_SOONEST = timedelta(seconds=0.25)
_LATE_ARRIVAL = 2 * wire.ATTEMPT  # for which a request that was on its way may still become a call
_UNAUTHENTICATED, _NOT_FOUND, _CONFLICT = 401, 404, 409


@dataclass(frozen=True)
class Activities:
    api: Api
    poll: timedelta
    grace: timedelta

    @activity.defn(name=wire.SUBMIT)
    async def submit(self, request: wire.Submit) -> wire.Submitted:
        with self._patience():
            try:
                if request.gateway is None:
                    run = await self.api.start_run(request.body)
                    return wire.Submitted(wire.Subject("run", run["id"]), None)
                call = await self.api.make_call(request.gateway, request.body, request.key)
            except TurnedDown as refusal:
                if refusal.status in (_UNAUTHENTICATED, 403) and activity.info().attempt > 1:
                    raise  # an earlier attempt may have arrived while the token was still good
                raise RequestRefused(str(refusal)) from None
        subject = wire.Subject("call", call["id"], call["proposed_at"])
        return wire.Submitted(subject, _call_outcome(call, request.settled))

    @activity.defn(name=wire.FOLLOW)
    async def follow(self, request: wire.Follow) -> str:
        with self._patience():
            view, outcome = await self.api.show(request.subject), None
            if request.subject.kind != "run":
                outcome = _call_outcome(view, request.settled)
            elif _has_ended(view):
                outcome = _run_outcome(await self.api.show(request.subject, with_calls=True), request.settled)
            if outcome is None:
                raise self._not_yet(_standing(view))
            return outcome

    @activity.defn(name=wire.WATCH)
    async def watch(self, watch: wire.Watch) -> bool:
        """Wait until the caller has gone (True), or nothing is left to withdraw (False)."""
        with self._patience():
            if await _has_gone(watch):
                return True
            if (view := await self._find(watch.subject)) and _has_ended(view):
                return False
            raise self._not_yet("Its caller is still there.")

    @activity.defn(name=wire.WITHDRAW)
    async def withdraw(self, request: wire.Withdraw) -> None:
        with self._patience():
            view = await self._find(request.subject)
            if view is None:
                if request.insist and _age() < _LATE_ARRIVAL:
                    raise self._not_yet("It may still arrive.")
            elif not _has_ended(view):
                taken_back = await self._take_back(request.subject, view["id"])
                if request.insist and not taken_back:
                    raise self._not_yet(_standing(view))

    async def _take_back(self, subject: wire.Subject, id: str) -> bool:
        """False if it is too late, for now: a call that was sent may yet turn out to have had no effect."""
        try:
            await (self.api.cancel(id) if subject.kind == "run" else self.api.withdraw(id))
        except TurnedDown as refusal:
            if refusal.status != _CONFLICT:
                raise
            return False
        return True

    async def _find(self, subject: wire.Subject) -> JsonObject | None:
        try:
            return await self.api.show(subject)
        except TurnedDown as refusal:
            if refusal.status != _NOT_FOUND:
                raise
            return None

    @contextmanager
    def _patience(self) -> Iterator[None]:
        """Wait out an outage for good, and a refusal for `grace`, as failing would not stop the call."""
        try:
            yield
        except Unavailable as outage:
            delay = max(self._delay(), timedelta(seconds=outage.retry_after))
            raise ApplicationError(str(outage), type="Unavailable", next_retry_delay=delay) from None
        except (TurnedDown, Unrecognised) as refusal:
            info = activity.info()
            now = info.started_time.timestamp()
            # The details carry, from one attempt to the next, when this unbroken row of refusals began.
            attempt, since = info.heartbeat_details or (None, now)
            since = since if attempt == info.attempt - 1 else now
            if now - since >= self.grace.total_seconds():
                advice = "Once that is mended, ask again with the same key or id to learn the outcome."
                raise OutcomeUnknown(f"{refusal} {advice}") from None
            activity.heartbeat(info.attempt, since)
            raise ApplicationError(str(refusal), type="TurnedDown", next_retry_delay=self._delay()) from None

    def _not_yet(self, why: str) -> ApplicationError:
        benign = ApplicationErrorCategory.BENIGN  # which keeps it out of the worker's logs and metrics
        return ApplicationError(why, type="Waiting", next_retry_delay=self._delay(), category=benign)

    def _delay(self) -> timedelta:
        return min(max(_age() / 4, _SOONEST), self.poll)


def _age() -> timedelta:
    info = activity.info()
    return info.started_time - info.scheduled_time


async def _has_gone(watch: wire.Watch) -> bool:
    """True once the caller has closed, and no retry, reset or continue-as-new carries it on."""
    first = await _latest_run(watch)
    if first and first.close_time is None:
        return False
    # That run may have been replaced while it was being described.
    second = await _latest_run(watch)
    return not (first and second) or second.run_id == first.run_id


async def _latest_run(watch: wire.Watch) -> WorkflowExecutionDescription | None:
    try:
        latest = await activity.client().get_workflow_handle(watch.workflow_id).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
    return latest if latest.raw_info.first_run_id in (watch.first_run_id, "") else None


def _has_ended(view: JsonObject) -> bool:
    return view["state"] in ENDED if "state" in view else view["status"] not in OPEN


def _standing(view: JsonObject) -> str:
    return f"{view['id']} is {view.get('state') or view['status']}."


def _call_outcome(call: JsonObject, settled: bool) -> str | None:
    if not _has_ended(call) or (settled and call["state"] == State.PENDING):
        return None
    return _fitted(_brief(call) | {name: call[name] for name in ("result", "result_omitted")}, "result")


def _run_outcome(run: JsonObject, settled: bool) -> str | None:
    writes = {call["id"]: call for call in (*run["calls"], *run["unsuccessful_writes"]) if call["writes"]}
    pending = [_brief(call) for call in writes.values() if call["state"] == State.PENDING]
    in_doubt = any(call["state"] in UNSETTLED for call in writes.values())  # a stopped run can leave one
    if not _has_ended(run) or in_doubt or (settled and pending):
        return None
    missed = [
        _brief(call) for call in writes.values() if call["state"] not in (State.SUCCEEDED, State.PENDING)
    ]
    outcome = {name: run[name] for name in ("id", "status", "code", "summary", "output")}
    return _fitted(outcome | {"unsuccessful_writes": missed, "pending_writes": pending}, "output")


def _brief(call: JsonObject) -> JsonObject:
    return {field.name: call[field.name] for field in fields(Call) if not field.name.startswith("result")}


def _fitted(outcome: JsonObject, bulk: str) -> str:
    """As JSON text that history can hold: a success must get through even if its result cannot."""
    text = compact(outcome)
    if len(json.dumps(text)) <= wire.MOST_BYTES:
        return text
    return compact(outcome | {bulk: None, f"{bulk}_omitted": True})
