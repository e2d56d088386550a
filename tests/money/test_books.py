"""Checking the ledger against a scripted bank's statement. Payments are counted at the bank."""

import asyncio
import secrets
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest
from pydantic import BaseModel

from counterfoil import App, Gateway, Pending, Principal, Refused, Statement, StatementEntry, ToolError, tool
from counterfoil.audit.verify import verify
from counterfoil.core.errors import ContractError
from counterfoil.core.idempotency import Maker, key_in, marked
from counterfoil.gate.books import account_of
from counterfoil.ledger import checks
from counterfoil.testing import Stack, call
from counterfoil.worker.books import check_if_due
from tests.durability.kit import Backup, another_worker, waits_for
from tests.support.bank import ANA, SRE, app_of, outcomes, rules, until

HOUR = timedelta(hours=1)
TICK = timedelta(milliseconds=5)  # SQLite's clock is coarser than ours
CAP = """deny contains {"code": "over_the_cap", "message": "Over the daily cap."} if {
	input.usage.party.day.amount + input.amount > 1000
}"""


class Invoice(BaseModel):
    invoice: str
    to: str = "acme"
    cents: int = 100


class Bank:
    """It pays whatever it is sent, and lists two entries to a page. `ways` says what else, by invoice."""

    def __init__(self, **ways):
        self.ways, self.entries, self.asked = ways, [], []
        self.turn_page = lambda start: start + 2

    def book(self, like=None, **fields):
        fields = {"id": f"tx{len(self.entries)}", "at": datetime.now(UTC) - TICK} | fields
        self.entries.append(replace(like, **fields) if like else StatementEntry(**fields))

    def entry(self, invoice):
        return next(each for each in self.entries if (each.args or {}).get("invoice") == invoice)

    def statement(self, period, ctx):
        self.asked.append(period)
        found, start = [it for it in self.entries if period.start <= it.at < period.end], period.cursor or 0
        return Statement(
            found[start : start + 2], cursor=self.turn_page(start) if found[start + 2 :] else None
        )

    def tool(self, name="pay", lag=timedelta(0), **options):
        money = {"amount": "cents", "currency": "EUR", "minor_units": True, "party": "to"}

        @tool(name=name, side_effect="financial", approval="never", unique_by="invoice", **money, **options)
        async def pay(args: Invoice, ctx):
            """Pays an invoice."""
            way, who = self.ways.pop(args.invoice, ""), ctx.principal
            if "unbooked" not in way:
                said = {"args": vars(args), "tenant": who.tenant, "requester": who.id, "currency": "eur"}
                self.book(key=ctx.idempotency_key.upper(), amount=-args.cents, **said)
            if "lost" in way:
                raise ConnectionResetError
            if "refused" in way:
                raise ToolError("business_rule_failed", "The month is closed.")
            return Pending(f"ref-{args.invoice}") if "pending" in way else {"paid": True}

        @pay.undo
        def refund(args, ctx):
            self.book(key=ctx.idempotency_key, amount=args.cents, status="return")

        pay.statement(self.statement, lag=lag)
        return pay


def desk(*tools, policies=()):
    return App(gateways=[Gateway("payments", tools=tools)], policies=policies)


async def send(stack, invoice, *, tool="pay", by=ANA, **args):
    args |= {"invoice": invoice}
    return await stack.client.call("payments", tool, args, by=by, key=secrets.token_hex(4))


async def check(stack, **options):
    """Over the last hour, whatever has been checked before."""
    return await stack.client.reconcile(stack.app, **{"since": datetime.now(UTC) - HOUR} | options)


async def first_check(stack, *tools):
    """Wait for the one that a new worker makes."""
    names = [account_of(each, stack.settings.task_queue).name for each in tools]

    def done(tx):
        return all(tx.setting(name, {"due": 0})["due"] > tx.now + 7200 for name in names)

    await until(lambda: stack.client.db.read(done))


async def findings(stack):
    items = [item for item in await stack.client.inbox() if item.discrepancy]
    return sorted((item.args.get("invoice"), item.discrepancy) for item in items)


async def states(stack, calls):
    return {name: (await stack.client.show_call(each.id)).state for name, each in calls.items()}


