"""The model turn. It always answers with where the thread stands now, so a reset just catches up."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from counterfoil.activities import budgets, compaction, pauses, replies, starts, undo
from counterfoil.activities.runtime import Runtime
from counterfoil.activities.transcripts import Transcript, Version, catch_up, said, version_of
from counterfoil.app import Agent
from counterfoil.core import lifecycle
from counterfoil.core.calls import run_of
from counterfoil.core.conversation import ContextOverflow, ModelRefused, ModelUnavailable, Prompt
from counterfoil.core.runs import End, Run, Thread
from counterfoil.core.values import clip
from counterfoil.core.wire import Next, Request
from counterfoil.ledger import runs
from counterfoil.ledger.inbox import proceed
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.tools.builtin import result_read

_IDLE_TURNS = 50  # in a row, with no call reaching a tool
_QUIET_OUTAGES = 3  # failed requests before the run shows as waiting
_LONGEST_RETRY_AFTER = 3600
_OVERFLOWS = 5  # compactions for one turn, before a person is asked


@dataclass(frozen=True)
class Stage:
    """A thread that is ready for its next turn."""

    run: Run
    thread: Thread
    agent: Agent
    transcript: Transcript
    prompt: Prompt


async def take(rt: Runtime, request: Request) -> Next:
    known = rt.transcripts.take(request["id"])

    def read(tx: RunTransaction) -> Stage | Next | None:
        return _prepare(rt, tx, request, known)

    async def commit(change: Callable[[RunTransaction], Next]) -> Next:
        """The database may have been put back while the model was asked. A fresh mark would hide that."""

        def checked(tx: RunTransaction) -> Next:
            if starts.in_order(tx, run_of(request["id"]), request):
                return change(tx)
            return starts.deal_with(tx, request, rt.settings.task_queue)

        return await rt.db.write(checked)

    stage = await rt.db.glance(read) or await rt.db.write(read)
    assert stage is not None
    if not isinstance(stage, Stage):
        return stage
    model, began = rt.models[stage.agent.name], time.monotonic()
    try:
        reply = await model.ask(stage.prompt)
    except (ModelUnavailable, ModelRefused) as error:
        fault, cause = error, clip(rt.redact(str(error)), 2000)
        answer = await commit(lambda tx: _without_model(tx, stage, fault, cause))
    else:
        turn = replies.read(stage.run, stage.thread, stage.agent, model.name, time.monotonic() - began, reply)
        answer = await commit(lambda tx: replies.store(rt.app, tx, turn))
    if "end" not in answer:
        rt.transcripts.keep(stage.run, stage.thread, stage.transcript)
    return answer


def _prepare(
    rt: Runtime, tx: RunTransaction, request: Request, known: dict[Version, Transcript]
) -> Stage | Next | None:
    """None asks for a transaction that can write."""
    thread_id = request["id"]
    if not starts.in_order(tx, run_of(thread_id), request):
        return starts.deal_with(tx, request, rt.settings.task_queue) if tx.writing else None
    run, thread = tx.run, tx.run.threads.get(thread_id)
    if thread is None or thread.end or run.stopping:
        return replies.standing(tx, thread_id)
    if run.undoes:
        return _prepare_undo(rt, tx, thread) if tx.writing else None
    transcript = catch_up(tx, thread, known.get(version_of(run, thread)))
    if transcript is None:
        return replies.standing(tx, thread_id)
    agent = rt.app.agents.get(thread.agent)
    obstacle = pauses.obstacle(tx, thread_id)
    ending = _ending(rt, run, thread)
    if agent and not (obstacle or ending):
        return _fitted(rt, tx, _stage(tx, thread, agent, transcript))
    if not tx.writing:
        return None
    if obstacle:
        return pauses.wait_at(tx, thread_id, obstacle)
    if ending:
        if ending[0].id == run.id:
            runs.stop(tx, ending[1])
        else:  # a sub-agent's own budget: its parent is told, and carries on
            thread.end = ending[1]
            proceed(tx, thread_id)
        return replies.standing(tx, thread_id)
    why = f"This worker has no agent {thread.agent}. Deploy a worker that has it, or cancel the run"
    return pauses.stuck(tx, thread_id, "agent", why, poll=60)


def _prepare_undo(rt: Runtime, tx: RunTransaction, thread: Thread) -> Next:
    if any(not call.ended for call in tx.calls_of(thread.id, thread.turn)):
        return replies.standing(tx, thread.id)
    if obstacle := pauses.obstacle(tx, thread.id):
        return pauses.wait_at(tx, thread.id, obstacle)
    return undo.take_turn(rt.app, tx, thread)


def _ending(rt: Runtime, run: Run, thread: Thread) -> tuple[Thread, End] | None:
    """The thread that cannot go on, this one or one above it, and why."""
    root = run.threads[run.id]
    if thread is root and not thread.turn and run.agent not in rt.app.entry_agents:
        reason = f"There is no agent {run.agent!r}. Use one of: {', '.join(rt.app.entry_agents)}."
        return root, End(status="failed", code="unknown_agent", reason=reason)
    for owner, budget, spent in budgets.binding(rt.app, run, thread):
        if used_up := budget.exhausted(spent):
            return owner, End(status="failed", code="budget_exhausted", reason=used_up)
    if thread.idle_turns >= _IDLE_TURNS:
        reason = f"The model took {_IDLE_TURNS} turns in a row in which no call reached a tool."
        return root, End(status="failed", code="no_progress", reason=reason)
    return None


def _stage(tx: RunTransaction, thread: Thread, agent: Agent, transcript: Transcript) -> Stage:
    pages = tx.run.has_cut_results or thread.compactions
    prompt = Prompt(
        turn=thread.turn + 1,
        instructions=agent.briefing,
        tools=[
            tool.spec
            for tool in agent.catalog.values()
            if tool.permits(tx.run.principal) and (tool is not result_read or pages)
        ],
        history=transcript.exchanges,
        said=said(tx, thread.id, thread.heard, thread.told),
        preface=transcript.compaction.preface,
    )
    return Stage(tx.run, thread, agent, transcript, prompt)


def _fitted(rt: Runtime, tx: RunTransaction, stage: Stage) -> Stage | None:
    window = stage.agent.context_window or rt.models[stage.agent.name].context_window
    room = compaction.room_in_window(stage.prompt, stage.transcript, window)
    if room is None:
        return stage
    if not tx.writing:
        return None
    if not compaction.shrink(tx, stage.thread, stage.transcript, room):
        return stage  # the provider has the last word
    transcript = catch_up(tx, stage.thread, None)
    assert transcript
    return _stage(tx, stage.thread, stage.agent, transcript)


def _without_model(tx: RunTransaction, stage: Stage, fault: Exception, cause: str) -> Next:
    thread = tx.run.threads.get(stage.thread.id)
    if thread is None or thread.turn != stage.thread.turn or tx.run.stopping:
        return replies.standing(tx, stage.thread.id)
    if isinstance(fault, ContextOverflow):
        if thread.compactions != stage.thread.compactions or _make_room(tx, thread, stage):
            return pauses.done(tx)
        thread.overflows = 0
        cause += " Its context cannot be made smaller. Use a model with a larger window, or a shorter task."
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


def _make_room(tx: RunTransaction, thread: Thread, stage: Stage) -> bool:
    room = compaction.room_after_overflow(stage.prompt, stage.transcript, thread.overflows)
    thread.overflows += 1
    return thread.overflows <= _OVERFLOWS and compaction.shrink(tx, thread, stage.transcript, room)
