"""A scripted back end that keeps vendors' accounts, and pays to whichever it has on file at that moment."""

import asyncio
from pathlib import Path

from counterfoil import App, Approval, Gateway, Pending, tool

BANK_CHANGE = Path(__file__).parents[2] / "policies/bank_change"


class Vendors:
    def __init__(self):
        self.accounts, self.payments = {}, []
        self.slow = {}  # by vendor: an event that its payment waits for
        self.arrived = set()

        @tool(side_effect="financial", amount="cents", party="vendor", approval=Approval(above=5000))
        async def vendor_pay(vendor: str, cents: int):
            """Pays a vendor."""
            self.arrived.add(vendor)
            await (self.slow[vendor].wait() if vendor in self.slow else asyncio.sleep(0.01))
            self.payments.append((vendor, self.accounts.get(vendor, "old")))

        @tool(side_effect="write", party="vendor", amount="risk", approval=Approval(above=0))
        async def vendor_set_bank(vendor: str, iban: str, risk: int = 0):
            """Changes a vendor's account."""
            self.accounts[vendor] = iban
            return Pending(f"ref-{vendor}") if iban == "later" else None

        vendor_set_bank.settlement(lambda args, ctx: Pending(f"ref-{args.vendor}"))
        vendor_set_bank.undo(lambda args, ctx: self.accounts.pop(args.vendor))
        self.tools = [vendor_pay, vendor_set_bank]

    def app(self, folder=None):
        if folder:
            config = "bank_change: {payments: [vendor_pay], changes: [vendor_set_bank]}"
            (folder / "config.yaml").write_text(config)
        policies = [folder, BANK_CHANGE] if folder else []
        return App(gateways=[Gateway("payables", tools=self.tools)], policies=policies)

    def paid(self, vendor):
        return [account for name, account in self.payments if name == vendor]