async def test_each_kind_of_finding_is_one_item_however_often_and_by_however_many_it_is_checked(database_url):
    bank = Bank(missing="unbooked", refused="refused")
    async with Stack(desk(bank.tool()), database_url=database_url) as stack:
        calls = {name: await send(stack, name) for name in ("fine", "twice", "more", "missing", "refused")}
        bank.entry("more").amount = 150
        bank.book(bank.entry("twice"))
        for key in (None, "Rent, March", secrets.token_hex(16), "nul\0"):
            bank.book(key=key, amount="12.50", reference="theirs", args={"invoice": "fine"})
        expected = [
            ("missing", "missing"),
            ("more", "other_amount"),
            ("refused", "not_failed"),
            ("twice", "paid_twice"),
        ]
        reports = [report for [report] in await asyncio.gather(check(stack), check(stack))]
        assert await findings(stack) == expected and sum(report.new_findings for report in reports) == 4
        assert {(report.entries, report.ours, report.problem) for report in reports} == {(9, 5, None)}
        items = {item.discrepancy: item for item in await stack.client.inbox()}
        assert "€1.50" in items["other_amount"].why and "€1.00" in items["other_amount"].why
        assert (await send(stack, "refused")).code == "duplicate"
        for kind, item in items.items():
            await stack.client.resolve(item.id, applied=kind != "missing", reason="Looked.", by=SRE)
        assert (await states(stack, calls))["missing"] == "reversed"
        await stack.client.cancel(calls["fine"].run_id, by=SRE)
        await stack.client.erase(calls["fine"].run_id, by=SRE)
        assert [report.new_findings for report in await check(stack)] == [0]
        since = datetime.now(UTC) - TICK
        bank.book(bank.entry("fine"))  # its first entry is in another period, and its run is erased
        [report] = await check(stack, since=since)
        assert [(it.kind, it.call_id) for it in report.findings] == [("paid_twice", calls["fine"].id)]


async def test_a_match_settles_a_write_that_is_uncertain_or_pending(database_url):
    ways = {
        "lost": "lost",
        "gone": "lost unbooked",
        "slow": "lost",
        "accepted": "pending",
        "bounces": "pending",
    }
    bank = Bank(**ways, keyless="pending", waits="pending unbooked")
    async with Stack(desk(bank.tool()), database_url=database_url) as stack:
        calls = {name: await send(stack, name) for name in list(bank.ways)}
        bank.entry("slow").status, bank.entry("bounces").status = "pending", "failed"
        bank.entry("keyless").key, bank.entry("keyless").reference = None, "ref-keyless"
        [report] = await check(stack)
        assert await states(stack, calls) == {
            "lost": "succeeded",
            "gone": "uncertain",
            "slow": "pending",
            "accepted": "succeeded",
            "bounces": "failed",
            "keyless": "succeeded",
            "waits": "pending",
        }
        assert (report.settled, report.unconfirmed, report.findings) == (5, 3, [])
        bank.entry("slow").status = "succeeded"
        await stack.client.reconcile(stack.app)  # it goes back as far as a write is in doubt
        assert (await states(stack, calls))["slow"] == "succeeded"
        left = [(item.args["invoice"], item.unsettled) for item in await stack.client.inbox()]
    assert sorted(left) == [("bounces", "bounced"), ("gone", None)] and len(bank.entries) == 5


async def test_returns_and_undos_are_not_findings():
    bank = Bank()
    tools = [bank.tool()]
    app = app_of(tools, call("pay", invoice="undone"))
    async with Stack(
        App(agents=list(app.agents.values()), gateways=[Gateway("payments", tools=tools)])
    ) as stack:
        run = await (await stack.start(by=ANA)).result()
        await (await stack.client.undo(run.id, by=ANA)).result()
        calls = {name: await send(stack, name) for name in ("returned", "mended")}
        bank.book(bank.entry("returned"), id=bank.entry("returned").id, status="return")
        bank.book(bank.entry("mended"))
        bank.book(bank.entry("mended"), status="return")
        bank.entries.reverse()
        [report] = await check(stack)
        assert (report.ours, report.findings) == (7, [])
        assert await states(stack, calls) == {"returned": "reversed", "mended": "succeeded"}
        assert [item.unsettled for item in await stack.client.inbox()] == ["returned"]


async def test_the_return_of_a_duplicate_does_not_leave_the_invoice_open_to_a_third_payment():
    bank = Bank()
    async with Stack(desk(bank.tool())) as stack:
        paid = await send(stack, "twice")
        bank.book(bank.entry("twice"))
        bank.book(bank.entry("twice"), status="return")
        await stack.client.settle(paid.id, succeeded=False, reason="Returned.", by=SRE)
        await check(stack)
        assert await findings(stack) == [("twice", "not_failed")]
        assert (await send(stack, "twice")).code == "duplicate"


