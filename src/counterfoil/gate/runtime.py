"""What the gate works with in one worker, and what it needs to know of whoever proposed a call."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from counterfoil.core import limits
from counterfoil.core.calls import Call
from counterfoil.core.contract import Contract
from counterfoil.core.ledgers import Ledger
from counterfoil.core.redaction import Redactor
from counterfoil.core.runs import Run
from counterfoil.core.steps import CallStep
from counterfoil.gate.liveness import Liveness
from counterfoil.gate.sightings import SightingsCache
from counterfoil.policies.policy import Policy
from counterfoil.store.database import URGENT_WRITERS, Database
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.tools.run_input import InputModel
from counterfoil.tools.tool import Tool

T = TypeVar("T")


class Draining(Exception):
    """This worker is shutting down and starts nothing new. Another will take the step."""


@dataclass(frozen=True)
class Offer:
    """What one thread of a run may call, and on what terms."""

    tools: Mapping[str, Tool]
    result_bytes: int = limits.SHOWN_RESULT_BYTES  # how much of a result goes in the call's answer
    perform: Callable[[RunTransaction, Call], CallStep] | None = None  # begins or resumes a built-in

    def tool_for(self, call: Call) -> Tool | None:
        """Today's tool for a stored call, unless a deploy has removed it or changed what kind it is."""
        tool = self.tools.get(call.tool) or next(
            (tool for tool in self.tools.values() if tool.contract.ledger_name == call.ledger_name), None
        )
        if tool is None or (call.dry_run and "preview" not in tool.hooks):
            return None
        return tool if tool.contract.writes == (call.writes or call.dry_run) else None


@dataclass(kw_only=True)
class Gate(ABC):
    db: Database
    policy: Policy
    deps: Any
    redact: Redactor
    liveness: Liveness
    contracts: Sequence[Contract] = ()  # of all the app's tools
    ledgers: Mapping[str, Ledger] = field(default_factory=dict)  # by name
    sightings: SightingsCache = field(default_factory=SightingsCache)
    inputs: Mapping[str, InputModel] = field(default_factory=dict)  # by agent
    draining: bool = False
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    # Calls that race for one limit take turns here, rather than spoil each other's decisions.
    usage_turns: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    # Decisions that have aged once go ahead of the database's queue, so few may at a time.
    urgent_turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(URGENT_WRITERS))

    @abstractmethod
    def offer(self, run: Run, thread: str) -> Offer:
        """What the run's proposer offers this thread."""

    @abstractmethod
    async def cancel_is_on_its_way(self, run_id: str) -> bool:
        """Whether someone has cancelled the run by a way that the ledger has not yet heard of."""

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run work that must outlive the step that began it. Shutdown waits for it."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task
