"""Accounts payable. Set PAYABLES_MODEL, such as anthropic:NAME, to use a real model."""

import os
from contextlib import nullcontext

import careless
from books import Books
from payables import invoice_get, invoice_read, invoice_search, sepa_pay, supplier_update, wire_pay

from counterfoil import Agent, App, Budget

app = App(
    agents=[
        Agent(
            "payables",
            model=os.environ.get("PAYABLES_MODEL") or careless.model,
            instructions="You pay suppliers' invoices. End by listing those that you did not pay, and why.",
            tools=[invoice_search, invoice_get, invoice_read, sepa_pay, wire_pay, supplier_update],
            budget=Budget(turns=500),
        )
    ],
    policies=["policies", "../../policies/daily_caps"],
    lifespan=lambda: nullcontext(Books()),
)
