"""A run's audit records, in sentences."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime

from counterfoil.core.settlement import HEADLINES
from counterfoil.core.values import plural
from counterfoil.store.chain import Record
from counterfoil.web.readable import span, words

EFFECTS = {
    "succeeded": "succeeded",
    "previewed": "was a dry run, and changed nothing",
    "pending": "was accepted",
    "partial": "was only partly applied",
    "none": "had no effect",
    "unknown": "ended with its outcome unknown",
    None: "is still running",
}
FINDINGS = {
    "found": "found it in the back end",
    "declined": "found that the back end had declined it",
    "not_applied": "did not find it in the back end",
    "no_answer": "got no answer",
}
DONE = {
    "approve": "approved",
    "confirm": "confirmed",
    "reject": "rejected",
    "resolve": "resolved",
    "answer": "answered",
    "retry": "retried",
}
_VERDICTS = {
    "allow": "allowed",
    "deny": "denied",
    "needs_approval": "asked for approval of",
    "needs_confirmation": "asked for confirmation of",
}
_WAITS = {
    "approval": "Began to wait for approval of {tool}",
    "confirmation": "Asked the requester to confirm {tool}",
    "uncertain": "Asked an operator whether {tool} took effect",
    "question": "Asked the requester a question",
    "stuck": "Got stuck, and asked an operator",
}
_SENTENCES = {
    "run_requested": "{who} asked for this run",
    "input_accepted": "Its input was checked and accepted",
    "run_started": "A worker took it up",
    "run_ended": "The run ended: {status}",
    "run_cancelled": "{who} cancelled the run",
    "run_paused": "{who} paused the run",
    "run_resumed": "{who} resumed the run",
    "run_reopened": "The run carried on",
    "message_sent": "{who} sent a message",
    "file_added": "A file came with the {entered}",
    "event_sent": "{who} sent the event {name}",
    "turn_taken": "Turn {turn} of {agent}: the model {proposed}",
    "context_compacted": "Older turns of {agent} were set aside, to fit the model's context",
    "undo_requested": "{who} asked to undo this run, in run {undo}",
    "model_failed": "The model provider failed",
    "policy_decided": "Policy {verdict} {tool}",
    "policy_fault": "Policy gave no decision on {tool}",
    "hook_failed": "Could not load the facts for {tool}",
    "attempt_started": "Attempt {attempt} of {tool} was sent",
    "attempt_ended": "Attempt {attempt} of {tool} {effect}",
    "call_recovered": "The statement showed {tool}, which the ledger had lost",
    "looked_up": "A look-up for {tool} {finding}",
    "resend_refused": "{tool} may not be sent again",
    "call_received": "{who} called {tool}",
    "call_withdrawn": "{who} withdrew {tool}",
    "call_ended": "{tool} ended: {state}",
    "settlement_reported": "{reporter} reported that {tool} {reported}",
    "call_settled": "{tool} now stands as {state}",
    "call_reversed": "{who} recorded that {tool} was reversed",
    "item_revised": "The request for {tool} changed, so revision {revision} needs new votes",
    "item_reminded": "Approvers of {tool} were due a reminder",
    "item_escalated": "Approval of {tool} was escalated to {to}",
    "item_closed": "The wait ended after {took}: {state}",
    "decision_recorded": "{who} {done} {subject}",
    "decision_refused": "{who} tried to {verb}, and was refused",
    "signal_refused": "A {why} decision signal was refused",
}
_TONES = {
    "good": ("succeeded", "completed", "approved", "approve", "confirmed", "confirm", "found"),
    "bad": ("failed", "rejected", "expired", "partial", "reject", "deny"),
    "wait": (
        "unknown",
        "pending",
        "needs_approval",
        "needs_confirmation",
        "item_opened",
        "item_revised",
        "item_escalated",
        "run_paused",
    ),
}


@dataclass(frozen=True)
class Entry:
    at: datetime
    text: str
    note: str
    tone: str
    item: str | None


def entry(record: Record) -> Entry:
    body = record.body
    detail = record.detail if isinstance(record.detail, dict) else {}
    actor = body["actor"]
    facts = defaultdict[str, object](str, body)
    facts |= {
        "who": actor["id"] if isinstance(actor, dict) else words(actor),
        "proposed": f"proposed {plural(body['calls'], 'call')}" if body.get("calls") else "replied",
        "verdict": _VERDICTS.get(str(body.get("verdict"))),
        "effect": EFFECTS.get(body.get("effect")),
        "finding": FINDINGS.get(str(body.get("finding"))),
        "done": DONE.get(str(body.get("verb"))),
        "subject": "the question" if body.get("kind") == "question" else body.get("tool", "the turn"),
        "reporter": actor["id"] if isinstance(actor, dict) else "The back end",
        "reported": "succeeded" if body.get("succeeded") else "failed",
        "took": span(body.get("seconds", 0)),
    }
    sentence = _WAITS[body["kind"]] if record.event == "item_opened" else _SENTENCES.get(record.event)
    if "unsettled" in body:
        sentence = f"Told an operator about {{tool}}: {HEADLINES[body['unsettled']].lower()}"
    elif (record.event, body.get("state")) == ("call_ended", "pending"):
        sentence = "{tool} is pending, and may still fail"
    notes = [*detail.get("reasons", ()), detail.get("reason"), detail.get("why"), detail.get("name")]
    if "applied" in body:
        notes.insert(0, "It was applied." if body["applied"] else "It was not applied.")
    if "on_behalf_of" in body:
        notes.append(f"On behalf of {body['on_behalf_of']}.")
    if "edits" in detail:
        notes.insert(0, "With edits.")
    if body.get("code") not in (None, body.get("status")):
        notes.append(f"({body['code']})")
    marks = [record.event, *(body.get(key) for key in ("state", "status", "verb", "verdict", "effect"))]
    tone = next((tone for tone, signs in _TONES.items() if any(mark in signs for mark in marks)), "")
    return Entry(
        at=datetime.fromtimestamp(body["at"], UTC),
        text=sentence.format_map(facts) if sentence else words(record.event),
        note=" ".join(filter(None, notes)),
        tone="bad" if record.event.endswith(("_refused", "_failed", "_fault")) else tone,
        item=body.get("item") if record.event in ("item_opened", "item_revised") else None,
    )
