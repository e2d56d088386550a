"""Outside callers of a gateway, who give up early and send again: over HTTP with keys, over MCP with none.

Each try goes to either web server, and those are killed too. What a caller is told is held against the books.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta

import httpx

from benchmarks.chaos.payments import MODES, payment_tool
from benchmarks.chaos.people import patiently
from benchmarks.chaos.scenario import Scenario
from counterfoil import Gateway, Principal
from counterfoil.core.calls import run_of
from counterfoil.web.credentials import issue_token

PAYMENTS = 5
TOOLS = [
    *(payment_tool(retry, "called") for retry in MODES),
    payment_tool("reconcile", "called_and_approved", approval="always"),
]
_PATIENCE = (0.05, 0.3, 1, 10)  # seconds for which a first try waits. Each further one waits twice as long
_LONGEST = 30
_ENDS = ("succeeded", "failed", "rejected")


async def with_a_key(web, url, tool, ref):
    """Each of these two returns the call's id and state, or None for an answer that names no call."""
    body = {"tool": tool, "args": {"ref": ref}}
    reply = await web.post(f"{url}/api/gateways/desk/calls", json=body, headers={"idempotency-key": ref})
    if "id" not in (call := reply.json()):
        return None
    assert reply.is_success == (call["state"] == "succeeded"), reply.text
    return call["id"], call["state"]


async def with_no_key(web, url, tool, ref):
    params = {"name": tool, "arguments": {"ref": ref}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    reply = await web.post(f"{url}/mcp/desk", json=request, headers={"accept": "application/json"})
    told = reply.json().get("result", {}).get("structuredContent", {})
    return (told["call_id"], told["status"]) if "call_id" in told else None


async def play(soak, id, dice):
    def sign_up(tx):
        return issue_token(tx, Principal(id), timedelta(days=1))

    async def insist(tool, ref):
        patience = dice.choice(_PATIENCE)
        while True:
            with suppress(httpx.TransportError, TimeoutError):
                async with asyncio.timeout(patience):
                    told = await send(web, dice.choice(soak.web_servers).url, tool, ref)
                if told and told[1] in _ENDS:
                    return told
            await asyncio.sleep(min(patience, 1))
            patience = min(patience * 2, _LONGEST)

    token, send = (
        await patiently(lambda: soak.client.db.write(sign_up)),
        dice.choice([with_a_key, with_no_key]),
    )
    headers = {"authorization": f"Bearer {token}"}
    async with httpx.AsyncClient(headers=headers, timeout=None, trust_env=False, verify=False) as web:
        for ref in (f"{id}/{n}" for n in range(PAYMENTS)):
            soak.plan(tool := dice.choice(TOOLS).name, ref)
            answers = await asyncio.gather(*(insist(tool, ref) for _ in range(dice.choice([1, 1, 3]))))
            soak.runs += [run_of(call_id) for call_id, _ in answers]
            if not _is_true(answers, paid := soak.backend.books[ref] > 0, keyed=send is with_a_key):
                soak.wrong.append(f"{ref} was {'' if paid else 'not '}paid, and its caller heard {answers}.")


def _is_true(answers, paid, *, keyed):
    """With no key, a copy that comes after the caller's next write is put to a person, who rejects it."""
    states = {state for _, state in answers}
    if keyed:
        return len(set(answers)) == 1 and states == {"succeeded" if paid else "failed"}
    return states != {"failed"} if paid else states == {"failed"}


SCENARIO = Scenario(
    play=play,
    weight=20,
    gateways=[Gateway("desk", tools=TOOLS)],
    asks={("uncertain", "never_called"), *(("approval", tool.name) for tool in TOOLS)},
)
