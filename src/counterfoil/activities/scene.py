"""All that one step of a call needs to know, read in one go."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from counterfoil.activities import pauses
from counterfoil.activities.runtime import Runtime
from counterfoil.core import lifecycle, limits, quorum
from counterfoil.core.calls import Call, State
from counterfoil.core.items import Item
from counterfoil.core.lifecycle import Situation, Step
from counterfoil.core.runs import Run
from counterfoil.core.values import Json, digest
from counterfoil.ledger import repeats, restores, undoing
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.tools.arguments import InvalidArguments
from counterfoil.tools.tool import Tool, ToolContext


@dataclass(frozen=True)
class Scene:
    run: Run
    call: Call
    tool: Tool | None
    situation: Situation
    step: Step
    at: float
    obstacle: Item | str | None
    item: Item | None  # its approval
    precedent: repeats.Precedent
    forgotten: bool  # a restored database may have lost an attempt of this call
    result_bytes: int
    undone_result: Json  # of the write that this call undoes

    @property
    def due(self) -> bool:
        return self.at <= self.situation.now and self.obstacle is None

    @property
    def key(self) -> str:
        return self.call.key or digest([self.call.id, self.call.fingerprint], self.run.nonce)

    def args(self) -> Any:
        """A fresh copy for each function, so that none can change what the next one sees."""
        assert self.tool
        return self.tool.arguments.thaw(self.call.args, self.call.written)

    def context(self, deps: Any, resource: Any = None, *, next_attempt: bool = True) -> ToolContext:
        return ToolContext(
            principal=self.run.principal,
            idempotency_key=self.key,
            run_id=self.run.id,
            call_id=self.call.id,
            attempt=len(self.call.attempts) + next_attempt,
            deps=deps,
            resource=resource,
            approved_by=tuple(who.id for who, _ in quorum.seat(self.item)) if self.item else (),
            result=deepcopy(self.undone_result),
        )

    def still_holds(self, tx: RunTransaction) -> bool:
        """Whether nothing that a decision on this scene rests on has changed since it was read."""
        call = tx.call(self.call.id)
        return (
            call == self.call
            and (tx.run.changes, tx.run.restores) == (self.run.changes, self.run.restores)
            and not tx.run.stopping
            and (self.item is None or tx.item(self.item.id) == self.item)
            and pauses.obstacle(tx, call.thread, call) is None
            and not (self.tool and _undoes_nothing(tx, call))
        )


def survey(rt: Runtime, tx: RunTransaction, call: Call) -> Scene:
    run, tool = tx.run, rt.tool_of(tx.run, call)
    if tool and call.state is State.UNCERTAIN:
        try:
            tool.arguments.thaw(call.args, call.written)
        except InvalidArguments:
            tool = None
    if _undoes_nothing(tx, call):
        tool = None
    last_seen = tx.last_seen(call)
    if not rt.pulse.steady:
        last_seen = dict.fromkeys(last_seen, tx.now)
    situation = Situation(tx.now, tool.contract if tool else None, run.stopping, last_seen, run.restored_at)
    step, at = lifecycle.next_step(call, situation)
    obstacle, precedent, item = None, repeats.Precedent(), None
    if step is Step.SEND:
        obstacle = pauses.obstacle(tx, call.thread, call)
        item = tx.item(call.item_id) if call.item_id else None
        precedent = repeats.precedent(tx, call, tool.contract) if tool else precedent
    agent = rt.agent_of(run, call.thread)
    size = agent.result_bytes if agent else limits.SHOWN_RESULT_BYTES
    forgotten = restores.may_have_been_sent(tx, call, precedent)
    result = undoing.result_of(tx, call.undoes) if call.undoes and step is Step.SEND else None
    return Scene(run, call, tool, situation, step, at, obstacle, item, precedent, forgotten, size, result)


def _undoes_nothing(tx: RunTransaction, call: Call) -> bool:
    return call.undoes is not None and undoing.is_moot(tx, call.undoes)
