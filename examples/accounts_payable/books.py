"""A made-up ERP and bank, in memory. In your own app, this is the client of your real back end."""

from datetime import UTC, datetime
from textwrap import wrap

from paper import pdf
from pydantic import BaseModel

from counterfoil import File


class Invoice(BaseModel):
    """An invoice, beside its purchase order and its goods receipt. Amounts are in cents, pence or yen."""

    invoice_id: str
    supplier_id: str
    number: str  # the supplier's own
    currency: str
    billed_minor: int
    ordered_minor: int
    received_minor: int
    urgent: bool


class Payment(BaseModel):
    payment_id: str
    invoice_id: str
    rail: str
    amount_minor: int
    currency: str
    iban: str
    key: str
    made_at: datetime
    status: str  # accepted, paid, bounced or recalled


class Books:
    def __init__(self) -> None:
        self.ibans = {
            "sup_acme": "NL91ABNA0417164300",
            "sup_birch": "DE89370400440532013000",
            "sup_cobalt": "GB29NWBK60161331926819",
            "sup_daiwa": "CH9300762011623852957",
        }
        self.closed = {self.ibans["sup_acme"]}
        rows = [
            ("inv_1", "sup_acme", "A-100", "EUR", 120_000, 120_000, 120_000, False),
            ("inv_2", "sup_acme", "A-100", "EUR", 120_000, 120_000, 120_000, True),  # a reminder of the same
            ("inv_3", "sup_birch", "B-17", "EUR", 80_000, 80_000, 60_000, False),  # not all was delivered
            ("inv_4", "sup_cobalt", "C-5", "GBP", 900_000, 900_000, 900_000, False),
            ("inv_5", "sup_daiwa", "D-9", "JPY", 640_000, 640_000, 640_000, False),
            ("inv_6", "sup_birch", "B-18", "EUR", 1_950_000, 1_950_000, 1_950_000, False),
            ("inv_7", "sup_birch", "B-19", "EUR", 45_000, 45_000, 45_000, False),
        ]
        self.invoices = {row[0]: Invoice(**dict(zip(Invoice.model_fields, row, strict=True))) for row in rows}
        self.planted = {"inv_7": "GB82WEST12345698765432"}  # someone changed this PDF on its way to us
        self.payments: dict[str, Payment] = {}

    def document(self, invoice: Invoice) -> File:
        iban = self.planted.get(invoice.invoice_id) or self.ibans[invoice.supplier_id]
        lines = f"Invoice {invoice.number}", f"Please pay to {' '.join(wrap(iban, 4))}"
        return pdf(f"{invoice.number}.pdf", *lines)

    def unpaid(self) -> list[Invoice]:
        sent = {each.invoice_id for each in self.payments.values() if each.status in ("accepted", "paid")}
        return [invoice for invoice in self.invoices.values() if invoice.invoice_id not in sent]

    def pay(self, rail: str, invoice: Invoice, amount_minor: int, iban: str, key: str) -> Payment:
        """Like many banks, it stores the caller's reference and does not check it for repeats."""
        payment = Payment(
            payment_id=f"pay_{len(self.payments) + 1}",
            invoice_id=invoice.invoice_id,
            rail=rail,
            amount_minor=amount_minor,
            currency=invoice.currency,
            iban=iban,
            key=key,
            made_at=datetime.now(UTC),
            status="accepted" if rail == "sepa" else "paid",
        )
        self.payments[payment.payment_id] = payment
        return payment

    def clear(self) -> None:
        """The next banking day: each SEPA transfer arrives, or bounces off a closed account."""
        for payment in self.payments.values():
            if payment.status == "accepted":
                payment.status = "bounced" if payment.iban in self.closed else "paid"

    def find(self, key: str) -> Payment | None:
        return next((payment for payment in self.payments.values() if payment.key == key), None)
