"""An input that is given as an instance of its model, which a worker validates again."""

from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, computed_field, create_model

from counterfoil import Refused
from counterfoil.ledger.inputs import as_given
from counterfoil.tools.run_input import InputModel


class Line(BaseModel):
    net: Decimal = Field(alias="Net")

    @computed_field
    def gross(self) -> Decimal:
        return self.net * 2


class Order(BaseModel):
    lines: list[Line]
    due: date
    at: datetime
    rate: float


def test_an_instance_reaches_the_worker_with_the_values_that_it_has():
    order = Order(lines=[Line(Net="1.10")], due=date(2027, 4, 3), at=datetime.now(UTC), rate=0.1)
    assert Order(**InputModel(Order).freeze(as_given(order))) == order


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ((Annotated[int, AfterValidator(lambda euros: euros * 100)], ...), 5),
        ((int, Field(0, exclude=True)), 5),
        ((SecretStr, ...), "hunter2"),
    ],
)
def test_an_instance_that_would_reach_the_worker_with_other_values_is_refused(field, value):
    with pytest.raises(Refused, match=r"Order\.value would change|asterisks"):
        as_given(create_model("Order", value=field)(value=value))
