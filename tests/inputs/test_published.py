"""A client's quick check must never refuse what the worker would accept."""

from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    create_model,
    model_validator,
)

from counterfoil import File
from counterfoil.core.errors import ContractError
from counterfoil.ledger.input_check import InputCheck
from counterfoil.tools.run_input import InputModel, InvalidInput


class Rail(Enum):
    SEPA = "sepa"

    @classmethod
    def _missing_(cls, value):
        return cls.SEPA if value == "SEPA" else None


class Unwrapped(BaseModel):
    value: int

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, given):
        return given.get("data", given)


class Line(BaseModel):
    value: int


def model(kind, **config):
    return create_model("Model", __config__=ConfigDict(**config), value=(kind, ...))


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        (model(Annotated[Literal["EUR"], BeforeValidator(str.upper)]), {"value": "eur"}),
        (model(Annotated[str, Field(max_length=2)], str_strip_whitespace=True), {"value": " ab "}),
        (model(Annotated[str, Field(pattern=r"^\w+$")]), {"value": "Müller"}),
        (model(Annotated[int, Field(validation_alias=AliasChoices("value", "v"))]), {"v": 1}),
        (model(Annotated[int, Field(alias="v")], validate_by_name=True), {"value": 1}),
        (model(Annotated[Decimal, Field(decimal_places=2)]), {"value": 19.99}),
        (model(Decimal | None), {"value": "19.90"}),
        (model(datetime), {"value": "2027-01-02 10:00"}),
        (model(set[int]), {"value": [1, 1]}),
        (model(Rail), {"value": "SEPA"}),
        (model(Line, extra="ignore"), {"value": {"value": 1, "more": 2}, "more": 3}),
        (Unwrapped, {"data": {"value": 1}}),
    ],
)
def test_what_the_model_accepts_passes_the_quick_check(kind, given):
    input = InputModel(kind)
    input.freeze(given)
    assert InputCheck(input.published).problems(given) == []


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Annotated[Decimal, Field(decimal_places=2)], 19.999),
        (Annotated[str, Field(pattern="^inv_[0-9]+$")], "secret"),
        (Line, {"value": 1, "secret": 2}),
        (Decimal | None, "secret"),
        (int, "5"),
    ],
)
def test_both_checks_refuse_what_plainly_does_not_fit(kind, value):
    input = InputModel(model(kind))
    assert [field for field, _ in InputCheck(input.published).problems({"value": value})] == ["value"]
    with pytest.raises(InvalidInput):
        input.freeze({"value": value})


@pytest.mark.parametrize(("kind", "says"), [(model(File), "files="), (model(int, extra="allow"), "Declare")])
def test_a_model_that_cannot_be_an_input_is_refused_when_the_app_is_built(kind, says):
    with pytest.raises(ContractError, match=says):
        InputModel(kind)
