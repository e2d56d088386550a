"""Rules that read `input.sources`, in the rule check and against calls that were recorded without them."""

from counterfoil.policies.check import check_rules
from counterfoil.quality.backtest.explain import explain
from counterfoil.quality.backtest.run import backtest
from counterfoil.testing import Stack, call
from tests.support.bank import ANA, Bank, app_of, pay, rules
from tests.support.running import next_item


def deny(condition):
    return f'deny contains {{"code": "barred", "message": "Barred."}} if {condition}\n'


async def test_the_rule_check_knows_the_sources_of_each_argument(tmp_path):
    sound = ['input.sources.to.origin == "untrusted"', "not input.sources.cents.grounded"]
    slips = [
        "not input.sources.too.grounded",
        "input.sources.to.grunded",
        'input.sources.to.origin == "file"',
    ]
    problems = await check_rules([Bank().pay_tool()], [rules(tmp_path, "".join(map(deny, sound + slips)))])
    assert [problem.line for problem in problems] == [5, 6, 7]


async def test_a_backtest_sets_apart_the_calls_whose_sources_were_not_recorded(tmp_path):
    bank = Bank()
    app = app_of([bank.pay_tool(), bank.pay_tool(name="wire", grounded="to")], pay(), call("wire", to="evil"))
    async with Stack(app) as stack:
        item = await next_item(await stack.client.start("clerk", "Pay.", by=ANA))
        report = await backtest(stack.client, app, [rules(tmp_path, deny("not input.sources.to.grounded"))])
        explained = await explain(stack.client, item.call_id, [])
    whys = {change.tool: change.why for change in report.changes}
    assert "was not recorded" in whys["pay"] and whys["wire"] == "Barred."
    assert "  Source of to: The value of to appears in no trusted source of this run." in explained.lines()
