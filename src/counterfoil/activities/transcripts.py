"""Conversations as the model sees them. Turns never change, so a worker reads each only once."""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass

from counterfoil.core.conversation import Exchange
from counterfoil.core.runs import Run, Thread
from counterfoil.ledger.runs import said_name
from counterfoil.store.run_transaction import RunTransaction

_CACHE_CHARACTERS = 32_000_000
_CACHE_THREADS = 1_000


@dataclass(frozen=True)
class Transcript:
    exchanges: tuple[Exchange, ...] = ()
    characters: int = 0

    @property
    def turn(self) -> int:
        return self.exchanges[-1].turn if self.exchanges else 0


def said(tx: RunTransaction, thread: str, first: int, end: int) -> list[str]:
    return [tx.text(said_name(thread, number)) or "" for number in range(first, end)]


def catch_up(tx: RunTransaction, thread: Thread, known: Transcript) -> Transcript | None:
    """The whole transcript, reading only what is new. None while a call is without its answer."""
    if known.turn >= thread.turn:
        return known
    results: defaultdict[int, list[str]] = defaultdict(list)
    turns = [turn for turn in tx.turns(thread.id, known.turn) if turn.number <= thread.turn]
    for number, answer in tx.answers(thread.id, known.turn):
        if answer is None:
            return None
        results[number].append(answer)
    new = [Exchange(t.number, said(tx, thread.id, *t.heard), t.reply, results[t.number]) for t in turns]
    return Transcript((*known.exchanges, *new), known.characters + sum(map(size, new)))


def size(exchange: Exchange) -> int:
    reply = exchange.reply
    own = len(reply.text) + sum(len(call.tool) + len(call.arguments) for call in reply.calls)
    return own + sum(map(len, (*exchange.said, *exchange.results)))


class Transcripts:
    """The most recently used transcripts. Only the event loop's thread touches this."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, tuple[tuple[str, int], Transcript]] = OrderedDict()
        self._characters = 0

    def take(self, thread: str) -> tuple[tuple[str, int] | None, Transcript]:
        """A transcript, and the version of the run that it was read from."""
        version, transcript = self._kept.pop(thread, (None, Transcript()))
        self._characters -= transcript.characters
        return version, transcript

    def keep(self, run: Run, thread: str, transcript: Transcript) -> None:
        self.take(thread)
        self._kept[thread] = (version_of(run), transcript)
        self._characters += transcript.characters
        while self._kept and (self._characters > _CACHE_CHARACTERS or len(self._kept) > _CACHE_THREADS):
            self.take(next(iter(self._kept)))


def version_of(run: Run) -> tuple[str, int]:
    return run.nonce, run.restores
