"""Call tools and run agents from your own Temporal workflows, with a URL and a token."""

from temporalio import workflow

# The sandbox imports this file anew for every workflow. What lies below holds no state, so it loads once.
with workflow.unsafe.imports_passed_through():
    from counterfoil.temporal.caller import call_tool, run_agent
    from counterfoil.temporal.outcomes import Call, CallFailed, OutcomeUnknown, RequestRefused, Run, RunFailed
    from counterfoil.temporal.plugin import CounterfoilPlugin

__all__ = [
    "Call",
    "CallFailed",
    "CounterfoilPlugin",
    "OutcomeUnknown",
    "RequestRefused",
    "Run",
    "RunFailed",
    "call_tool",
    "run_agent",
]
