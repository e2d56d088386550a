"""How fast one token may send requests. Each server process keeps its own count."""

import math
from collections import OrderedDict

_BURST_SECONDS = 2  # a token that has been quiet may spend so many seconds' worth at once


class RateLimit:
    def __init__(self, per_second: float) -> None:
        self.refusal = (
            f"This token is over its {per_second:g} requests a second, so nothing was done. "
            "Slow down, or raise COUNTERFOIL_REQUESTS_PER_SECOND."
        )
        self._cost = 1 / per_second
        self._credit = max(_BURST_SECONDS - self._cost, 0)
        self._paid_up_at: OrderedDict[int, float] = OrderedDict()  # by token, the least recently used first

    def seconds_to_wait(self, token: str, now: float) -> int:
        """Count a request and return 0 or, if the token is over its rate, say when to come back.

        The token need not be genuine, so a flood is turned away before it reaches the database.
        """
        while self._paid_up_at and next(iter(self._paid_up_at.values())) <= now:
            self._paid_up_at.popitem(last=False)
        name = hash(token)
        owed = max(self._paid_up_at.get(name, now) - now, 0)
        if owed > self._credit:
            return math.ceil(owed - self._credit)
        self._paid_up_at[name] = now + owed + self._cost
        self._paid_up_at.move_to_end(name)
        return 0