async def test_only_a_return_of_the_whole_amount_frees_an_invoice_with_nobody_asked():
    bank = Bank()
    async with Stack(desk(bank.tool())) as stack:
        calls = {name: await send(stack, name) for name in ("part", "fees", "whole")}
        for name, amount in (("part", 10), ("fees", 95), ("whole", "100")):
            bank.book(bank.entry(name), status="return", amount=amount)
        for _ in range(2):
            await check(stack)
            assert await findings(stack) == [("fees", "other_amount"), ("part", "other_amount")]
        assert await states(stack, calls) == {"part": "succeeded", "fees": "succeeded", "whole": "reversed"}
        items = {item.args["invoice"]: item for item in await stack.client.inbox()}
        assert "a return of €0.10" in items["part"].why
        for name, stands in (("part", True), ("fees", False)):
            await stack.client.resolve(items[name].id, applied=stands, reason="Looked.", by=SRE)
        await check(stack)
        assert await findings(stack) == []
        assert (await send(stack, "part")).code == "duplicate"
        assert (await send(stack, "fees")).state == "succeeded"
        bank.book(bank.entry("part"))
        await check(stack)
        assert await findings(stack) == [("part", "paid_twice")]


async def test_an_entry_that_is_pending_is_read_again_until_it_has_ended():
    bank = Bank()
    async with Stack(desk(pay := bank.tool())) as stack:
        await first_check(stack, pay)
        for name in ("fails", "twice"):
            await send(stack, name)
        bank.entry("fails").status = "pending"
        bank.book(bank.entry("twice"), status="pending")
        await asyncio.sleep(2.1)  # each check overlaps the one before by up to two seconds
        assert (await stack.client.reconcile(stack.app))[0].findings == []
        bank.entry("fails").status, bank.entries[-1].status = "failed", "succeeded"
        await stack.client.reconcile(stack.app)
        assert await findings(stack) == [("fails", "missing"), ("twice", "paid_twice")]
        assert (await stack.client.reconcile(stack.app))[0].entries == 0


async def test_only_a_whole_statement_that_has_caught_up_proves_an_absence():
    bank = Bank(late="unbooked")

    def fail(start):
        return 1 / 0 if start else 2

    async with Stack(desk(bank.tool())) as stack:
        before = datetime.now(UTC)
        late, *_ = [await send(stack, name) for name in ("late", *"abcdef")]
        bank.entry("a").amount = 5
        for bank.turn_page, why in ((fail, "Page 2 could not be read"), (lambda start: 2, "repeats")):
            [report] = await check(stack)
            assert why in report.problem and await findings(stack) == [("a", "other_amount")]
        bank.turn_page = lambda start: start + 1  # pages that overlap are harmless

        def behind(period, ctx):
            return replace(bank.statement(period, ctx), complete_until=before)

        lagging = Bank().tool()
        lagging.hooks["statement"] = behind
        for app in (desk(lagging), desk(bank.tool(lag=HOUR / 2))):
            [report] = await stack.client.reconcile(app, since=before - HOUR)
            assert (report.problem, report.new_findings) == (None, 0)
        assert (await check(stack, since=late.ended_at))[0].new_findings == 0
        await check(stack)
        assert await findings(stack) == [("a", "other_amount"), ("late", "missing")]
        bank.book(key=late.key)
        await check(stack)
        assert await findings(stack) == [("a", "other_amount")]


async def test_after_a_restore_the_lost_writes_come_back_with_their_keys_and_usage(tmp_path):
    bank, north, south = Bank(), Principal("ana", tenant="north"), Principal("ana", tenant="south")
    sepa, wire = (bank.tool(name, ledger="payments") for name in ("pay", "wire"))
    async with Stack(desk(sepa, wire, policies=rules(tmp_path, CAP))) as stack:
        await first_check(stack, sepa, wire)
        client, backup = stack.client, Backup(stack)
        await send(stack, "big", cents=900, to="zed", by=north)
        await send(stack, "wired", tool="wire", by=north)
        bounced = await send(stack, "again")
        bank.book(bank.entry("again"), status="return")
        await client.reverse(bounced.id, by=SRE, reason="It came back.")
        await send(stack, "again")
        await send(stack, "unlucky")
        await send(stack, "bare")
        bank.entry("bare").args = None
        await send(stack, "slow")
        bank.entry("slow").status = "pending"
        for run in await client.runs():
            await client.cancel(run.id, by=SRE)
        await stack.stop_worker()
        backup.restore()
        await stack.start_worker()
        await send(stack, "unlucky")  # before anyone has checked
        for _ in range(2):
            await check(stack)
            found = [(item.args.get("invoice", ""), item.discrepancy) for item in await client.inbox()]
            lost = [(name, "forgotten") for name in ("", "again", "again", "big", "slow", "wired")]
            assert sorted(each for each in found if each[1]) == sorted([*lost, ("unlucky", "paid_twice")])
        paid = len(bank.entries)
        for invoice, rail in (("big", "wire"), ("wired", "pay"), ("again", "pay"), ("slow", "wire")):
            assert (await send(stack, invoice, tool=rail, by=north)).code == "duplicate"
        assert "daily cap" in (await send(stack, "new", cents=200, to="zed", by=north)).message
        assert (await send(stack, "big", cents=900, to="zed", by=south)).state == "succeeded"
        assert len(bank.entries) == paid + 1
        item = next(item for item in await client.inbox() if item.discrepancy == "forgotten")
        await client.resolve(item.id, applied=True, reason="Known.", by=SRE)
        assert outcomes(await client.show(item.run_id))[0] in ("succeeded", "reversed", "pending")
        assert not (await client.db.read(verify)).problems


