"""What `probe` can find, and the fix for each."""

FIXES = {
    "crash": "Narrow the schema to what the tool can take, or raise a ToolError that says what to change.",
    "invalid-accepted": "Enforce what the schema says, or correct the schema.",
    "vague-error": "Say what was wrong, name the argument, and give the next step.",
    "oversized-result": "Return less: add a limit, or leave detail to another tool.",
    "read-has-effect": "Move the effect into a write. The runtime repeats reads and hooks freely.",
    "error-has-effect": 'Raise before the effect, list what was done in steps=, or use the code "uncertain".',
    "not-probed": "Give it a sample and an effect counter in the TestEnvironment, or list it in skip=.",
    "sample-fails": "Give a sample that succeeds, and a counter that sees its one effect.",
    "duplicate-effect": "Make the contract true: pass ctx.idempotency_key to the back end, or change retry=.",
    "lost-effect": 'Go by ctx.idempotency_key alone. If repeats are one operation, say retry="idempotent".',
    "resend-fails": "Return the first result for a key that the back end has seen, or add a .reconcile hook.",
    "reconciler-before": "Return NotApplied() when the back end has no trace of the call.",
    "reconciler-after": "Return the call's result once the back end has it.",
    "reconciler-resource": "Compare with ctx.resource_before. ctx.resource is the record as it is now.",
    "reconciler-twin": "Look for ctx.idempotency_key or the business key, not for a look-alike.",
    "reconciler-pending": "Return Pending(reference) for a call that has arrived and has not yet settled.",
    "pending-lost": "Give Pending the back end's reference, for its webhook, or add a .settlement hook.",
    "settlement-fails": "Return Pending() while it is under way, then its result, or Declined if it bounced.",
    "settlement-twin": "Ask the back end about ctx.reference or ctx.idempotency_key, not about a look-alike.",
    "undo-fails": "Undo the call from its arguments and ctx.result, which is its result as JSON.",
}
