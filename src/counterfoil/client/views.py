"""What clients are shown of runs, calls and items."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from counterfoil.client.amounts import MoneyView, money_of, money_view
from counterfoil.client.files import FileView, file_view
from counterfoil.client.repeats import RepeatView, may_see_call, repeat_view
from counterfoil.core import quorum
from counterfoil.core.budget import Spent
from counterfoil.core.calls import HOLDING, Call, Effect, Finding, State
from counterfoil.core.inputs import INVALID_INPUT
from counterfoil.core.items import Discrepancy, Item, ItemState, Kind, Shown, Unsettled
from counterfoil.core.principal import Principal
from counterfoil.core.runs import Run, Status, WaitKind
from counterfoil.core.sources import Source
from counterfoil.core.values import Json, JsonObject, clip, loads
from counterfoil.ledger import actions, answers, inputs, restores, runs, summaries
from counterfoil.store import files, listing, twins
from counterfoil.store.inputs import REFUSAL
from counterfoil.store.run_transaction import RunTransaction

_TASK_BYTES_IN_ITEM = 2_000


class AttemptView(BaseModel):
    started: datetime
    deadline: datetime
    exited: datetime | None
    effect: Effect | None
    code: str | None
    ruled_out: bool
    assumed: bool


class LookupView(BaseModel):
    began: datetime
    finding: Finding


class ReportView(BaseModel):
    succeeded: bool
    reason: str
    by: str | None  # None from the tool's own hook
    at: datetime | None  # by the back end's clock


class WaitView(BaseModel):
    kind: WaitKind
    why: str
    since: datetime
    until: datetime | None
    item_id: str | None


class TwinView(BaseModel):
    """The same caller's write with the same arguments, which took effect or is pending."""

    id: str
    state: State
    proposed_at: datetime
    edited: bool  # an approver changed its arguments first


class CallView(BaseModel):
    id: str
    run_id: str
    tool: str
    args: JsonObject
    money: MoneyView | None
    state: State
    code: str | None
    message: str | None  # of its failure or, while it is unsettled, of its latest
    writes: bool
    dry_run: bool
    turn: int
    answer: Json  # what the model was told, in which a large result is cut
    result: Json  # whole, or else None with `result_omitted`
    untrusted: list[str]  # the fields of the result that outsiders wrote, at any depth; `*` is all of it
    result_omitted: bool  # too large for a list of calls, or to keep
    waiting: WaitView | None
    key: str | None
    attempts: list[AttemptView]
    lookups: list[LookupView]
    reports: list[ReportView]  # of its settlement
    echo_of: str | None
    duplicate_of: str | None  # the call that had already done this, if the viewer may see it
    undoes: str | None
    proposed_at: datetime
    ended_at: datetime | None
    reference: str | None  # the back end's name for a write that is or was pending
    accepted_at: datetime | None
    settled_at: datetime | None
    reversed_at: datetime | None
    # These two are filled in only where a gateway's call is shown alone.
    twin: TwinView | None = None  # of a write with no key, which may be a retry of that one
    maybe_sent: bool = False  # a restore may have lost an attempt of it


class RunBrief(BaseModel):
    id: str
    agent: str
    principal: Principal
    on_behalf_of: str | None
    labels: dict[str, str]
    is_session: bool  # its `agent` is then a gateway
    status: Status
    code: str | None
    reason: str | None
    waiting: list[WaitView]
    started_at: datetime
    ended_at: datetime | None
    spent: Spent


class RunView(RunBrief):
    task: str
    input: JsonObject | None
    untrusted_input: list[str]  # the names of its fields that an outsider wrote
    output: Json  # the final text or, with `Agent(output=...)`, the validated object
    summary: str
    calls: list[CallView]
    unsuccessful_writes: list[CallView]
    pending_writes: list[CallView]
    files: list[FileView]


class NeedView(BaseModel):
    roles: list[str]  # more than one once it has escalated
    quorum: int
    votes: int
    reasons: list[str]


class VoteView(BaseModel):
    by: Principal
    at: datetime


