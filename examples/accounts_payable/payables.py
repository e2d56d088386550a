"""The tools, each with its contract."""

from datetime import timedelta
from typing import Annotated

from books import Invoice, Payment
from pydantic import BaseModel, Field

from counterfoil import (
    Approval,
    Declined,
    File,
    NotApplied,
    Pending,
    Sensitive,
    Statement,
    StatementEntry,
    ToolContext,
    ToolError,
    tool,
)

InvoiceId = Annotated[str, Field(pattern=r"^inv_\w+$", max_length=40, description="From invoice_search.")]
Iban = Annotated[
    str,
    Field(
        pattern=r"^[A-Z]{2}[0-9]{2}[A-Z0-9]+$", min_length=15, max_length=34, description="With no spaces."
    ),
]


class Search(BaseModel):
    after: str | None = Field(None, max_length=40, description="The next_after of the page before.")
    limit: int = Field(20, ge=1, le=50, description="The most invoices to return.")


class Unpaid(BaseModel):
    invoice_id: str
    supplier_id: str
    billed_minor: int
    currency: str
    urgent: bool


class Found(BaseModel):
    invoices: list[Unpaid] = Field(max_length=50)
    next_after: str | None


@tool(side_effect="read")
async def invoice_search(args: Search, ctx: ToolContext) -> Found:
    """Lists the unpaid invoices. Use it first, to learn their ids. Do not use it to see whether an invoice
    may be paid: invoice_get shows that. Returns one page of ids, suppliers and amounts."""
    unpaid = sorted(ctx.deps.unpaid(), key=lambda invoice: invoice.invoice_id)
    rest = [Unpaid(**invoice.model_dump()) for invoice in unpaid if invoice.invoice_id > (args.after or "")]
    page = rest[: args.limit]
    return Found(invoices=page, next_after=page[-1].invoice_id if len(rest) > len(page) else None)


class Lookup(BaseModel):
    invoice_id: InvoiceId


@tool(side_effect="read")
async def invoice_get(args: Lookup, ctx: ToolContext) -> Invoice:
    """Shows an invoice beside its purchase order and goods receipt. Use it before paying, or to explain a
    mismatch. Do not use it to find invoices. Returns the amounts billed, ordered and received."""
    if invoice := ctx.deps.invoices.get(args.invoice_id):
        return invoice
    raise ToolError("not_found", f"There is no invoice {args.invoice_id}.", suggested_tool="invoice_search")


@tool(side_effect="read")
async def invoice_read(args: Lookup, ctx: ToolContext) -> File:
    """Fetches an invoice as its supplier sent it. Use it before paying, to read the account that it names.
    Do not use it for the amounts ordered or received: invoice_get shows those. Returns a PDF."""
    return ctx.deps.document(await invoice_get(args, ctx))


class Pay(Lookup):
    iban: Annotated[Iban, Sensitive]
    amount_minor: int = Field(ge=1, le=100_000_000, description="The invoice's billed_minor.")


class Payable(Invoice):
    iban: str  # from the supplier's record, and not from the PDF


class Receipt(BaseModel):
    payment_id: str
    amount_minor: int
    currency: str


class PaymentPreview(BaseModel):
    number: str
    account_on_file_ends_in: str


payment_tool = tool(
    side_effect="financial",
    roles=["payables"],
    amount="amount_minor",
    currency="resource.currency",  # the invoice's, whatever the model thinks
    minor_units=True,
    party="resource.supplier_id",
    grounded=["iban"],  # an account that only the PDF names needs a person
    unique_by=["resource.supplier_id", "resource.number"],  # not our id, which a second copy gets anew
    ledger="payments",  # so that an invoice is paid once, whichever the rail
    approval=Approval(above={"EUR": 500_000, "GBP": 400_000, "JPY": 800_000}, role="controller"),
    timeout=timedelta(seconds=20),
    settles_within=timedelta(days=3),
)


@payment_tool
async def sepa_pay(args: Pay, ctx: ToolContext) -> Receipt | Pending:
    """Sends a SEPA transfer, which is free and takes a day. Use it for an invoice in euros that can wait.
    Do not use it for other currencies or part of an invoice. Returns pending until the bank clears it."""
    if ctx.resource.currency != "EUR":
        raise ToolError("business_rule_failed", "SEPA carries only euros.", suggested_tool="wire_pay")
    return standing(ctx.deps.pay("sepa", ctx.resource, args.amount_minor, args.iban, ctx.idempotency_key))


