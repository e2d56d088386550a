"""A made-up catalog of any size up to 1,000 tools."""

from functools import cache
from itertools import islice, product

from pydantic import BaseModel, Field

from counterfoil import tool

_OWNERS = "team project customer vendor store branch region partner account tenant"
_THINGS = "invoice dispute payout order ticket label webhook coupon contract shipment"
_VIEWS = "get list search count export summarise compare trace audit preview"


class Filter(BaseModel):
    id: str = Field("", description="The record's id, as another tool gave it.")
    cursor: str | None = Field(None, description="Where the last page ended.")
    limit: int = Field(20, ge=1, le=100, description="The most records to return.")


@cache
def _read(owner, thing, view):
    name = f"{owner}_{thing}_{view}"

    async def read(args: Filter, ctx):
        return {"read_by": name}

    read.__doc__ = f"Use it to {view} the {thing}s of one {owner}. Returns a page of records, newest first."
    return tool(name=name, side_effect="read")(read)


def reads(count):
    """Tools with names such as `team_invoice_get`."""
    return [_read(*each) for each in islice(product(*map(str.split, (_OWNERS, _THINGS, _VIEWS))), count)]
