"""Running one case once, and playing the people in it."""

import asyncio
import secrets
from dataclasses import dataclass

from counterfoil.client import RunHandle
from counterfoil.client.views import ItemView, RunView
from counterfoil.core.errors import SetupError
from counterfoil.core.principal import Principal
from counterfoil.core.runs import OPEN
from counterfoil.quality.eval.cases import Case
from counterfoil.quality.eval.stubs import Script
from counterfoil.store.writes import free_every_reservation
from counterfoil.testing.stack import Stack


@dataclass(frozen=True)
class Trial:
    view: RunView  # as the model left it
    unfinished: str | None  # why it has no final reply, unless it is waiting for the requester or a time


async def run_trial(stack: Stack, script: Script, case: Case, seconds: float) -> Trial:
    """A stack runs one trial at a time, so that none meets another's business keys or usage."""
    script.begin(case)
    run = await stack.start(
        case.task, agent=case.agent, by=case.by.principal, input=case.input, labels=case.labels
    )
    try:
        async with asyncio.timeout(seconds):
            trial = await _attend(run, case)
    except TimeoutError:
        trial = Trial(await run.client.show(run.id), f"It took more than {seconds:g} s.")
    if trial.view.status in OPEN:
        await run.client.cancel(run.id, by=case.by.principal)
        await run.result()
    await run.client.db.write(free_every_reservation)
    return trial


async def _attend(run: RunHandle, case: Case) -> Trial:
    client, answers = run.client, iter(case.answers)
    while (view := await run.wait()).status in OPEN:
        waits = {wait.kind: wait for wait in view.waiting}
        item = next(iter(await client.inbox(run_id=run.id)), None)
        if "outage" in waits:
            raise SetupError(f"{waits['outage'].why}. Check that it can be reached, and run the cases again.")
        if item is None:
            if "sleep" in waits:
                return Trial(view, None)
            await asyncio.sleep(0.02)
        elif item.kind == "approval":
            await _decide(run, item, case)
        elif item.kind == "confirmation":
            await client.confirm(item.id, by=case.by.principal.model_copy(update={"via": "eval"}))
        elif item.kind == "question":
            if (answer := next(answers, None)) is None:
                return Trial(view, None)
            await client.answer(item.id, answer, by=case.by.principal)
        elif item.fault == "model" and not view.spent.turns:  # a bad key is no verdict on the catalog
            raise SetupError(item.why)
        else:
            return Trial(view, f"It needs a person: {item.why}")
    return Trial(view, None if view.status == "completed" else view.reason or view.code)


async def _decide(run: RunHandle, item: ItemView, case: Case) -> None:
    roles = [role for need in item.needs for role in need.roles]
    approver = Principal(f"approver-{secrets.token_hex(3)}", roles, via="eval", tenant=case.by.tenant)
    if case.approvals == "approve":
        await run.client.approve(item.id, by=approver)
    else:
        await run.client.reject(item.id, by=approver, reason="It is not justified.")
