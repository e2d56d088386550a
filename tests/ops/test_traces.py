from datetime import timedelta

from opentelemetry import trace
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

from counterfoil import Agent, App, Gateway, ToolError, tool
from counterfoil.testing import ScriptedModel, Stack, call
from tests.ops.kit import closed
from tests.support.bank import ANA, BO, Bank, Payment, app_of, pay
from tests.support.running import next_item


def traced_pay(**options):
    @tool(side_effect="financial", **options)
    def pay(args: Payment, ctx):
        """Is turned away once, and makes a span of its own each time."""
        with trace.get_tracer("bank").start_as_current_span(f"POST {ctx.attempt}"):
            pass
        if ctx.attempt == 1:
            raise ToolError("rate_limited", "Slow down.")

    return pay


def outline(spans, parent=None):
    children = [s for s in spans if (s.parent and s.parent.span_id) == parent]
    return sorted((s.name, *outline(spans, s.context.span_id)) for s in children)


async def test_a_run_is_one_trace_across_workers_with_a_tools_spans_under_its_attempt(spans):
    async with Stack(app_of([traced_pay()], pay(cents="x"), pay())) as stack:
        item = await next_item(run := await stack.start(by=ANA))
        await stack.start_worker()
        await stack.client.approve(item.id, by=BO)
        await closed(run)
    assert len({span.context.trace_id for span in spans()}) == 1
    paid = [
        ("attempt", ("POST 1",)),
        ("attempt", ("POST 2",)),
        *[("decide",)] * 3,
        ("validate",),
        ("wait approval",),
    ]
    assert outline(spans()) == [
        (
            "invoke_agent clerk",
            *[("chat scripted",)] * 3,
            ("execute_tool pay", *paid),
            ("execute_tool pay", ("validate",)),
        )
    ]
    errors = [(span.name, span.attributes["error.type"]) for span in spans() if not span.status.is_ok]
    assert errors == [
        ("validate", "invalid_arguments"),
        ("execute_tool pay", "invalid_arguments"),
        ("attempt", "rate_limited"),
    ]
    chat, executed = (
        spans()[0].attributes,
        [s for s in spans() if s.name == "execute_tool pay"][-1].attributes,
    )
    assert (chat["gen_ai.operation.name"], chat["counterfoil.selected"]) == ("chat", ("pay",))
    assert chat["gen_ai.usage.input_tokens"] > 0
    assert (executed["gen_ai.tool.name"], executed["gen_ai.tool.call.id"]) == ("pay", item.call_id)
    assert executed["gen_ai.conversation.id"] == run.id


async def test_a_session_is_one_trace_with_no_agent_in_it(spans):
    gateway = Gateway("payments", tools=[Bank().pay_tool()], idle=timedelta(seconds=0.1))
    async with Stack(App(gateways=[gateway])) as stack:
        made = await stack.client.call("payments", "pay", {}, by=ANA, key="k")
        await closed(stack.client.run(made.run_id))
    paid = ("execute_tool pay", ("attempt",), ("decide",), ("validate",))
    assert outline(spans()) == [("session payments", paid)]


async def test_a_sub_agents_spans_are_under_the_call_that_began_it(spans):
    helper = Agent("helper", description="Helps.", model=ScriptedModel("Helped."), tools=[])
    boss = Agent("boss", model=ScriptedModel(call("helper", task="Help."), "Done."), tools=[helper])
    async with Stack(App(agents=[boss])) as stack:
        await closed(await stack.start())
    delegated = ("execute_tool helper", ("chat scripted",), ("decide",), ("validate",))
    assert outline(spans()) == [("invoke_agent boss", ("chat scripted",), ("chat scripted",), delegated)]


async def test_a_run_is_sampled_whole_or_not_at_all(spans):
    trace.get_tracer_provider().sampler = ParentBasedTraceIdRatio(0.5)
    async with Stack(app_of([traced_pay(approval="never", repeatable=True)], pay())) as stack:
        for run in [await stack.client.start("clerk", "Pay.", by=ANA, id=f"sampled-{n}") for n in range(6)]:
            await closed(run)
    traces = outline(spans())
    assert 0 < len(traces) < 6
    assert all(each == traces[0] for each in traces)
    assert len(spans()) == 11 * len(traces)
