"""What happened in the deployment before the upgrade. Only `make.py` runs this, on the code of 0.1.0."""

import asyncio

from counterfoil import ToolError
from counterfoil.core.conversation import ModelRefused
from counterfoil.testing import task_of
from tests.released.app import ANA, BO, CY, JO, NORA, SAM, SRE, Bank, follow_script, payment, script, step
from tests.support.bank import until

_ASK = step("ask_user", question="Shall I go on?")
_SLEEP = step("wait", seconds=366 * 86_400, reason="The bank.", event="cleared")


class FaultyBank(Bank):
    """Goes wrong in the way that an invoice's id names."""

    async def pay(self, args, ctx, *, keyed=False):
        if args.invoice == "mid-retry":
            raise ToolError("rate_limited", "Later.", retry_after=20)
        if args.invoice == "declined":
            raise ToolError("business_rule_failed", "The account is closed.")
        if args.invoice in ("reconciling", "uncertain-unpaid"):
            raise ConnectionResetError
        entry = await super().pay(args, ctx, keyed=keyed)
        if args.invoice == "uncertain":
            raise ConnectionResetError
        if args.invoice.startswith("in-flight"):
            await asyncio.Event().wait()
        return entry


async def faulty_model(prompt):
    task = task_of(prompt)
    if '"stuck"' in task:
        return ModelRefused("HTTP 401")
    if '"thinking"' in task:
        await asyncio.Event().wait()
    return follow_script(prompt)


class Office:
    """People at work. Each run's id says what it is there for."""

    def __init__(self, client):
        self.client = client

    async def start(self, id, *turns, by=ANA):
        return await self.client.start("clerk", script(*turns), by=by, id=id)

    async def finish(self, id, *turns, by=ANA):
        return await (await self.start(id, *turns, by=by)).result()

    async def park(self, id, kind, *turns, by=ANA):
        await self.start(id, *turns, by=by)
        return await self.waiting(id, kind)

    async def waiting(self, id, kind):
        """The item of the run's wait of that kind, if it has one."""

        async def waits():
            return [wait for wait in (await self.client.show(id)).waiting if wait.kind == kind]

        return (await until(waits))[0].item_id


async def ended_runs(office):
    client = office.client
    await office.finish("completed", payment("plain-1", "12.34"), payment("plain-1", "12.34"))
    await office.finish("spelt", [payment("INV-Mixed-7"), payment("  inv 8 "), payment("Straße-9")])
    await office.finish("declined", payment("declined"))
    await office.finish("dry-run", payment("dry-run", tool="pay_previewed"))
    await office.finish("failed", *[step("no_such_tool")] * 51)
    await office.finish("erased", payment("Erased-1", "0.45", to="Capped Ltd"))
    await client.erase("erased", by=SRE)
    await office.park("cancelled", "approval", payment("cancelled", "2000"))
    await client.cancel("cancelled", by=ANA)
    await client.run("cancelled").result()
    await office.finish("undone", payment("undone", "7", to="Capped Ltd"))
    await (await client.undo("undone", by=ANA)).result()
    [bounced] = (await office.finish("reversed", payment("reversed", "20", to="Capped Ltd"))).calls
    await client.reverse(bounced.id, by=SRE, reason="It bounced.")
    await office.finish("to-undo", payment("to-undo", "5.05"))
    await office.finish("reopened", payment("reopened"))


async def usage_and_tenants(office):
    """With the erased run's 0.45, Capped Ltd has had 66.75. Jo has paid 0.3."""
    await office.finish("usage-1", payment("usage-1", "33.1", to="Capped Ltd"))
    await office.finish("usage-2", payment("usage-2", "33.2", to=" CAPPED LTD"))
    await office.finish("usage-jo", payment("jo-1", "0.1"), payment("jo-2", "0.2"), by=JO)
    await office.finish("north", payment("north-1"), by=NORA)
    await office.park("south", "approval", payment("south-1", "1200"), by=SAM)


