"""Budgets. A sub-agent spends its own, that of each agent above it, and the run's."""

from collections.abc import Iterator

from counterfoil.app import App
from counterfoil.core.budget import Budget, Spent
from counterfoil.core.calls import SEPARATOR
from counterfoil.core.conversation import Reply
from counterfoil.core.runs import Run, Thread


def binding(app: App, run: Run, thread: Thread) -> Iterator[tuple[Thread, Budget, Spent]]:
    """The thread and those above it, the run's own first, each with its budget and what it has spent."""
    for above in run.threads.values():
        if above is thread or thread.id.startswith(above.id + SEPARATOR):
            agent = app.agents.get(above.agent)
            yield above, agent.budget if agent else Budget(), run.spent if above.id == run.id else above.spent


def charge(app: App, run: Run, thread: Thread, reply: Reply) -> int:
    """Count a turn and its calls. Returns how many of the calls the budgets allow."""
    allowed = len(reply.calls)
    for _, budget, spent in binding(app, run, thread):
        if budget.calls is not None:
            allowed = min(allowed, budget.calls - spent.calls)
        spent.turns += 1
        spent.calls += len(reply.calls)
        spent.tokens += reply.input_tokens + reply.output_tokens
        spent.cost += reply.cost or 0
    return allowed
