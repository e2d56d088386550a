"""A back end that commits a payment, and then answers with an error code that says nothing of that."""

from benchmarks.chaos.payments import MODES, one_run_of, payment_tool
from benchmarks.chaos.scenario import Scenario

CODES = ("timeout", "gateway_timeout", "internal_error", "E1042")


async def err_after_the_commit(backend, request):
    reply = await backend.commit(request)
    if backend.requests[request["ref"]] > 1:
        return reply
    backend.faults["unknown code after the commit"] += 1
    return {"error": backend.dice_for(request).choice(CODES)}


TOOLS = [payment_tool(retry, "unknown_code", quirk="unknown code") for retry in MODES]
SCENARIO = Scenario(
    play=one_run_of(TOOLS, 2),
    weight=4,
    tools=TOOLS,
    quirks={"unknown code": err_after_the_commit},
    asks={("uncertain", "never_unknown_code")},
)
