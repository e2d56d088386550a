"""A run's audit records, told as the steps of each call."""

from counterfoil.cli.screen.text import Part, Screen, arguments, brief
from counterfoil.core.values import JsonObject
from counterfoil.store.chain import Record

Line = tuple[str, str, str]  # who did it, what, and the style

_FINDINGS = {
    "found": ("found it in the back end, so it is not sent again", "green"),
    "declined": ("found that the back end turned it down", "red"),
    "not_applied": ("found no trace of it", ""),
    "no_answer": ("could not tell", "yellow"),
}
_DECIDED = {
    "approve": "approved it",
    "confirm": "confirmed it",
    "reject": "rejected it",
    "answer": "answered",
    "retry": "asked for a retry",
}
_AS_THEY_ARE = {
    "message_sent": "sent a message",
    "event_sent": "sent an event",
    "run_paused": "paused the run",
    "run_resumed": "resumed the run",
    "run_cancelled": "cancelled the run",
    "call_withdrawn": "withdrew it",
    "call_reversed": "recorded that it was reversed",
    "restore_declared": "declared that the database was restored",
}


class Steps:
    """Calls can interleave, so a call is named again whenever the line before was about another."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._current: str | None = None
        self._args: dict[str, str] = {}

    def tell(self, record: Record) -> bool:
        """False if the record is not worth a line."""
        body, detail = record.body, record.detail or {}
        if (step := _step(record.event, body, detail)) is None:
            return False
        call = body.get("call")
        if call and (args := (detail.get("input") or detail).get("args")):
            self._args[call] = arguments(args)
        if call and call != self._current:
            self._screen.hang("  → ", (brief(body["tool"], 64), "bold"), " ", self._args.get(call, ""))
        if call and record.event == "call_ended":
            self._args.pop(call, None)
        self._current = call
        who, what, style = step
        head: Part = (f"    {who:<11} " if call else f"  · {who:<11} ", "dim")
        self._screen.hang(head, (brief(what, 400), style))
        return True


def _step(event: str, body: JsonObject, detail: JsonObject) -> Line | None:
    actor = body["actor"]["id"] if isinstance(body["actor"], dict) else body["actor"]
    match event:
        case "policy_decided":
            return "policy", *_verdict(body)
        case "policy_fault":
            return "policy", "gave no decision, so nothing runs", "red"
        case "attempt_started":
            return "ledger", f"recorded attempt {body['attempt']}, then sent it", ""
        case "attempt_ended" if body["effect"] == "unknown":
            return "tool", "gave no clear answer: it may or may not have taken effect", "yellow"
        case "attempt_ended" if body["effect"] == "none":
            return "tool", f"answered {body.get('code')}, and had no effect", ""
        case "settlement_reported":
            said = "succeeded" if body["succeeded"] else f"failed. {detail.get('reason', '')}".rstrip()
            return "back end" if actor == "runtime" else actor, f"reported that it {said}", ""
        case "call_settled":
            return "outcome", *(
                ("✓ settled", "green") if body["state"] == "succeeded" else ("✗ bounced", "red")
            )
        case "looked_up":
            return "reconciler", *_FINDINGS[body["finding"]]
        case "resend_refused":
            return "ledger", f"will not send it again ({body['code']})", "yellow"
        case "item_opened" | "item_reopened" | "item_revised":
            return (
                "inbox",
                f"{event.removeprefix('item_')} {body.get('unsettled', body['kind'])} item {body['item']}",
                "yellow",
            )
        case "item_escalated":
            return "inbox", f"escalated it to {body['to']}", "yellow"
        case "decision_recorded":
            resolved = f"found that it was {'applied' if body.get('applied') else 'not applied'}"
            return actor, _DECIDED.get(body["verb"], resolved), ""
        case "call_ended":
            return _ending(body, detail)
        case "model_failed":
            return "model", "is unavailable" if body["transient"] else "refused the request", "red"
        case _ if event in _AS_THEY_ARE:
            return actor, _AS_THEY_ARE[event], ""
    return None


def _verdict(body: JsonObject) -> tuple[str, str]:
    if body["verdict"] == "allow":
        return "allows it, now that it is approved" if body.get("approvers") else "allows it", ""
    if body["verdict"] == "deny":
        return "denies it, so it is not sent", "red"
    if body["verdict"] == "needs_confirmation":
        return "asks the requester to confirm it", "yellow"
    needs = " and ".join(f"{quorum} {role}" for role, quorum in (body.get("needs") or {}).items())
    return f"asks for approval by {needs}", "yellow"


def _ending(body: JsonObject, detail: JsonObject) -> Line:
    answer = detail["answer"] if isinstance(detail.get("answer"), dict) else {}
    if body["state"] == "previewed":
        return "outcome", "○ previewed: it was a dry run, and nothing was done", ""
    if body["state"] == "pending":
        return "outcome", "○ pending: it was accepted, and has not settled", "yellow"
    if body["state"] != "succeeded":
        return "outcome", f"✗ {body['state']} ({body.get('code')}). {answer.get('message', '')}", "red"
    note = " as a repeat: nothing new was done" if body.get("echo_of") else ""
    return "outcome", f"✓ succeeded{note}", "green"
