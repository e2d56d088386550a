"""What the activities of one worker share."""

import asyncio
from collections import defaultdict
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from counterfoil.activities.pulse import Pulse
from counterfoil.activities.transcripts import Transcripts
from counterfoil.app import Agent, App
from counterfoil.core.calls import Call
from counterfoil.core.conversation import Model
from counterfoil.core.redaction import Redactor
from counterfoil.core.runs import Run
from counterfoil.policies.policy import Policy
from counterfoil.settings import Settings
from counterfoil.store.database import Database
from counterfoil.tools.tool import Tool
from counterfoil.tools.undo import Undo

T = TypeVar("T")


class Draining(Exception):
    """This worker is shutting down and starts nothing new. Another will take the step."""


@dataclass(kw_only=True)
class Runtime:
    app: App
    settings: Settings
    db: Database
    policy: Policy
    models: Mapping[str, Model]  # by agent
    deps: Any
    redact: Redactor
    pulse: Pulse
    transcripts: Transcripts = field(default_factory=Transcripts)
    draining: bool = False
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    # Calls that race for one limit take turns here, rather than spoil each other's decisions.
    usage_turns: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))

    def agent_of(self, run: Run, thread: str) -> Agent | None:
        return self.app.agents.get(run.threads[thread].agent) if thread in run.threads else None

    def tool_of(self, run: Run, call: Call) -> Tool | None:
        """Today's tool for a stored call, unless a deploy has removed it or changed what kind it is."""
        tools: Mapping[str, Tool]
        if call.undoes:
            tools = {name: tool for name, tool in self.app.tools.items() if isinstance(tool, Undo)}
        else:
            agent = self.agent_of(run, call.thread)
            tools = agent.catalog if agent else {}
        tool = tools.get(call.tool) or next(
            (t for t in tools.values() if t.contract.ledger_name == call.ledger_name), None
        )
        if tool is None or (call.dry_run and "preview" not in tool.hooks):
            return None
        return tool if tool.contract.writes == (call.writes or call.dry_run) else None

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run work that must outlive the activity that began it. Shutdown waits for it."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task
