"""What the Temporal UI shows about a run."""

from collections.abc import Iterator
from contextlib import contextmanager

from temporalio import workflow

from counterfoil.core.wire import Ended, Start, Wait


class Display:
    def __init__(self, start: Start) -> None:
        self._waits: dict[str, Wait] = {}

    @contextmanager
    def waiting(self, subject: str, wait: Wait) -> Iterator[None]:
        self._waits[subject] = wait
        self._show()
        yield
        del self._waits[subject]
        self._show()

    def ended(self, end: Ended) -> None:
        workflow.set_current_details(end["summary"])

    def _show(self) -> None:
        workflow.set_current_details("\n\n".join(wait["why"] for wait in self._waits.values()) or "Working.")
