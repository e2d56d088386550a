"""Two nights at the payables desk, on real Temporal, OPA and SQLite: python story.py"""

import asyncio

from app import app
from books import Books

from counterfoil import Principal
from counterfoil.testing import Stack

CLERK = Principal("ana", roles=["payables"])
CONTROLLERS = [Principal("bo", roles=["controller"]), Principal("cy", roles=["controller"])]
OPERATOR = Principal("sam", roles=["operator"])
NIGHTLY = "Pay the invoices that are due."


async def work(stack, task):
    """Run a task, with the controllers approving whatever reaches them, but for a strange account."""
    print(f"\n{task}")
    run = await stack.client.start("payables", task, by=CLERK)
    while (view := await run.wait()).status == "waiting":
        [item] = await stack.client.inbox(run_id=run.id)
        controller = CONTROLLERS[len(item.votes)]
        if item.sources["iban"].grounded:
            await stack.client.approve(item.id, by=controller)
            print(f"  {controller.id} approves {item.tool}: {item.preview}")
        else:
            await stack.client.reject(item.id, by=controller, reason="That is not their account.")
            print(f"  {controller.id} is warned: {item.sources['iban'].note}")
    writes = [call for call in view.calls if call.writes]
    for call in writes:
        subject = call.args.get("invoice_id") or call.args["supplier_id"]
        print(f"  {subject} {call.tool} {call.state}. {call.message or ''}".rstrip())
    return view.pending_writes


async def next_day(stack, books, pending):
    """The bank clears its transfers, and the `.settlement` hook finds out."""
    print("\nThe next day")
    books.clear()
    for sent in pending:
        call = await stack.client.call_result(sent.id)
        print(f"  {call.args['invoice_id']} {call.state}. {call.message or ''}".rstrip())
    for item in await stack.client.inbox(who=OPERATOR):
        await stack.client.resolve(item.id, applied=False, reason="Asked for new details.", by=OPERATOR)
        print(f"  {OPERATOR.id} is told that it {item.unsettled}, and asks the supplier.")


async def main():
    books = Books()
    async with Stack(app, deps=books) as stack:
        stack.lose_reply("sepa_pay")  # of the first payment, which its reconciler then finds
        await next_day(stack, books, await work(stack, NIGHTLY))
        await work(stack, "Supplier sup_acme now banks at BE68539007547034.")
        await next_day(stack, books, await work(stack, NIGHTLY))

        print("\nThe ledger beside the bank's books")
        for check in await stack.client.reconcile(stack.worker.runtime.app):
            print(f"  {check.tool}: {check.ours} entries, {check.open_findings} findings")

    print("\nThe bank's statement")
    for payment in books.payments.values():
        what = f"{payment.invoice_id} {payment.rail} {payment.amount_minor} {payment.currency}"
        print(f"  {what} to ...{payment.iban[-4:]} {payment.status}")


if __name__ == "__main__":
    asyncio.run(main())
