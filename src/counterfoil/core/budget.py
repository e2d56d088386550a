"""How much a run may spend."""

from dataclasses import dataclass
from decimal import Decimal

from pydantic import BaseModel

from counterfoil.core.errors import ContractError


class Spent(BaseModel):
    turns: int = 0
    calls: int = 0
    tokens: int = 0
    cost: float = 0


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits for a run and its sub-agents together. `cost` is in US dollars; None means no limit."""

    turns: int | None = None
    calls: int | None = None
    tokens: int | None = None
    cost: float | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not (isinstance(limit, int | float | Decimal) and limit > 0):
                raise ContractError(f"Budget({name}={limit!r}) allows nothing. Use a number over 0, or None.")

    def exhausted(self, spent: Spent) -> str | None:
        """The reason why the model may not take another turn, if there is one."""
        for name in ("turns", "tokens", "cost"):
            if (limit := getattr(self, name)) is not None and getattr(spent, name) >= limit:
                return f"The budget for {name} ({limit}) is used up."
        if self.calls is not None and spent.calls > self.calls:
            return f"The budget for calls ({self.calls}) is used up."
        return None
