import os
import re
import shlex
import subprocess

import pytest
from playwright.async_api import async_playwright, expect
from temporalio.service import OperatorService, RPCError, RPCStatusCode

from counterfoil import Agent, App, Approval, Budget, ToolError
from counterfoil.programs import find
from counterfoil.testing import ScriptedModel, Stack, call
from counterfoil.worker.dev_server import dev_server
from tests.ops.kit import attributes_of, closed, details_of, events_of
from tests.support.bank import ANA, BO, Bank, app_of, pay, until
from tests.support.needs import needs
from tests.support.running import next_item, parked

QUIET = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
)
STARTED = {"CounterfoilAgent": "clerk", "CounterfoilPrincipal": "ana"}


async def shows(run, attributes):
    return await attributes_of(run) == attributes


def upserts(events):
    return sum(event.HasField("upsert_workflow_search_attributes_event_attributes") for event in events)


async def test_a_run_can_be_found_by_what_it_waits_on_for_as_long_as_it_does():
    async with parked(app_of([Bank().pay_tool(approval="always")], pay())) as (client, run, item):
        await until(
            lambda: shows(run, STARTED | {"CounterfoilStatus": "waiting", "CounterfoilWaitingOn": "approval"})
        )
        query = f"CounterfoilWaitingOn='approval' AND CounterfoilPrincipal='ana' AND WorkflowId='{run.id}'"

        async def listed():
            return (await (await client.workflows()).temporal.count_workflows(query)).count

        await until(listed)
        await client.approve(item.id, by=BO)
        await closed(run)
        assert await attributes_of(run) == STARTED
        assert upserts(await events_of(run)) == 2


async def test_a_run_that_never_parks_gains_no_events_and_fails_with_a_typed_reason():
    bank = Bank(ToolError("rate_limited", "Slow down."))
    async with Stack(app_of([bank.pay_tool()], pay(), budget=Budget(turns=1))) as stack:
        await closed(run := await stack.start(by=ANA))
        events = await events_of(run)
        assert await attributes_of(run) == STARTED
    assert upserts(events) == 0
    failure = events[-1].workflow_execution_failed_event_attributes.failure
    assert (failure.application_failure_info.type, failure.stack_trace) == ("budget_exhausted", "")
    assert "The budget for turns (1) is used up" in failure.message


async def test_a_sub_agents_wait_shows_on_its_own_workflow_and_its_parent_points_there():
    payer = Agent(
        "payer", description="Pays.", model=ScriptedModel(pay()), tools=[Bank().pay_tool(approval="always")]
    )
    async with parked(app_of([payer], call("payer", task="Pay."))) as (client, run, item):
        child = client.run(f"{run.id}~1.1")
        await until(
            lambda: shows(
                child, STARTED | {"CounterfoilStatus": "waiting", "CounterfoilWaitingOn": "approval"}
            )
        )
        assert item.id in await details_of(child)
        assert "With sub-agent payer" in await details_of(run)


@pytest.fixture(scope="module")
def own_temporal(server_loop, tmp_path_factory):
    with server_loop.wrap_async_context_manager(dev_server(tmp_path_factory.mktemp("temporal"))) as server:
        yield server


async def test_where_attributes_may_not_be_registered_runs_work_and_the_logged_command_adds_them(
    own_temporal, monkeypatch, log
):
    async def forbidden(*args, **options):
        raise RPCError("Request unauthorized.", RPCStatusCode.PERMISSION_DENIED, b"")

    def temporal(*words):
        subprocess.run([program, *words, "--address", own_temporal.address], check=True, capture_output=True)

    program = await find("temporal")
    temporal("operator", "namespace", "create", "--namespace", "locked")
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "locked")
    monkeypatch.setattr(OperatorService, "add_search_attributes", forbidden)
    async with Stack(
        app_of([Bank().pay_tool(approval="always")], pay()), temporal_address=own_temporal.address
    ) as stack:
        item = await next_item(run := await stack.start(by=ANA))
        await stack.client.approve(item.id, by=BO)
        assert (await closed(run)).status == "completed"
        assert await attributes_of(run) == {}

        temporal(
            *shlex.split(log.events("search_attributes_missing")[0]["fix"].partition("run: temporal ")[2])
        )
        await until((await stack.client.workflows()).attributes.look)
        assert (await attributes_of(await stack.start(by=ANA))).items() >= STARTED.items()

        temporal(
            "operator", "search-attribute", "remove", "-n", "locked", "--name", "CounterfoilAgent", "--yes"
        )
        assert (await (await stack.start(by=ANA)).wait()).status == "waiting"


async def test_the_real_ui_says_why_a_run_waits_and_where_to_act(own_temporal):
    """With UI_SCREENSHOT=docs/images/temporal-ui.png, this also takes the picture for the docs."""
    chromium, inbox = needs("chromium"), "http://localhost:8400"
    refunds, invoices, payouts = (
        Bank(),
        Bank(ToolError("rate_limited", "Slow down.", retry_after=600)),
        Bank(ConnectionError()),
    )
    tools = {
        "refunds": refunds.pay_tool(name="order_refund", approval=Approval(role="supervisor", quorum=2)),
        "invoices": invoices.pay_tool(name="invoice_send"),
        "payouts": payouts.pay_tool(name="vendor_pay"),
        "markup": refunds.pay_tool(name="marked", approval=Approval(role="[a](http://b.example)<i>*c*")),
    }
    app = App(agents=[Agent(name, model=ScriptedModel(call(t.name)), tools=[t]) for name, t in tools.items()])
    told = {
        "refunds": ("order_refund needs approval from supervisor (1 of 2 votes)", "Expires at"),
        "invoices": ("invoice_send waits to make attempt 2, after rate_limited", "Next attempt at"),
        "payouts": (
            "Nobody knows whether vendor_pay (attempt 1) took effect",
            "Do not send it again by hand",
        ),
        "markup": ("marked needs approval from [a](http://b.example)<i>*c*", "Expires at"),
    }
    async with (
        Stack(app, temporal_address=own_temporal.address, waits=None, web_url=inbox) as stack,
        async_playwright() as playwright,
    ):
        runs = {name: await stack.client.start(name, "Do it.", by=ANA, id=f"{name}-7") for name in tools}
        await stack.client.approve((await next_item(runs["refunds"])).id, by=BO)
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET.split())
        page = await browser.new_page(viewport={"width": 1400, "height": 800})
        await page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        for name, (why, more) in told.items():

            async def waits(run=runs[name], more=more):
                return more in await details_of(run)

            await until(waits)
            await page.goto(f"{own_temporal.ui_url}/namespaces/default/workflows/{name}-7")
            await expect(page.locator("svg text", has_text=why).first).to_be_visible(timeout=60_000)
            await page.get_by_role("tab", name="User Metadata").click()
            details = page.frame_locator("iframe >> nth=1").locator("body")
            await expect(details).to_contain_text(why, timeout=60_000)
            await expect(details).to_contain_text(more)
            items = [
                f"{inbox}/items/{w.item_id}"
                for w in (await stack.client.show(f"{name}-7")).waiting
                if w.item_id
            ]
            links = await details.locator("a").evaluate_all("links => links.map(link => link.href)")
            assert links == [*items, f"{inbox}/runs/{name}-7"]
            if name == "refunds" and (path := os.environ.get("UI_SCREENSHOT")):
                await page.screenshot(path=path, clip={"x": 205, "y": 110, "width": 1195, "height": 690})
