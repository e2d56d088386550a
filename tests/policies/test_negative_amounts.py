from pathlib import Path

from pydantic import BaseModel

from counterfoil.testing import Stack
from tests.support.bank import Bank, app_of, pay

DAILY_CAPS = Path(__file__).parents[2] / "policies/daily_caps"


class Signed(BaseModel):
    cents: int


async def test_a_negative_amount_uses_up_a_cap_by_its_size(tmp_path):
    (tmp_path / "caps.yaml").write_text("daily_caps: {pay: {tool: {amount: 100}}}")
    bank, steps = Bank(), [pay(cents=cents) for cents in (-101, -60, 41, 40)]
    async with Stack(
        app_of([bank.pay_tool(arguments=Signed)], *steps, policies=[tmp_path, DAILY_CAPS])
    ) as stack:
        await (await stack.start()).result()
    assert [payment["cents"] for payment in bank.payments] == [-60, 40]
