"""`call_tool` and `run_agent`: the code that runs inside the user's workflow."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError, FailureError

from counterfoil.core.errors import Refused
from counterfoil.core.inputs import Input, Labels
from counterfoil.core.principal import check_name
from counterfoil.core.values import compact, loads, plain, storable
from counterfoil.temporal import wire
from counterfoil.temporal.outcomes import Call, CallFailed, OutcomeUnknown, RequestRefused, Run, RunFailed
from counterfoil.temporal.watcher import Watcher


async def call_tool(
    gateway: str,
    tool: str,
    args: Mapping[str, Any],
    *,
    key: str | None = None,
    session: str | None = None,
    on_behalf_of: str | None = None,
    settled: bool = True,
) -> Call:
    """Call a gateway's tool, and return the call once it has succeeded, however long that takes.

    A write needs `key`, your own name for the operation. There is no default, as nothing that Temporal
    knows tells a repeat from another operation across resets, continue-as-new and ids that are used again.
    With `settled=False`, a call that is `pending` is returned too. Any other ending raises `CallFailed`.
    """
    _check_names(gateway=gateway, tool=tool, **({} if key is None else {"key": key}))
    body = _body(tool=tool, args=args, session=session, on_behalf_of=on_behalf_of)
    errand = _Errand(wire.Subject("key", key) if key else None, f"{gateway}: {tool}")
    call = Call(**await errand.run(wire.Submit(gateway, key, body, settled)))
    if call.state not in ("succeeded", "pending"):
        raise CallFailed(call)
    return call


async def run_agent(
    agent: str,
    task: str | None = None,
    *,
    id: str,
    input: Input | None = None,
    labels: Labels | None = None,
    on_behalf_of: str | None = None,
    settled: bool = True,
) -> Run:
    """Run an agent, and return the run once it has completed and all its writes have succeeded.

    `id` is your own name for the run, for good. With `settled=False`, writes may still be `pending`.
    Any other ending raises `RunFailed`, whatever the model says.
    """
    _check_names(agent=agent, id=id)
    body = _body(agent=agent, task=task, id=id, input=input, labels=labels, on_behalf_of=on_behalf_of)
    fields = await _Errand(wire.Subject("run", id), agent).run(wire.Submit(None, None, body, settled))
    for writes in ("unsuccessful_writes", "pending_writes"):
        fields[writes] = [Call(**each) for each in fields[writes]]
    run = Run(**fields)
    if run.status != "completed" or run.unsuccessful_writes:
        raise RunFailed(run)
    return run


def _check_names(**names: str) -> None:
    try:
        for what, name in names.items():
            check_name(name, f"The {what}")
    except Refused as refusal:  # any error but Temporal's own would retry the workflow's task for ever
        raise RequestRefused(str(refusal)) from None


def _body(**fields: object) -> str:
    try:
        text = compact(plain({name: value for name, value in fields.items() if value is not None}))
    except ValueError as error:
        raise RequestRefused(f"The request must be JSON: {error}.") from None
    if storable(text) != text:
        raise RequestRefused("The request holds broken Unicode (a lone surrogate). Send valid text.")
    if len(json.dumps(text)) > wire.MOST_BYTES:
        raise RequestRefused(f"The request is over {wire.MOST_BYTES:,} bytes. Let a tool fetch the bulk.")
    return text


class _Errand:
    """One call or run, from its submission to its end or its withdrawal.

    Steps are shielded, since the SDK swallows a cancellation that comes as a step is finishing.
    """

    def __init__(self, subject: wire.Subject | None, summary: str) -> None:
        self._subject, self._summary = subject, summary
        self._watcher: asyncio.Task[workflow.ChildWorkflowHandle[Watcher, None]] | None = None
        self._step: asyncio.Task[Any] | None = None

    async def run(self, request: wire.Submit) -> dict[str, Any]:
        try:
            outcome = await self._see_through(request)
        except asyncio.CancelledError:
            await self._withdraw()
            raise
        except RequestRefused:  # the key or id may be that of other work, which must be left alone
            await self._tell_watcher(abandoned=False)
            raise
        await self._tell_watcher(abandoned=False)
        return dict(loads(outcome))

    async def _see_through(self, request: wire.Submit) -> str:
        await self._be_watched()  # first, so that no call is ever open without a watcher
        submitted: wire.Submitted = await self._do(wire.SUBMIT, request, wire.Submitted)
        if submitted.outcome is not None:
            return submitted.outcome
        self._subject = submitted.subject
        await self._be_watched()  # a read with no key could not be named until now
        return str(await self._do(wire.FOLLOW, wire.Follow(submitted.subject, request.settled), str))

    async def _be_watched(self) -> None:
        if self._watcher or not self._subject:
            return
        info = workflow.info()
        starting = workflow.start_child_workflow(
            Watcher.run,
            wire.Watch(self._subject, info.workflow_id, info.first_execution_run_id),
            id=f"counterfoil-watcher-{workflow.uuid4()}",
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            static_summary=self._summary,
        )
        self._watcher = asyncio.create_task(starting)
        await asyncio.shield(self._watcher)

    async def _do(self, activity: str, argument: object, result_type: type) -> Any:
        self._step = workflow.start_activity(
            activity,
            argument,
            result_type=result_type,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            summary=self._summary,
            **wire.POLLING,
        )
        try:
            return await asyncio.shield(self._step)
        except ActivityError as error:
            cause = error.cause
            if isinstance(cause, ApplicationError) and cause.type == RequestRefused.__name__:
                raise RequestRefused(cause.message) from None
            raise OutcomeUnknown(cause.message if isinstance(cause, FailureError) else str(error)) from None

    async def _withdraw(self) -> None:
        """Take back what is parked before the cancellation goes on. The watcher sees to what is in flight."""
        await self._tell_watcher(abandoned=True)
        if self._step:
            self._step.cancel()
            with suppress(ActivityError, asyncio.CancelledError):
                last = await self._step  # a request that is on its way must arrive before it can be withdrawn
                if isinstance(last, wire.Submitted):
                    self._subject = last.subject
        if self._subject:
            with suppress(OutcomeUnknown):
                await self._do(wire.WITHDRAW, wire.Withdraw(self._subject, insist=False), type(None))

    async def _tell_watcher(self, *, abandoned: bool) -> None:
        if self._watcher:
            # By its id, since after a reset this run may not be the one that the watcher calls its parent.
            watcher = workflow.get_external_workflow_handle_for(Watcher.run, (await self._watcher).id)
            with suppress(FailureError):  # it has seen the end for itself, and gone
                await asyncio.shield(watcher.signal(Watcher.conclude, abandoned))
