"""All that one step of a call needs to know, read in one go."""

import time
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NoReturn

from counterfoil.core import lifecycle, quorum
from counterfoil.core.calls import Call, State
from counterfoil.core.failures import Code, ToolError
from counterfoil.core.idempotency import key_of
from counterfoil.core.inputs import StoredInput
from counterfoil.core.items import Item
from counterfoil.core.lifecycle import Situation, Step
from counterfoil.core.runs import Run
from counterfoil.core.values import Json, loads
from counterfoil.gate.runtime import Gate, Offer
from counterfoil.ledger import answers, intents, repeats, restores, undoing, waits
from counterfoil.store import inputs
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.tools.arguments import InvalidArguments
from counterfoil.tools.run_input import InputModel
from counterfoil.tools.tool import Tool, ToolContext


class _NotKept:
    """Stands for a `resource_before` that a restore has lost, or that 0.1.0 never stored.

    Any use of it raises. None would differ from today's record, which a reconciler would take for an effect.
    """

    def _refuse(self, *_: object) -> NoReturn:
        raise ToolError(Code.PRECONDITION_FAILED, "The record from before this write was not kept.")

    __getattr__ = __getitem__ = __iter__ = __bool__ = __eq__ = __ne__ = _refuse

    def __hash__(self) -> int:
        return id(self)


@dataclass(frozen=True, kw_only=True)
class CallSnapshot:
    run: Run
    call: Call
    salt: str
    offer: Offer
    tool: Tool | None  # None if it can no longer carry out this call
    situation: Situation
    read_at: float  # on the monotonic clock
    liveness_is_steady: bool
    step: Step
    not_before: float
    obstacle: Item | str | None
    item: Item | None  # its approval
    confirmation: Item | None
    precedent: repeats.Precedent
    forgotten: bool  # a restored database may have lost an attempt of this call
    undone_result: Json  # of the write that this call undoes
    resource_before: str | None  # JSON, from before the write that is unsettled, or that this call undoes
    stored_input: StoredInput | None
    input_model: InputModel | None

    @property
    def now(self) -> float:
        """The database's time, moved on since the snapshot was read."""
        return self.situation.now + time.monotonic() - self.read_at

    @property
    def due(self) -> bool:
        return self.not_before <= self.situation.now and self.obstacle is None

    @property
    def was_put_to_people(self) -> bool:
        return bool(self.item or self.confirmation)

    @property
    def key(self) -> str:
        """The idempotency key, which every attempt of the call shares."""
        return key_of(self.call, self.run, self.salt)

    def args(self) -> Any:
        """A fresh copy of the arguments, so that no function can change what the next one sees."""
        assert self.tool
        return self.tool.arguments.thaw(self.call.args, self.call.written)

    def input(self) -> Any:
        """A fresh copy of the run's input. None if it has none, or a deploy has made it unreadable."""
        return self.input_model.restore(self.stored_input) if self.input_model and self.stored_input else None

    def context(self, deps: Any, resource: Any = None, *, next_attempt: bool = True) -> ToolContext:
        return ToolContext(
            principal=self.run.principal,
            idempotency_key=self.key,
            run_id=self.run.id,
            call_id=self.call.id,
            attempt=len(self.call.attempts) + next_attempt,
            deps=deps,
            input=self.input(),
            resource=resource,
            resource_before=self._earlier_resource() if self._follows_a_write else resource,
            approved_by=tuple(who.id for who, _ in quorum.seat(self.item)) if self.item else (),
            result=deepcopy(self.undone_result),
        )

    @property
    def _follows_a_write(self) -> bool:
        return bool(self.call.doubts or self.call.undoes or self.call.accepted_at)

    def _earlier_resource(self) -> Any:
        if not (self.tool and "resource" in self.tool.hooks):
            return None
        return self.tool.restore_resource(loads(self.resource_before)) if self.resource_before else _NotKept()

    def still_holds(self, tx: RunTransaction) -> bool:
        """Whether nothing that a decision on this snapshot rests on has changed since it was read."""
        call = tx.call(self.call.id)
        return (
            call == self.call
            and tx.run.restores == self.run.restores
            and (
                tx.run.session is not None or tx.run.changes == self.run.changes
            )  # a session's go side by side
            and not tx.run.stopping
            and (self.item is None or tx.item(self.item.id) == self.item)
            and waits.obstacle(tx, call.thread, call) is None
            and not (self.tool and _undoes_nothing(tx, call))
        )


def take_snapshot(gate: Gate, tx: RunTransaction, call: Call) -> CallSnapshot:
    run, offer = tx.run, gate.offer(tx.run, call.thread)
    tool = _usable_tool(tx, offer, call)
    last_seen, steady = tx.last_seen(call), gate.liveness.steady
    if not steady:
        last_seen = dict.fromkeys(last_seen, tx.now)
    contract = tool.contract if tool else None
    situation = Situation(tx.now, contract, run.stopping, last_seen, run.restored_at, steady)
    step, not_before = lifecycle.next_step(call, situation)
    sending = step is Step.SEND
    precedent = (
        repeats.precedent(tx, call, tool.contract)
        if sending and tool and call.fingerprint
        else repeats.Precedent()
    )
    write = call.undoes or (call.id if call.doubts or call.accepted_at else None)
    return CallSnapshot(
        run=run,
        call=call,
        salt=tx.identity.salt,
        offer=offer,
        tool=tool,
        situation=situation,
        read_at=time.monotonic(),
        liveness_is_steady=steady,
        step=step,
        not_before=not_before,
        obstacle=waits.obstacle(tx, call.thread, call) if sending else None,
        item=tx.item(call.item_id) if sending and call.item_id else None,
        confirmation=tx.item(call.confirmation_id) if sending and call.confirmation_id else None,
        precedent=precedent,
        forgotten=restores.may_have_been_sent(tx, call) and not precedent.ruled_out,
        undone_result=answers.result_of(tx, call.undoes) if sending and call.undoes else None,
        resource_before=intents.resource_before(tx, write) if write else None,
        stored_input=inputs.of_run(tx),
        input_model=gate.inputs.get(run.agent),
    )


def _usable_tool(tx: RunTransaction, offer: Offer, call: Call) -> Tool | None:
    tool = offer.tool_for(call)
    if tool and call.state is State.UNCERTAIN:
        try:
            tool.arguments.thaw(call.args, call.written)
        except InvalidArguments:
            return None
    return None if _undoes_nothing(tx, call) else tool


def _undoes_nothing(tx: RunTransaction, call: Call) -> bool:
    return call.undoes is not None and undoing.is_moot(tx, call.undoes)
