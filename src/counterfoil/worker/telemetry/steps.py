"""An audit record as telemetry sees it, and its line in the log."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from counterfoil.app import App
from counterfoil.core.calls import UNKNOWN_TOOL
from counterfoil.core.values import JsonObject
from counterfoil.store.chain import DEPLOYMENT
from counterfoil.store.transaction import Transaction
from counterfoil.worker.logs import STEPS

log = logging.getLogger(STEPS)

# Named one by one, so that a fact added to the trail is never logged by accident.
_LOGGED = frozenset(
    "agent applied attempt calls code effect fault finding input_tokens item kind model output_tokens "  # noqa: SIM905
    "seconds state status transient turn verb verdict why".split()
)
_LEVELS = {
    **dict.fromkeys(["run_listed", "turn_taken", "policy_decided", "attempt_started"], logging.DEBUG),
    **dict.fromkeys(["signal_refused", "start_refused", "model_failed", "hook_failed"], logging.WARNING),
    "policy_fault": logging.DEBUG,  # the gate logs it
}


@dataclass(slots=True)
class Committed:
    tx: Transaction  # committed
    run_id: str
    event: str
    facts: JsonObject
    tool: str | None  # one of the app's, or `(unknown)`: a model can make up any name


def steps_of(tx: Transaction, app: App) -> Iterator[Committed]:
    for record in tx.recorded:
        if record.chain != DEPLOYMENT:
            tool = record.body.get("tool")
            known = tool if tool is None or tool in app.tools else UNKNOWN_TOOL
            yield Committed(tx, record.chain, record.event, record.body, known)


def log_step(step: Committed) -> None:
    went_well = step.event == "attempt_ended" and "code" not in step.facts
    level = logging.DEBUG if went_well else _LEVELS.get(step.event, logging.INFO)
    if log.isEnabledFor(level):
        facts = {"run_id": step.run_id}
        if step.tool:
            facts |= {"call_id": step.facts.get("call", ""), "tool": step.tool}
        facts |= {name: value for name, value in step.facts.items() if name in _LOGGED}
        log.handle(log.makeRecord(STEPS, level, __file__, 0, step.event, (), None, extra=facts))
