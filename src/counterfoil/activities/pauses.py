"""Telling the ledger and the workflow, in the same words, what a call or a turn waits for."""

from counterfoil.core import lifecycle, quorum
from counterfoil.core.calls import Call
from counterfoil.core.items import Item
from counterfoil.core.runs import Waiting, WaitKind
from counterfoil.core.wire import Next, Wait
from counterfoil.ledger import approvals, controls, restores
from counterfoil.ledger.inbox import open_item, proceed
from counterfoil.ledger.status import PARKED, set_waiting
from counterfoil.store.run_transaction import RunTransaction

_HOLD_CHECK = 300.0  # a release wakes the run; this only covers a release that was cut short
_LONGEST_WAIT = 7 * 86_400.0  # every wait has a timer, as its label is what the Temporal UI shows


def done(tx: RunTransaction) -> Next:
    return {"mark": tx.mark}


def wait(
    tx: RunTransaction,
    subject: str,
    kind: WaitKind,
    why: str,
    *,
    until: float | None = None,
    poll: float | None = None,
    item: Item | None = None,
) -> Next:
    """Wait until a time or until woken. `poll` asks again sooner, at most that many seconds apart."""
    earlier = tx.run.waiting.get(subject)
    since = earlier.since if earlier and earlier.kind == kind else tx.now
    proceed(tx, subject, keep=item)
    approvals_due = approvals.tend(tx)
    times = [at for at in (until, approvals_due) if at is not None]
    if poll is not None:  # the longer it has lasted, the less often we look
        times.append(tx.now + lifecycle.jittered(max(0.2, (tx.now - since) / 3), poll, 1))
    call = tx.get(Call, subject)
    if (item and item.state != "open") or (call and call.ended):  # an approval has just expired
        times.append(tx.now)
    elif tx.run.ended_at is None:
        set_waiting(
            tx,
            subject,
            Waiting(kind=kind, why=why, since=since, until=until, item_id=item.id if item else None),
        )
    seconds = round(max(min(times) - tx.now, 0) + 0.001, 3) if times else _LONGEST_WAIT
    told: Wait = {"kind": kind, "why": why, "seconds": seconds, "parked": kind in PARKED}
    if item:
        told["item"] = item.reference
    if until is not None:
        told["until"] = round(until)
    return {"mark": tx.mark, "wait": told}


def wait_for_approval(tx: RunTransaction, item: Item) -> Next:
    approvals.tend(tx)  # first, so that the words tell of an escalation
    return wait(
        tx, item.subject, "approval", approvals.in_words(item), until=quorum.expires_at(item), item=item
    )


def stuck(
    tx: RunTransaction, about: Call | str, fault: str, why: str, cause: str = "", *, poll: float | None = None
) -> Next:
    """Ask an operator. `cause` is for the inbox alone, as it may quote values."""
    subject = about.id if isinstance(about, Call) else about
    if tx.run.stopping:
        return wait(tx, subject, "stuck", why, poll=5)
    item = next((item for item in tx.open_items(subject) if item.fault == fault), None)
    item = item or open_item(tx, "stuck", about, f"{why}: {cause}" if cause else why, fault=fault)
    return wait(tx, subject, "stuck", why, poll=poll, item=item)


def obstacle(tx: RunTransaction, thread: str, call: Call | None = None) -> Item | str | None:
    """The open item or the hold that keeps a call, or else the thread's next turn, from going ahead."""
    if item := restores.mismatch_item(tx):
        return item
    if held := controls.why_held(tx, thread, call):
        return held
    for item in tx.open_items(call.id if call else thread):
        if item.fault in ("model", "attempts") or (item.kind == "approval" and not item.stale):
            return item
    return None


def wait_at(tx: RunTransaction, subject: str, obstacle: Item | str) -> Next:
    if isinstance(obstacle, str):
        return wait(tx, subject, "hold", obstacle, poll=_HOLD_CHECK)
    if obstacle.kind == "approval":
        return wait_for_approval(tx, obstacle)
    return wait(tx, subject, "stuck", obstacle.why.partition(": ")[0], item=obstacle)
