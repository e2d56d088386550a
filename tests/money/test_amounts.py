"""Reading and writing money, and the contracts that are refused for it."""

import re
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, create_model

from counterfoil import App, Approval, Gateway, tool
from counterfoil.core import money
from counterfoil.core.errors import ContractError
from counterfoil.core.money import Money


@pytest.mark.parametrize(
    ("amount", "currency", "minor_units", "written"),
    [
        (50_000, "EUR", True, "€500.00"),
        ("1234.5", "usd", False, "$1,234.50"),
        (9800, "jpy", True, "¥9,800"),
        (5_000_000, "KWD", True, "KWD 5,000.000"),
        (-5, "CAD", True, "-CA$0.05"),
        (0.125, "EUR", False, "€0.125"),
        (1000, "XOF", False, "XOF 1,000"),
        ("123456789012345678901234567.891", "GBP", False, "£123,456,789,012,345,678,901,234,567.891"),
        (1234.5, None, False, "1,234.5"),
        # CLDR gives these no decimals, and ISO 4217 does.
        (150_000, "HUF", True, "HUF 1,500.00"),
        (150_000, "IDR", True, "IDR 1,500.00"),
        (150_000, "IQD", True, "IQD 150.000"),
    ],
)
def test_money_is_written_as_people_write_it(amount, currency, minor_units, written):
    assert str(Money.of(amount, currency, minor_units=minor_units)) == written


@pytest.mark.parametrize(
    "amount",
    [
        "1,000",
        "1.000,00",
        "1e3",
        " 10",
        "10\n",
        "€10",
        "1_000",
        "\u0661\u0660",
        "NaN",
        "+5",
        "5.",
        "",
        True,
        None,
    ],
)
def test_text_that_could_be_misread_is_no_amount(amount):
    with pytest.raises(ValueError, match="not an amount"):
        Money.of(amount)


@pytest.mark.parametrize("code", ["EURO", "€", "EUD", " EUR", "u\u017fd", "", 978])
def test_only_a_known_code_is_a_currency(code):
    with pytest.raises(ValueError, match="not a currency"):
        Money.of(1, code)


def test_a_total_keeps_every_digit():
    assert money.total(Decimal(10**29), Decimal("0.01")) == Decimal(f"{10**29}.01")


class Payment(BaseModel):
    invoice: str
    supplier: str
    amount: Decimal
    amount_cents: int
    currency: str


def declared(name="pay", arguments=Payment, **options):
    options = {"side_effect": "financial", "amount": "amount", "approval": "never"} | options
    return tool(name=name, description="Pays.", arguments=arguments, **options)(lambda args, ctx: None)


def app_of(*tools):
    return App(gateways=[Gateway("payments", tools=tools)])


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"approval": Approval(above=5000)}, 'Add currency="currency", and write above={"EUR": 5000, ...}'),
        ({"approval": Approval(above=5000), "currency": "currency"}, 'Write above={"EUR": 5000, ...}'),
        ({"approval": Approval(above={"EUR": 5})}, 'Add currency="..."'),
        ({"approval": Approval(above={"EUD": 5}), "currency": "currency"}, "'EUD', which ISO 4217 lacks"),
        ({"currency": "EUR"}, 'Write currency="currency"'),
        ({"currency": "curency"}, "'curency' is not an argument"),
        ({"currency": "currency", "amount": "amount_cents"}, "Add minor_units=True"),
        ({"currency": "currency", "amount": None}, 'amount="..."'),
        ({"minor_units": True}, "needs currency="),
        ({"currency": "currency", "exponents": {"ISK": "2"}}, "their decimals"),
    ],
)
def test_a_contract_that_would_misjudge_money_is_refused_with_the_fix(options, fix):
    with pytest.raises(ContractError, match=re.escape(fix)):
        app_of(declared(**options))


@pytest.mark.parametrize("above", [{}, {"EUR": "5"}, {"EUR": 5, "eur": 6}, {"EUR": float("nan")}, {1: 5}])
def test_each_currency_needs_one_number(above):
    with pytest.raises(ContractError, match="one number"):
        Approval(above=above)


@pytest.mark.parametrize(
    "name", ["currency_code", "currencyCode", "ccy", "source_currency", "currency_id", "instd_ccy"]
)
def test_a_currency_is_found_beside_a_nested_amount(name):
    price = create_model("Price", value=(str, ...), **{name: (str | None, None)})
    order = create_model("Order", price=(price | None, None))
    with pytest.raises(ContractError, match=f'currency="price.{name}"'):
        app_of(declared(arguments=order, amount="price.value", approval=Approval(above=50)))
    with pytest.raises(ContractError, match=f"Under price there are: value, {name}"):
        app_of(declared(arguments=order, amount="price.value", currency="price.curency"))


def test_an_argument_that_allows_one_currency_needs_no_more():
    euros = create_model("Euros", amount=(int, ...), currency=(Literal["EUR"], "EUR"), concurrency=(int, 1))
    assert app_of(declared(arguments=euros, approval=Approval(above=50)))
    assert app_of(declared(arguments=euros, approval=Approval(above=50), currency="EUR"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"unique_by": "invoice"}, "same business key"),
        ({"unique_by": ["invoice", "supplier"]}, "different orders"),
        ({"currency": None}, "only one has currency="),
        ({"party": "supplier"}, "only one has party="),
        ({"amount": "amount_cents", "minor_units": True}, "different units"),
    ],
)
def test_tools_that_cannot_agree_do_not_share_a_ledger(options, words):
    shared = {"ledger": "payments", "currency": "currency", "unique_by": ["supplier", "invoice"]}
    with pytest.raises(ContractError, match=f"Ledger payments: sepa and wire .*{words}"):
        app_of(declared("sepa", **shared), declared("wire", **shared | options))


def test_a_ledger_cannot_take_the_name_of_a_tool_in_another():
    with pytest.raises(ContractError, match="Rename the ledger"):
        app_of(declared("sepa", ledger="payments"), declared("wire", ledger="sepa"))