class ItemView(BaseModel):
    id: str  # names the revision too, once there is more than one
    kind: Kind
    state: ItemState
    run_id: str
    call_id: str | None
    agent: str
    requester: Principal
    on_behalf_of: str | None
    task: str
    input: JsonObject | None  # the run's
    untrusted_input: list[str]
    labels: dict[str, str]
    why: str
    tool: str | None
    args: JsonObject
    preview: Json
    files: list[FileView]  # those that its call names, or else the latest of its run
    money: MoneyView | None
    sources: dict[str, Source]  # where each argument came from
    previous: Shown | None
    previous_money: MoneyView | None
    repeats: str | None  # the earlier call that it may repeat, if the viewer may see that
    repeat: RepeatView | None
    revision: int
    needs: list[NeedView]
    votes: list[VoteView]
    confirmer: str | None  # of a confirmation: the one person who can give it
    roles: list[str]
    notice: bool
    unsettled: Unsettled | None
    discrepancy: Discrepancy | None
    fault: str | None
    opened_at: datetime
    expires_at: datetime | None
    call: CallView | None  # of an uncertain item: its key, attempts and look-ups


class Receipt(BaseModel):
    """`queued`: no worker has recorded the decision yet. It waits in Temporal, and counts once."""

    id: str
    item_id: str
    state: Literal["recorded", "queued"]


def call_view(run: Run, call: Call, answer: str | None = None) -> CallView:
    """A call, with its result if that fitted in its answer."""
    told, waiting = loads(answer) if answer else None, run.waiting.get(call.id)
    settled_since = call.accepted_at and call.state is State.SUCCEEDED
    cut = bool(told and (told.get("truncated") or settled_since))
    fields = {
        "code": call.failure.code if call.failure and call.ended else None,
        "message": call.failure.message if call.failure and call.state is not State.SUCCEEDED else None,
        "money": money_of(call),
        "answer": told,
        "duplicate_of": None,
        "result": told.get("result") if told and not (cut or call.failure) else None,
        "result_omitted": cut,
        "untrusted": call.marked,
        "waiting": waiting and vars(waiting),
        "reports": [vars(each) | {"by": each.by and each.by.id} for each in call.reports],
        "attempts": [vars(each) for each in call.attempts],
        "lookups": [vars(each) for each in call.lookups],
    }
    return CallView.model_validate(vars(call) | fields)


def whole_call_view(tx: RunTransaction, call: Call) -> CallView:
    """A call of the transaction's run, with its whole result, as its requester may see it."""
    view = _with_whole_result(tx, call_seen_by(tx, None, call, tx.answer(call.id) if call.ended else None))
    if tx.run.session and call.writes:
        _add_what_its_record_omits(tx, call, view)
    return view


def _add_what_its_record_omits(tx: RunTransaction, call: Call, view: CallView) -> None:
    """A caller who lost a reply knows only the id of its retry, and must learn the truth from that."""
    view.maybe_sent = not call.ended and restores.was_open_in_backup(tx, call)
    first = tx.get(Call, call.echo_of) if call.echo_of and call.state is State.SUCCEEDED else None
    if first and first.state is State.REVERSED:
        view.state = State.REVERSED
    if call.keyless and call.state not in HOLDING and (twin := twins.latest_with_effect(tx, call)):
        view.twin = TwinView.model_validate(vars(twin) | {"edited": bool(twin.edited_by)})


def call_seen_by(
    tx: RunTransaction, viewer: listing.Viewer | None, call: Call, answer: str | None = None
) -> CallView:
    """A call of the transaction's run, which names the call that it duplicates if the viewer may see that."""
    view = call_view(tx.run, call, answer)
    if call.duplicate_of and may_see_call(tx, viewer or tx.run.principal, call.duplicate_of):
        view.duplicate_of = call.duplicate_of
    return view


def _with_whole_result(tx: RunTransaction, view: CallView) -> CallView:
    if view.result_omitted:
        view.result = answers.result_of(tx, view.echo_of or view.id)
        view.result_omitted = view.result is None and not view.accepted_at
    return view


