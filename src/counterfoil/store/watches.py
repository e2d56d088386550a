"""Hearing at once when this process changes a call. Other processes' changes can only be polled for."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from counterfoil.store.transaction import Transaction


class Watches:
    def __init__(self) -> None:
        self._watchers: dict[str, tuple[Callable[[], object], ...]] = {}  # replaced whole, as threads read it

    @contextmanager
    def on(self, call_id: str) -> Iterator[asyncio.Event]:
        """An event that is set by each commit which has the call in hand."""
        changed = asyncio.Event()
        tell = partial(asyncio.get_running_loop().call_soon_threadsafe, changed.set)
        self._watchers[call_id] = (*self._watchers.get(call_id, ()), tell)
        try:
            yield changed
        finally:
            if others := tuple(each for each in self._watchers.pop(call_id, ()) if each is not tell):
                self._watchers[call_id] = others

    def tell(self, tx: Transaction) -> None:
        for call_id in tx.call_ids if self._watchers else ():
            for tell in self._watchers.get(call_id, ()):
                tell()
