"""A back end that stores a 500 under the key, replays it, and completes the payment after the late window."""

from benchmarks.chaos.payments import LATE_WINDOW, TIMEOUT, one_run_of, payment_tool
from benchmarks.chaos.scenario import POSTGRESQL, Scenario


async def replay_the_error(backend, request):
    backend.faults["stored 500"] += 1
    backend.commit_later(request, TIMEOUT + LATE_WINDOW + 4)
    return {"error": "dependency_unavailable"}


TOOL = payment_tool("idempotent_with_key", "stored_500", quirk="stored 500", finds=True)
SCENARIO = Scenario(
    play=one_run_of([TOOL], 1),
    phases=[POSTGRESQL],
    tools=[TOOL],
    quirks={"stored 500": replay_the_error},
    asks={("uncertain", TOOL.name)},
)
