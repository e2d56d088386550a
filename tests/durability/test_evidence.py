"""A write is settled only on evidence. The model and the back ends are scripted, and keep their own books."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import timedelta

import anyio
import pytest
import pytest_asyncio
from pydantic import BaseModel

from counterfoil import Agent, App, NotApplied, ToolError, ask_user, tool
from counterfoil.core import lifecycle
from counterfoil.core.calls import Attempt
from counterfoil.ledger import answers
from counterfoil.testing import ScriptedModel, Stack, call, decide, task_of
from tests.durability.kit import idle, item_of, seen, waits_for
from tests.durability.test_restores import ASK, backed_up_before_its_write, restore
from tests.support.bank import ANA, SRE, Bank, app_of, outcomes, pay, until
from tests.support.running import finished, parked

SOON = timedelta(seconds=0.3)
POOL = ThreadPoolExecutor(16)


async def by_to_thread(send):
    return await asyncio.to_thread(send)


async def by_run_in_executor(send):
    return await asyncio.get_running_loop().run_in_executor(POOL, send)


async def by_anyio(send):
    return await anyio.to_thread.run_sync(send)


async def by_anyio_with_its_own_limiter_and_timeout(send):
    async with asyncio.timeout(0.2):
        return await anyio.to_thread.run_sync(send, limiter=anyio.CapacityLimiter(1))


async def by_a_shielded_task(send):
    async def wait_then_send():
        await until(send.free.is_set)
        return send()

    return await asyncio.shield(wait_then_send())


def by_a_sync_tools_pool(send):
    return POOL.submit(send).result(timeout=0.2)


def by_a_future_that_is_returned(send):
    return POOL.submit(send)


WAYS = {name: way for name, way in list(globals().items()) if name.startswith("by_")}


class SlowClient:
    """Waits for a pooled connection, and then pays."""

    def __init__(self):
        self.free, self.entered, self.books, self.lookups = threading.Event(), [], [], 0

    def __call__(self):
        self.entered.append(1)
        self.free.wait(60)
        self.books.append(1)
        return {"paid": True}

    def tool(self, name, way, **options):
        def blocking(ref: str, ctx):
            """Pays."""
            return way(self)

        async def awaiting(ref: str, ctx):
            """Pays."""
            return await way(self)

        declare = tool(name=name, side_effect="write", timeout=SOON, **options)
        made = declare(awaiting if asyncio.iscoroutinefunction(way) else blocking)

        @made.reconcile
        async def find(args, ctx):
            self.lookups += 1
            return {"paid": True} if self.books else NotApplied()

        return made


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def threads():
    """A stack with a tool for each way to start work that a cancel does not stop, and one with a cap."""
    clients = {name: SlowClient() for name in [*WAYS, "capped"]}
    tools = [clients[name].tool(name, way) for name, way in WAYS.items()]
    tools.append(clients["capped"].tool("capped", by_to_thread, max_concurrency=2))
    model = ScriptedModel(lambda prompt: call(task_of(prompt), ref="r"), "Done.")
    async with Stack(App(agents=[Agent("clerk", model=model, tools=tools)])) as stack:
        yield stack, clients
        for client in clients.values():
            client.free.set()


@pytest.mark.asyncio(loop_scope="module")
@pytest.mark.parametrize("way", WAYS)
async def test_nothing_is_resent_while_work_that_a_cancelled_tool_started_goes_on(threads, way):
    stack, client = threads[0], threads[1][way]
    run = await stack.start(way)
    now = await seen(run, lambda view: client.lookups > 4 or len(view.calls and view.calls[0].attempts) > 1)
    client.free.set()
    assert (outcomes(now), len(now.calls[0].attempts)) == (["uncertain"], 1)
    assert (outcomes(await run.result()), client.books) == (["succeeded"], [1])


@pytest.mark.asyncio(loop_scope="module")
async def test_a_thread_that_outlives_its_attempt_counts_against_max_concurrency(threads):
    stack, client = threads[0], threads[1]["capped"]
    runs = [await stack.start("capped") for _ in range(4)]
    await until(lambda: client.lookups > 12 or len(client.entered) > 2)
    assert len(client.entered) == 2
    client.free.set()
    assert [outcomes(await run.result()) for run in runs] == [["succeeded"]] * 4


async def test_a_keyed_write_whose_resends_all_get_a_stored_500_goes_to_a_person_and_keeps_its_key():
    bank = Bank(*[ToolError("dependency_unavailable", "HTTP 500")] * 5)
    payer = bank.pay_tool(
        "idempotent_with_key", reconciler=True, unique_by="to", timeout=timedelta(seconds=1)
    )
    async with parked_on(payer, "uncertain") as (stack, run, item):
        rival = await stack.start(by=ANA)
        await seen(rival, lambda view: [wait.kind for wait in view.waiting] == ["business_key"])
        bank.payments.append({"key": item.call.key})  # the provider completes it
        await stack.client.resolve(item.id, applied=True, reason="It was completed.", by=SRE)
        assert outcomes(await rival.result()) == [("rejected", "duplicate")]
        assert (outcomes(await run.result()), len(bank.payments)) == (["succeeded"], 1)


@asynccontextmanager
async def parked_on(payer, kind):
    async with Stack(app_of([payer], pay())) as stack:
        run = await stack.start(by=ANA)
        await seen(run, lambda view: view.ended_at or kind in [wait.kind for wait in view.waiting])
        [item] = await stack.client.inbox(kind=kind)
        yield stack, run, item


async def test_an_error_code_that_we_do_not_know_proves_nothing_unless_it_says_not_applied():
    def after_paying(code):
        async def fault(args, ctx):
            bank.apply(args, ctx)
            raise ToolError(code, "It went wrong.")

        return fault

    codes = ["timeout", "internal_error", "E1042"]
    bank = Bank(*map(after_paying, codes), ToolError("timeout", "Never sent.", applied=False))
    view = await finished(app_of([bank.pay_tool("reconcile")], *(pay(cents=n) for n in (1, 2, 3, 4))))
    assert outcomes(view) == ["succeeded"] * 3 + [("failed", "business_rule_failed")]
    assert (len(bank.payments), bank.lookups) == (3, 3)


@pytest.mark.parametrize(
    "lazy", [lambda send: (send() for _ in "1"), lambda send: send], ids=["generator", "function"]
)
async def test_a_write_that_returns_work_yet_to_be_done_has_not_succeeded(lazy):
    async def put_off(args, ctx):
        return lazy(lambda: bank.apply(args, ctx))

    bank = Bank(put_off)
    async with parked(app_of([bank.pay_tool()], pay())) as (_, _, item):
        assert (item.kind, bank.payments) == ("uncertain", [])


async def test_the_operator_is_told_which_exception_a_tool_raised():
    async with parked(app_of([Bank(KeyError("iban")).pay_tool()], pay())) as (_, _, item):
        assert "KeyError" in item.call.message


async def test_a_known_outcome_is_kept_when_storing_it_fails(monkeypatch):
    answer_for, faults = answers.answer_for, [RuntimeError("The disk hiccuped.")]

    def failing_once(*arguments):
        if faults:
            raise faults.pop()
        return answer_for(*arguments)

    monkeypatch.setattr(answers, "answer_for", failing_once)
    view = await finished(app_of([Bank().pay_tool()], pay()))
    assert (outcomes(view), view.calls[0].result, faults) == (["succeeded"], {"payment": 1}, [])


async def test_a_large_result_keeps_its_shape_in_a_view():
    async def at_length(args, ctx):
        return {"lines": ["x" * 100] * 1000}

    view = await finished(app_of([Bank(at_length).pay_tool()], pay()))
    assert view.calls[0].answer["truncated"] and len(view.calls[0].result["lines"]) == 1000


class Order(BaseModel):
    refunded: int = 0


def refunder(order, meanwhile):
    """Its reconciler can only tell by what has changed in the order."""

    async def refund(args, ctx):
        order.refunded += args.cents
        await meanwhile()

    def changed(args, ctx):
        return {"refunded": True} if ctx.resource != ctx.resource_before else NotApplied()

    def load(args, ctx) -> Order:
        return order.model_copy()

    payer = Bank(*[refund] * 5).pay_tool("reconcile", reconciler=changed)
    payer.resource(load)
    return payer


async def test_a_reconciler_can_compare_with_the_record_from_before_the_write(database_url):
    async def lose_the_reply():
        raise ConnectionResetError

    order = Order()
    view = await finished(app_of([refunder(order, lose_the_reply)], pay()), database_url=database_url)
    assert (outcomes(view), order.refunded) == (["succeeded"], 100)


async def test_after_a_restore_the_record_as_it_is_now_is_not_taken_for_the_one_from_before():
    order = Order()
    payer = refunder(order, lambda: asyncio.sleep(0))
    async with Stack(app_of([payer, ask_user], pay(), ASK)) as stack:
        run, backup = await backed_up_before_its_write(stack)
        await item_of(run, "question")
        await idle(run)
        await restore(stack, backup)
        await stack.client.retry((await item_of(run, "stuck")).id, by=SRE)
        [item] = await until(stack.client.inbox)
    assert (item.kind, order.refunded) == ("uncertain", 100)


async def test_a_long_outage_sends_no_write_to_a_person_that_can_be_settled_without_one():
    app = app_of([Bank().pay_tool("reconcile")], pay())
    plan = (await decide(app, "pay", {}, by=ANA)).plan
    async with Stack(app) as stack:
        await stack.client.hold("tool:pay", by=SRE, reason="Until its attempt is made up.")
        await waits_for(run := await stack.start(by=ANA), "hold")
        await idle(run)
        await stack.stop_worker()

        def as_if_its_worker_died_an_hour_ago(tx):
            [call], then = tx.open_calls(), tx.now - 3600
            terms = {"contract": "", "retry": "reconcile", "late_window": 1, "key_lifetime": 1}
            call.plan = plan
            lifecycle.begin(call, Attempt(token="t", worker="gone", started=then, deadline=then, **terms))

        await stack.client.db.change(run.id, as_if_its_worker_died_an_hour_ago)
        await stack.client.release("tool:pay", by=SRE)
        await stack.start_worker()
        view = await seen(run, lambda view: view.ended_at or "uncertain" in [w.kind for w in view.waiting])
        asked = [each for each in await stack.client.events(run.id) if each.event == "item_opened"]
    assert (outcomes(view), asked) == (["succeeded"], [])
