"""A simulated back end. It keeps to the contract of each request, and is otherwise at its worst."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from counterfoil import Declined, NotApplied, ToolError

TIMEOUT, LATE_WINDOW, KEY_LIFETIME = 2, 5, 40
MUCH_LATER = 2 * KEY_LIFETIME
KEYED = "idempotent_with_key"
REFUSALS = ("refused", "declined")  # it keeps a record of the second kind
RECEIPT = {"paid": True}
_FATES = ("applied", "applied", "applied", "dropped", *REFUSALS)
BLUR = 0.001  # SQLite's clock is no finer


@dataclass(eq=False)
class Request:
    retry: str
    key: str
    worker: Any
    sent: float
    wake: Callable[[], None]  # its function, which then returns or raises `reply`
    reply: Any = None
    fate: str = "on its way"  # then: applied, dropped, one of the refusals, stored or replayed
    over: float | None = None  # when its function and its thread were over, or its worker died
    cut_off: bool = False  # its function was cancelled, so no reply reaches the gate
    half: bool = False  # its reply says that only some steps were done
    heard: bool = False  # the gate was given the back end's reply, and has had no reason to forget it

    def end(self, now, reply):
        self.over, self.reply = now, reply
        self.wake()


class Bank:
    def __init__(self, dice, clock, seen):
        self.dice, self.clock, self.seen = dice, clock, seen
        self.requests = []
        self.effects, self.half = 0, False
        self.fates_of_keyed = _FATES + ("stored",) * dice.choice([0, 6])
        self.keys = {}  # until when each is remembered

    def having(self, *fates):
        return [request for request in self.requests if request.fate in fates]

    @property
    def fates(self):
        return [request.fate for request in self.requests]

    @property
    def running(self):
        """The requests whose function has not exited."""
        return [request for request in self.requests if request.over is None]

    @property
    def pending(self):
        """The requests that may yet take effect."""
        return self.having("on its way", "stored")

    def arrive(self, request):
        keyed = request.retry == KEYED
        if keyed and any(other.key == request.key for other in self.having("stored")):
            request.fate = "replayed"
            return
        request.fate = self.dice.choice(self.fates_of_keyed if keyed and not self.effects else _FATES)
        if request.fate == "applied":
            self.seen["landed late"] += request.over is not None
            self._apply(request, merged=keyed and self.clock() <= self.keys.get(request.key, -1))

    def roll_forward(self, request):
        """Finish, or abandon, the operation behind a stored 500."""
        request.fate, request.heard = self.dice.choice(["applied", "applied", "dropped"]), False
        if request.fate == "applied":
            self.seen["rolled forward much later"] += self.clock() > request.sent + MUCH_LATER
            self._apply(request, merged=False)

    def _apply(self, request, *, merged):
        earlier = [other for other in self.having("applied") if other is not request]
        absorbed = merged or request.retry == "idempotent"
        if not (earlier and absorbed and all(other.retry == request.retry for other in earlier)):
            self.effects += 1
            self.keys[request.key] = request.sent + KEY_LIFETIME
            self.half = self.dice.random() < 0.2
        request.half = self.half

    def drop_what_is_too_late(self):
        """Nothing lands past its window, unless the gate has been told by a 500 that the outcome is open."""
        warned = any(request.heard for request in self.having("stored", "replayed"))
        for request in self.pending:
            over = request.sent + TIMEOUT
            if request.retry != KEYED:  # we assume that no thread blocks for a key's whole life
                over = max(over, self.clock() if request.over is None else request.over)
            if self.clock() + BLUR >= over + LATE_WINDOW and not (warned and request.fate == "stored"):
                request.fate, request.heard = "dropped", False

    def reply_to(self, request):
        """None if there is none yet, or never will be."""
        if request.fate == "applied":
            return ToolError("unavailable", "Half done.", steps=["debit"]) if request.half else RECEIPT
        if request.fate in REFUSALS:
            return ToolError(
                self.dice.choice(["rate_limited", "rate_limited", "business_rule_failed"]), "No."
            )
        if request.fate in ("stored", "replayed"):
            return ToolError("dependency_unavailable", "HTTP 500.")
        return None

    def search(self):
        """A reconciler has no word for half, and cannot tell which attempt a refusal was of."""
        if self.dice.random() < 0.2 or self.half:
            return None
        if self.effects:
            return RECEIPT
        return Declined() if self.having("declined") else NotApplied()
