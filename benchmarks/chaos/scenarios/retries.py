"""Plain payments in each retry mode, from async tools and from tools that block a thread."""

from benchmarks.chaos.payments import MODES, ask_blocking, one_run_of, payment_tool
from benchmarks.chaos.scenario import Scenario

TOOLS = [
    *(payment_tool(retry) for retry in MODES),
    *(payment_tool(retry, "blocking", send=ask_blocking) for retry in MODES),
]
SCENARIO = Scenario(
    play=one_run_of(TOOLS, 5),
    weight=40,
    tools=TOOLS,
    asks={("uncertain", "never"), ("uncertain", "never_blocking")},
)
