"""A made-up ERP and bank, in memory. In your own app, this is the client of your real back end."""

from pydantic import BaseModel


class Invoice(BaseModel):
    """An invoice, beside its purchase order and its goods receipt."""

    invoice_id: str
    supplier_id: str
    number: str  # the supplier's own
    billed_cents: int
    ordered_cents: int
    received_cents: int


class Payment(BaseModel):
    payment_id: str
    invoice_id: str
    amount_cents: int
    iban: str
    key: str
    status: str = "sent"  # or returned, or recalled


class Books:
    def __init__(self) -> None:
        self.ibans = {
            "sup_acme": "GB29NWBK60161331926819",
            "sup_birch": "DE89370400440532013000",
            "sup_cobalt": "NL91ABNA0417164300",
        }
        rows = [
            ("inv_1", "sup_acme", "A-100", 120_000, 120_000, 120_000),
            ("inv_2", "sup_acme", "A-100", 120_000, 120_000, 120_000),  # the same one, sent again by post
            ("inv_3", "sup_birch", "B-17", 80_000, 80_000, 60_000),  # not all of it was delivered
            ("inv_4", "sup_cobalt", "C-5", 900_000, 900_000, 900_000),
            ("inv_5", "sup_birch", "B-18", 1_200_000, 1_200_000, 1_200_000),
        ]
        self.invoices = {row[0]: Invoice(**dict(zip(Invoice.model_fields, row, strict=True))) for row in rows}
        self.payments: dict[str, Payment] = {}

    def unpaid(self) -> list[Invoice]:
        paid = {payment.invoice_id for payment in self.payments.values() if payment.status == "sent"}
        return [invoice for invoice in self.invoices.values() if invoice.invoice_id not in paid]

    def pay(self, invoice: Invoice, amount_cents: int, key: str) -> Payment:
        """Like many banks, it stores the caller's reference and does not check it for repeats."""
        payment = Payment(
            payment_id=f"pay_{len(self.payments) + 1}",
            invoice_id=invoice.invoice_id,
            amount_cents=amount_cents,
            iban=self.ibans[invoice.supplier_id],
            key=key,
        )
        self.payments[payment.payment_id] = payment
        return payment

    def find(self, key: str) -> Payment | None:
        return next((payment for payment in self.payments.values() if payment.key == key), None)
