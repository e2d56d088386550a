"""Two nights at the payables desk, on real Temporal, OPA and SQLite: python story.py"""

import asyncio

from app import app
from books import Books

from counterfoil import Principal
from counterfoil.testing import Stack

CLERK = Principal("ana", roles=["payables"])
CONTROLLERS = [Principal("bo", roles=["controller"]), Principal("cy", roles=["controller"])]
BANK_FEED = Principal("bank-feed", roles=["operator"])
NIGHTLY = "Pay the invoices that are due."


async def work(stack, task):
    """Run a task, with the controllers approving whatever reaches them."""
    print(f"\n{task}")
    run = await stack.client.start("payables", task, by=CLERK)
    while (view := await run.wait()).status == "waiting":
        [item] = await stack.client.inbox(run_id=run.id)
        controller = CONTROLLERS[len(item.votes)]
        await stack.client.approve(item.id, by=controller)
        print(f"  {controller.id} approves {item.tool}: {item.preview}")
    writes = [call for call in view.calls if call.writes]
    for call in writes:
        subject = call.args.get("invoice_id", call.tool)
        print(f"  {subject} {call.state}. {call.answer.get('message', '')}".rstrip())
    return writes


async def main():
    books = Books()
    async with Stack(app, deps=books) as stack:
        stack.lose_reply("invoice_pay")  # of the first payment, which its reconciler then finds
        first, *_ = await work(stack, NIGHTLY)

        print("\nDays later the bank returns the first payment: the account has been closed.")
        books.payments[first.result["payment_id"]].status = "returned"
        await stack.client.reverse(first.id, by=BANK_FEED, reason="Returned by the bank: account closed.")

        await work(stack, "Supplier sup_acme now banks at GB82WEST12345698765432.")
        await work(stack, NIGHTLY)

    print("\nThe bank's statement")
    for payment in books.payments.values():
        print(f"  {payment.invoice_id} {payment.amount_cents} to ...{payment.iban[-4:]} {payment.status}")


if __name__ == "__main__":
    asyncio.run(main())
