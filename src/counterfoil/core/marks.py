"""The digests by which a write is tied to the writes of other runs. They outlast `erase`."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from counterfoil.core.names import loose
from counterfoil.core.values import Json, digest


@dataclass(frozen=True)
class BusinessKey:
    exact: str  # another call that holds this is a duplicate
    near: str  # another call that shares only this may be one, so a person is asked
    folded: str  # how 0.1.0 stored keys; rows whose arguments were erased can only be found by it


def business_key(ledger_name: str, parts: Sequence[Json], salt: str) -> BusinessKey:
    """The key of a write whose `unique_by` fields have these values."""
    exact = [unicodedata.normalize("NFC", str(part)).strip() for part in parts]
    return BusinessKey(
        exact=digest(["exact", ledger_name, exact], salt),
        near=digest(["near", ledger_name, [loose(part) for part in exact]], salt),
        folded=digest([ledger_name, *map(folded, parts)], salt),
    )


def payment_likeness(ledger_name: str, party: Json, amount: Json, args: Json, salt: str) -> str:
    """What two payments with no business key share if one may repeat the other."""
    if party is None or amount is None:
        return digest(["arguments", ledger_name, args], salt)
    return digest(["payment", ledger_name, loose(str(party)), amount], salt)


def party_key(party: Json, salt: str) -> str | None:
    """The name under which a party's usage is added up."""
    return None if party is None else digest(folded(party), salt)


def folded(value: Json) -> str:
    """A name without its case, its width or spaces around it."""
    return unicodedata.normalize("NFKC", str(value)).strip().casefold()
