"""The earlier writes that a past decision saw, or would have seen, taken from the ledger.

The audit trail names a run's writes and their states, and leaves their values to the ledger.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

from counterfoil.core import marks
from counterfoil.core.calls import Call, State, run_of
from counterfoil.core.contract import Contract
from counterfoil.gate import history
from counterfoil.gate.history import Watched
from counterfoil.policies.input import LatestWrite, PolicyInput, RunWrites
from counterfoil.quality.backtest.recorded import Recorded
from counterfoil.store import listing
from counterfoil.store.run_transaction import RunTransaction


def lacks_latest(input: PolicyInput, watched: Watched | None) -> bool:
    return any(tool.name not in input.get("latest", {}) for tool in (watched and watched.for_party) or ())


def restore(tx: RunTransaction, decisions: Iterable[Recorded], watched: Watched | None) -> None:
    """Give each decision's input the writes that it saw, and those of `watched` that it lacks."""
    run = None
    for old in decisions:
        if (input := old.input) is None:
            continue
        if run is None or run.id != run_of(old.call):
            run = _RunWrites(tx.open(run_of(old.call)))
        if "writes" in input:
            input["writes"] = {name: run.as_seen(seen) for name, seen in input["writes"].items()}
        if watched and watched.in_run is not None:
            writes = input.setdefault("writes", {})
            writes |= {tool.name: run.as_of(tool, old) for tool in watched.in_run if tool.name not in writes}
        if watched and watched.for_party is not None:
            latest = input.setdefault("latest", {})
            lacking = [tool for tool in watched.for_party if tool.name not in latest]
            latest |= {tool.name: _latest(tx, tool, input, old) for tool in lacking}


class _RunWrites:
    def __init__(self, tx: RunTransaction) -> None:
        self.id, self._tx = tx.run.id, tx
        sent = [(call, answer) for call, answer in listing.calls_with_answers(tx, None) if call.sent_at]
        self._by_id = {call.id: (call, answer) for call, answer in sent}
        self._by_tool: dict[str | None, list[tuple[Call, str | None]]] = {}
        for write in sorted(sent, key=_sent):
            self._by_tool.setdefault(write[0].ledger_name, []).append(write)

    def as_seen(self, seen: RunWrites) -> RunWrites:
        def newest_first() -> Iterator[tuple[Call, str | None]]:
            for write in reversed(seen["calls"]):
                call, answer = self._by_id[write["id"]]
                yield _in_state(call, State(write["state"])), answer

        whole = history.listed(self._tx, newest_first())
        return {"calls": whole["calls"], "complete": whole["complete"] and seen["complete"]}

    def as_of(self, tool: Contract, old: Recorded) -> RunWrites:
        writes = self._by_tool.get(tool.ledger_name, [])
        earlier = (writes[index] for index in reversed(range(bisect_right(writes, old.at, key=_sent))))
        others = ((_at(call, old.at), answer) for call, answer in earlier if call.id != old.call)
        return history.listed(self._tx, others)


def _sent(write: tuple[Call, str | None]) -> float:
    return write[0].attempts[0].started


def _latest(tx: RunTransaction, tool: Contract, input: PolicyInput, old: Recorded) -> LatestWrite | None:
    party = marks.party_key(input["party"], tx.identity.salt)
    writes = history.party_writes(tx, tool, party, old.call, latest=False)
    then = (each._replace(call=_at(each.call, old.at)) for each in writes if each.call.proposed_at <= old.at)
    return history.latest_of(then, input["now"])


def _at(call: Call, time: float) -> Call:
    """A write as it stood at a past moment, as far as its record tells."""

    def later(at: float | None) -> bool:
        return at is not None and round(at, 3) > time  # as the audit trail rounds its times

    if call.ended_at is None or later(call.accepted_at or call.ended_at):
        sent = call.attempts and not later(call.attempts[0].started)
        return _in_state(call, State.DISPATCHED if sent else State.AWAITING_APPROVAL)
    if call.accepted_at and later(call.settled_at):
        return _in_state(call, State.PENDING)
    return _in_state(call, State.SUCCEEDED) if later(call.reversed_at) else call


def _in_state(call: Call, state: State) -> Call:
    if state is call.state:
        return call
    undone = {"settled_at": None} if state is State.PENDING else {}
    return call.model_copy(update={"state": state, "failure": None, **undone})