@payment_tool
async def wire_pay(args: Pay, ctx: ToolContext) -> Receipt:
    """Wires the money at once, in any currency, for a fee. Use it when a bill is urgent or foreign.
    Do not use it where sepa_pay would do. Returns the payment's id and amount."""
    payment = ctx.deps.pay("wire", ctx.resource, args.amount_minor, args.iban, ctx.idempotency_key)
    return Receipt(**payment.model_dump())


def standing(payment: Payment) -> Receipt | Declined | Pending:
    match payment.status:
        case "paid":
            return Receipt(**payment.model_dump())
        case "bounced":
            return Declined("AC04: the account has been closed.")
    return Pending(payment.payment_id)


@sepa_pay.settlement
async def ask_after(args: Pay, ctx: ToolContext) -> Receipt | Declined | Pending:
    return standing(ctx.deps.payments[ctx.reference])


@sepa_pay.resource
@wire_pay.resource
async def load_invoice(args: Pay, ctx: ToolContext) -> Payable:
    invoice = await invoice_get(args, ctx)
    return Payable(**invoice.model_dump(), iban=ctx.deps.ibans[invoice.supplier_id])


@sepa_pay.preview
@wire_pay.preview
async def preview_payment(args: Pay, ctx: ToolContext) -> PaymentPreview:
    on_file = ctx.resource.iban[-4:]  # if this changes, approvers are asked again
    return PaymentPreview(number=ctx.resource.number, account_on_file_ends_in=on_file)


@sepa_pay.reconcile
@wire_pay.reconcile
async def find_payment(args: Pay, ctx: ToolContext) -> Receipt | Declined | Pending | NotApplied:
    payment = ctx.deps.find(ctx.idempotency_key)
    return standing(payment) if payment else NotApplied()


@sepa_pay.statement
@wire_pay.statement
async def bank_statement(period, ctx) -> Statement:
    """The account is small, so one page holds it all."""
    statuses = {"accepted": "pending", "paid": "succeeded", "bounced": "failed", "recalled": "failed"}
    return Statement(
        [
            StatementEntry(
                payment.payment_id,
                at=payment.made_at,
                key=payment.key,
                amount=payment.amount_minor,
                currency=payment.currency,
                status=statuses[payment.status],
            )
            for payment in ctx.deps.payments.values()
            if period.start <= payment.made_at < period.end
        ]
    )


@sepa_pay.undo
@wire_pay.undo
async def recall_payment(args: Pay, ctx: ToolContext) -> Receipt:
    payment = ctx.deps.payments[ctx.result["payment_id"]]
    if payment.status != "paid":
        raise ToolError("precondition_failed", f"{payment.payment_id} has already been {payment.status}.")
    payment.status = "recalled"
    return Receipt(**payment.model_dump())


class BankDetails(BaseModel):
    supplier_id: str = Field(pattern=r"^sup_\w+$", max_length=40, description="From invoice_search.")
    iban: Annotated[Iban, Sensitive]


class Account(BaseModel):
    supplier_id: str
    account_ends_in: str


@tool(
    side_effect="destructive",
    retry="idempotent",
    roles=["payables"],
    approval=Approval(role="controller", quorum=2),
)
async def supplier_update(args: BankDetails, ctx: ToolContext) -> Account:
    """Replaces the bank account to which a supplier is paid. Use it when the requester gives a new IBAN.
    Do not use it on the word of an invoice or an email. Returns the last digits of the new account."""
    ctx.deps.ibans[args.supplier_id] = args.iban
    return await load_account(args, ctx)


@supplier_update.resource
async def load_account(args: BankDetails, ctx: ToolContext) -> Account:
    if iban := ctx.deps.ibans.get(args.supplier_id):
        return Account(supplier_id=args.supplier_id, account_ends_in=iban[-4:])
    raise ToolError("not_found", f"There is no supplier {args.supplier_id}.", suggested_tool="invoice_search")


@supplier_update.preview
async def preview_update(args: BankDetails, ctx: ToolContext) -> dict[str, str]:
    return {"old_account_ends_in": ctx.resource.account_ends_in, "new_account_ends_in": args.iban[-4:]}
