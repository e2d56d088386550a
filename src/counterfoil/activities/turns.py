"""The model turn. It always answers with where the thread stands now, so a reset just catches up."""

from dataclasses import dataclass

from counterfoil.activities import pauses, replies, starts
from counterfoil.activities.runtime import Runtime
from counterfoil.activities.transcripts import Transcript, catch_up, said, version_of
from counterfoil.app import Agent
from counterfoil.core import lifecycle
from counterfoil.core.calls import run_of
from counterfoil.core.conversation import ModelRefused, ModelUnavailable, Prompt, ToolSpec
from counterfoil.core.runs import End, Run, Thread
from counterfoil.core.values import clip, compact
from counterfoil.core.wire import Next, Request
from counterfoil.ledger import runs
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.tools.builtin import result_read

_IDLE_TURNS = 50  # in a row, with no call reaching a tool
_QUIET_OUTAGES = 3  # failed requests before the run shows as waiting
_LONGEST_RETRY_AFTER = 3600


@dataclass(frozen=True)
class Stage:
    """A thread that is ready for its next turn."""

    run: Run
    thread: Thread
    agent: Agent
    transcript: Transcript
    said: list[str]


async def take(rt: Runtime, request: Request) -> Next:
    version, known = rt.transcripts.take(request["id"])

    def read(tx: RunTransaction) -> Stage | Next | None:
        return _prepare(rt, tx, request, known, version)

    stage = await rt.db.read(read) or await rt.db.write(read)
    assert stage is not None
    if not isinstance(stage, Stage):
        return stage
    model = rt.models[stage.agent.name]
    try:
        reply = await model.ask(_prompt(stage))
    except (ModelUnavailable, ModelRefused) as error:
        fault, cause = error, clip(rt.redact(str(error)), 2000)
        answer = await rt.db.change(stage.run.id, lambda tx: _without_model(tx, stage, fault, cause))
    else:
        budget = rt.app.agents.get(stage.run.agent, stage.agent).budget
        turn = replies.read(stage.run, stage.thread, stage.agent, budget, model.name, reply)
        answer = await rt.db.change(stage.run.id, lambda tx: replies.store(tx, turn))
    if "end" not in answer:
        rt.transcripts.keep(stage.run, stage.thread.id, stage.transcript)
    return answer


def _prepare(
    rt: Runtime, tx: RunTransaction, request: Request, known: Transcript, version: object
) -> Stage | Next | None:
    """None asks for a transaction that can write."""
    thread_id = request["id"]
    if not starts.in_order(tx, run_of(thread_id), request):
        return starts.deal_with(tx, request, rt.settings.task_queue) if tx.writing else None
    run, thread = tx.run, tx.run.threads.get(thread_id)
    if thread is None or thread.end or run.stopping:
        return replies.standing(tx, thread_id)
    transcript = catch_up(tx, thread, known if version == version_of(run) else Transcript())
    if transcript is None:
        return replies.standing(tx, thread_id)
    agent = rt.app.agents.get(thread.agent)
    obstacle = pauses.obstacle(tx, thread_id)
    ending = _ending(rt, run, thread)
    if agent and not (obstacle or ending):
        return Stage(run, thread, agent, transcript, said(tx, thread_id, thread.heard, thread.told))
    if not tx.writing:
        return None
    if obstacle:
        return pauses.wait_at(tx, thread_id, obstacle)
    if ending:
        runs.stop(tx, ending)
        return replies.standing(tx, thread_id)
    why = f"This worker has no agent {thread.agent}. Deploy a worker that has it, or cancel the run"
    return pauses.stuck(tx, thread_id, "agent", why, poll=60)


def _ending(rt: Runtime, run: Run, thread: Thread) -> End | None:
    if thread.id == run.id and not thread.turn and run.agent not in rt.app.entry_agents:
        reason = f"There is no agent {run.agent!r}. Use one of: {', '.join(rt.app.entry_agents)}."
        return End(status="failed", code="unknown_agent", reason=reason)
    if (root := rt.app.agents.get(run.agent)) and (used_up := root.budget.exhausted(run.spent)):
        return End(status="failed", code="budget_exhausted", reason=used_up)
    if thread.idle_turns >= _IDLE_TURNS:
        reason = f"The model took {_IDLE_TURNS} turns in a row in which no call reached a tool."
        return End(status="failed", code="no_progress", reason=reason)
    return None


def _prompt(stage: Stage) -> Prompt:
    return Prompt(
        turn=stage.thread.turn + 1,
        instructions=_instructions(stage.agent),
        tools=_offered(stage),
        history=stage.transcript.exchanges,
        said=stage.said,
    )


def _instructions(agent: Agent) -> str:
    if agent.output is None:
        return agent.instructions
    schema = compact(agent.output.model_json_schema())
    return f"{agent.instructions}\n\nYour final reply must be only a JSON object with this schema: {schema}"


def _offered(stage: Stage) -> list[ToolSpec]:
    return [
        tool.spec
        for tool in stage.agent.catalog.values()
        if tool.permits(stage.run.principal) and (tool is not result_read or stage.run.has_cut_results)
    ]


def _without_model(tx: RunTransaction, stage: Stage, fault: Exception, cause: str) -> Next:
    thread = tx.run.threads.get(stage.thread.id)
    if thread is None or thread.turn != stage.thread.turn or tx.run.stopping:
        return replies.standing(tx, stage.thread.id)
    transient = isinstance(fault, ModelUnavailable)
    if not (transient and thread.outages):
        tx.audit("model_failed", agent=thread.agent, transient=transient)
    if not isinstance(fault, ModelUnavailable):
        return pauses.stuck(tx, thread.id, "model", "The model provider refused the request", cause)
    thread.outages += 1
    pause = max(
        min(fault.retry_after or 0, _LONGEST_RETRY_AFTER), lifecycle.jittered(0.5, 30, thread.outages)
    )
    why = f"The model provider is unavailable (request {thread.outages} failed)"
    quiet = thread.outages < _QUIET_OUTAGES and pause < 10
    return pauses.wait(tx, thread.id, "backoff" if quiet else "outage", why, until=tx.now + pause)