async def approvals(office):
    client = office.client
    item = await office.park(
        "quorum", "approval", payment("quorum", "2000.5", tool="pay_previewed", dry_run=False)
    )
    await client.approve(item, by=BO)
    item = await office.park("edited", "approval", payment("edited", "2400"))
    await client.approve(item, by=BO, edits={"amount": "1500"})
    item = await office.park("queued", "approval", payment("queued", "1100"))
    await client.approve(item, by=BO)
    item = await office.park(
        "sub-agent", "approval", step("payer", task=script(payment("sub-agent", "3000")))
    )
    await client.approve(item, by=BO)
    await office.park("imported", "approval", step("refund_create", order_id="o-1", amount_cents=250))

    second = payment("handed-back", "1300")
    await office.park("handed-back", "approval", [payment("turned-down", "1400"), second], _ASK, second)
    items = {item.args["invoice"]: item.id for item in await client.inbox(run_id="handed-back")}
    await client.approve(items["handed-back"], by=BO)
    await client.reject(items["turned-down"], by=CY, reason="Not ours.")
    await office.waiting("handed-back", "question")


async def other_waits(office):
    client = office.client
    await office.park("uncertain", "uncertain", payment("uncertain"))
    await office.park("uncertain-unpaid", "uncertain", payment("uncertain-unpaid"))
    await office.park("same-key", "business_key", payment("uncertain"))
    await office.park("reconciling", "reconcile", payment("reconciling", tool="pay_checked"))
    await office.park("question", "question", _ASK, payment("question"))
    await office.park("unanswered", "question", _ASK, by=JO)
    await office.park("sleep", "sleep", _SLEEP, payment("sleep"))
    await office.park("woken", "sleep", _SLEEP, payment("woken"))
    await office.park("stuck", "stuck", payment("stuck"))
    await client.hold("tool:pay_held", by=SRE, reason="The bank is moving.")
    await office.park("hold", "hold", payment("hold", tool="pay_held"))
    item = await office.park("paused", "question", _ASK, payment("paused"))
    await client.pause("paused", by=ANA)
    await client.answer(item, "Yes.", by=ANA)
    await office.waiting("paused", "hold")
    await client.create_schedule(
        "yearly", "clerk", script(payment("yearly")), cron="0 2 1 7 *", time_zone="Europe/London", by=NORA
    )


async def work_in_flight(office, bank):
    """Last, so that the worker dies before any of it times out."""
    await office.park("mid-retry", "backoff", payment("mid-retry"))
    await office.start("thinking", payment("thinking"))
    for tool in ("keyed", "checked"):
        await office.start(invoice := f"in-flight-{tool}", payment(invoice, tool=f"pay_{tool}"))
        await until(lambda invoice=invoice: bank.paid(invoice))
    await office.park("capacity", "capacity", payment("capacity", tool="pay_keyed"))


async def busy_day(office, bank):
    for part in (ended_runs, usage_and_tenants, approvals, other_waits):
        await part(office)
    await work_in_flight(office, bank)


async def after_the_worker_died(client):
    """A vote that waits in Temporal, and a wake and a start that wait in the outbox."""
    [item] = await client.inbox(run_id="queued")
    assert (await client.approve(item.id, by=CY)).state == "queued"
    client.deliver_wakes = lambda: asyncio.sleep(0)  # as when Temporal cannot be reached
    await client.send_event("woken", "cleared", by=ANA)
    await client.message("reopened", "Thank you.", by=ANA)


async def overflow(office, bank):
    """Two amounts whose sum is no float. 0.1.0 stores it, and then cannot read the run."""
    await office.finish("bystander", payment("bystander"))
    await office.start("overflow", *(step("award", invoice=f"huge-{n}", amount=1e308) for n in (1, 2)))
    await until(lambda: bank.paid("huge-2"))
    await asyncio.sleep(2)