async def test_a_write_that_the_backup_has_as_unsent_comes_back_in_its_own_run():
    bank = Bank()
    async with Stack(app_of([bank.tool()], call("pay", invoice="held"))) as stack:
        client = stack.client
        await client.hold("tool:pay", by=SRE, reason="For the backup.")
        await waits_for(run := await stack.start(by=ANA), "hold")
        backup = Backup(stack)
        await client.release("tool:pay", by=SRE)
        await run.result()
        await stack.stop_worker()
        backup.restore()
        await client.restored(by=SRE)
        [report] = await check(stack)
        assert [finding.call_id for finding in report.findings] == [f"{run.id}~1.1"]
        assert outcomes(await client.show(run.id)) == ["succeeded"] and len(await client.runs()) == 1


async def test_two_apps_with_one_database_and_one_account_leave_each_others_writes_alone():
    bank = Bank(theirs="unbooked")
    async with Stack(desk(bank.tool())) as stack, another_worker(stack, task_queue="other") as other:
        await send(stack, "ours")
        await send(other, "theirs")
        await send(other, "twice")
        bank.book(bank.entry("twice"))
        bank.book(key=marked("0" * 32, stack.client.db.identity.salt, "other", "pay"))
        [report] = await check(stack)
        assert (report.ours, report.findings) == (1, [])
        [report] = await other.client.reconcile(stack.app, since=datetime.now(UTC) - HOUR)
        assert sorted(it.kind for it in report.findings) == ["forgotten", "missing", "paid_twice"]


async def test_one_worker_checks_each_day_and_makes_up_for_the_days_that_were_missed(database_url):
    bank = Bank()
    async with Stack(desk(pay := bank.tool()), database_url=database_url) as stack:
        db, account = stack.client.db, account_of(pay, stack.settings.task_queue)
        await first_check(stack, pay)
        await send(stack, "twice")
        bank.book(bank.entry("twice"), at=datetime.now(UTC) - 70 * HOUR)
        missed = {"since": int((datetime.now(UTC) - 72 * HOUR).timestamp()), "due": 0}
        await db.write(lambda tx: tx.put_setting(account.name, missed))
        bank.asked.clear()
        await asyncio.gather(*(check_if_due(stack.worker.runtime, pay) for _ in range(4)))
        assert [period.start.timestamp() for period in bank.asked] == [missed["since"]]
        assert await findings(stack) == [("twice", "paid_twice")]
        assert not await db.read(lambda tx: checks.is_due(tx, account))
        await db.write(lambda tx: tx.put_setting(account.name, missed | {"checked": missed["since"]}))
        bank.turn_page, bank.entries = lambda start: 0, bank.entries * 2
        await check_if_due(stack.worker.runtime, pay)  # a check that is not whole moves nothing on
        assert await db.read(lambda tx: checks.longest_unchecked(tx, account.task_queue)) > 2 * checks.DAY
        assert (await db.read(lambda tx: tx.setting(account.name)))["since"] == missed["since"]
        with pytest.raises(Refused, match="period is empty"):
            await check(stack, since=datetime.now(UTC) + HOUR)
        with pytest.raises(Refused, match="Use one of: pay"):
            await check(stack, tools=["wire"])


def test_a_key_names_its_tool_to_its_own_deployment_and_app_alone():
    key = marked(secrets.token_hex(16), "salt", "app", "pay")
    makers = [
        Maker(salt, app, ["wire", "pay"]) for salt, app in (("salt", "app"), ("x", "app"), ("salt", "x"))
    ]
    assert len(key) == 32 and [maker.of(key) for maker in makers] == ["pay", None, None]
    assert {key_in(text) for text in (key.upper(), str(UUID(key)), f"INV 7/{key} ")} == {key}
    assert key_in(f"INV 7/{UUID(key)} paid") == key
    assert key_in(key[:-1]) is None and key_in(f"{key}0") is None


@pytest.mark.parametrize(
    "wrong", [{"id": 7}, {"at": datetime(2026, 1, 1)}, {"amount": "1.234,50"}, {"status": "paid"}, {"key": 7}]
)
def test_an_entry_that_could_be_misread_names_its_field(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))}="):
        StatementEntry(**{"id": "tx1", "at": datetime.now(UTC)} | wrong)


def test_a_lag_is_a_length_of_time():
    with pytest.raises(ContractError, match="lag"):
        Bank().tool(lag=3)