def _brief(run: Run) -> dict[str, Any]:
    end = run.end
    waiting = [vars(each) for each in run.waiting.values()]
    return vars(run) | {
        "code": end and end.code,
        "reason": end.reason or None if end else None,
        "waiting": waiting,
        "is_session": run.session is not None,
    }


def _started_with(tx: RunTransaction, run: Run | None) -> dict[str, Any]:
    assert run
    untrusted = run.input.untrusted if run.input else []
    return {"input": inputs.shown(tx, run), "untrusted_input": untrusted, "labels": run.labels}


def run_brief(run: Run) -> RunBrief:
    return RunBrief.model_validate(_brief(run))


def run_view(
    tx: RunTransaction,
    last_calls: int | None = None,
    *,
    whole_results: bool = False,
    viewer: listing.Viewer | None = None,
) -> RunView:
    """The transaction's run. With no `viewer`, it names only those other runs that are its requester's."""
    run = tx.run
    calls = [
        call_seen_by(tx, viewer, call, answer) for call, answer in listing.calls_with_answers(tx, last_calls)
    ]
    if whole_results:
        calls = [_with_whole_result(tx, call) for call in calls]
    unfinished = listing.unfinished_writes(tx)
    shown = {call.id: call for call in calls}
    output = tx.text(runs.output_name(run.id)) if run.status == "completed" else None
    fields = {
        "task": runs.task_of(tx, run.id) or "",
        **_started_with(tx, run),
        "output": output and loads(output),
        "summary": summaries.summary(tx, unfinished),
        "calls": calls,
        "pending_writes": [
            shown.get(call.id) or call_view(run, call) for call in unfinished if call.state is State.PENDING
        ],
        "files": list(map(file_view, files.of_run(tx))),
        "unsuccessful_writes": [
            shown.get(call.id) or call_seen_by(tx, viewer, call) for call in unfinished if call.unsuccessful
        ],
    }
    if run.end and run.end.code == INVALID_INPUT:
        fields["reason"] = tx.text(REFUSAL) or run.end.reason
    return RunView.model_validate(_brief(run) | fields)


def item_view(tx: RunTransaction, item: Item, viewer: listing.Viewer | None = None) -> ItemView:
    repeat = repeat_view(tx, item, viewer)
    filled = quorum.counts(item)
    needs = [
        {"roles": quorum.roles_for(item, need), "votes": filled[need.role], **vars(need)}
        for need in item.requirements
    ]
    call = tx.get(Call, item.subject) if item.kind == "uncertain" else None
    run = call and tx.get(Run, call.run_id)
    fields = {
        "id": item.reference,
        "task": clip(runs.task_of(tx, item.run_id) or "", _TASK_BYTES_IN_ITEM),
        **_started_with(tx, tx.get(Run, item.run_id)),
        "repeats": item.repeats if repeat and repeat.earlier else None,
        "repeat": repeat,
        "money": money_of(call) if call else money_view(item.denomination, item.args, item.preview),
        "previous_money": item.previous
        and money_view(item.denomination, item.previous.args, item.previous.preview),
        "needs": needs,
        "confirmer": item.confirmer if item.confirmation else None,
        "files": list(map(file_view, files.among(tx.open(item.run_id), item.files) if item.files else ())),
        "votes": [vars(vote) for vote in item.votes],
        "expires_at": quorum.expires_at(item),
        "call": call_view(run, call) if run and call else None,
    }
    return ItemView.model_validate(vars(item) | fields)


def open_items(
    tx: RunTransaction,
    *,
    who: Principal | None,
    viewer: listing.Viewer | None = None,
    after: str | None = None,
    limit: int | None = None,
    **wanted: str | None,
) -> list[Item]:
    """Oldest first. With `who`, only those that this person may act on."""
    found: list[Item] = []
    last, size = after and after.partition(".")[0], limit
    while page := listing.find_items(tx, who=who, viewer=viewer, after=last, limit=size, **wanted):
        found += [item for item in page if who is None or actions.may_act(item, who)]
        if size is None or limit is None or len(page) < size or len(found) >= limit:
            break
        last, size = page[-1].id, size * 2
    return found[:limit]
