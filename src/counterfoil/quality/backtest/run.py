"""Putting every recorded decision to a candidate policy."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel, computed_field

from counterfoil.app import App
from counterfoil.client import Client
from counterfoil.core.decision import Decision, Plan, PolicyFault
from counterfoil.core.errors import Refused
from counterfoil.core.values import JsonObject, compact, plural
from counterfoil.gate.history import Watched
from counterfoil.policies.engine import open_policy
from counterfoil.policies.policy import Policy
from counterfoil.quality.backtest import history, recorded
from counterfoil.quality.backtest.recorded import NO_SOURCES, Recorded
from counterfoil.quality.backtest.terms import Terms
from counterfoil.quality.backtest.usage import PastUsage
from counterfoil.quality.report import Report
from counterfoil.store.decisions import count_decisions, last_plans

Kind = Literal[
    "newly_denied",
    "newly_allowed",
    "more_approvals",
    "fewer_approvals",
    "other_retries",
    "fault",
    "not_judged",
]
KINDS: tuple[Kind, ...] = get_args(Kind)

_PAGE = 2400
_RETRY_TERMS = ("max_attempts", "on_uncertain", "on_exhausted", "resolver_roles")


class Change(BaseModel):
    kind: Kind
    call: str
    tool: str
    why: str


class BacktestReport(Report):
    decisions: int = 0
    usage_rebuilt: int = 0  # decisions whose usage was taken from the ledger
    allowed: list[Kind]  # the kinds of change that do not fail
    changes: list[Change]  # one of each kind for a call, however often it was decided

    @computed_field  # type: ignore[prop-decorator]
    @property
    def counts(self) -> dict[Kind, int]:
        counts = Counter(change.kind for change in self.changes)
        return {kind: counts[kind] for kind in KINDS}

    def fails(self) -> bool:
        return any(change.kind not in self.allowed for change in self.changes)

    def lines(self) -> Iterator[str]:
        counts = {kind: count for kind, count in self.counts.items() if count}
        for kind, count in counts.items():
            changes = [change for change in self.changes if change.kind == kind]
            tools = ", ".join(f"{tool} {n:,}" for tool, n in Counter(c.tool for c in changes).most_common())
            yield f"{kind}: {plural(count, 'call')} ({tools})"
            yield from (f"    {change.call}  {change.tool}  {change.why}" for change in changes[:10])
            if count > 10:
                yield f"    ... and {count - 10:,} more; --json lists them all."
        if self.usage_rebuilt:
            yield f"Usage was rebuilt from the ledger for {plural(self.usage_rebuilt, 'decision')}."
        summary = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
        yield f"{plural(self.decisions, 'decision')}: {summary or 'nothing would change'}."


def own_opa(app: App | None, folders: Sequence[Path], client: Client) -> AbstractAsyncContextManager[Policy]:
    """These rules and no others, whatever OPA and shadow policy the deployment uses."""
    settings = client.settings.model_copy(update={"opa_url": None, "shadow_policies": None})
    if app is None:
        return open_policy(None, folders, settings)
    return open_policy(list(app.tools.values()), folders, settings, agents=app.owners)


async def backtest(
    client: Client,
    app: App,
    policies: str | Path | Sequence[str | Path],
    *,
    since: datetime | None = None,
    allow: Collection[str] = (),
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> BacktestReport:
    if unknown := set(allow) - set(KINDS):
        raise Refused(f"{min(unknown)!r} is not a kind of change. Use one of: {', '.join(KINDS)}.")
    folders = [
        Path(each).resolve() for each in ([policies] if isinstance(policies, str | Path) else policies)
    ]
    report = BacktestReport(allowed=[kind for kind in KINDS if kind in allow], changes=[])
    changes: dict[tuple[str, Kind], Change] = {}
    async with own_opa(app, folders, client) as policy:
        replay = _Replay(client, app, policy, await recorded.paths_read(folders))
        total, done = await client.db.read(count_decisions), 0
        async for page in _pages(client):
            recent = [each for each in page if since is None or each.at >= since.timestamp()]
            for old, kind, why in await replay.changes(recent):
                changes.setdefault((old.call, kind), Change(kind=kind, call=old.call, tool=old.tool, why=why))
            report.decisions += len(recent)
            done += len(page)
            progress(done, max(total, done))
    if not report.decisions:
        fix = "Give an earlier --since." if total else "Check COUNTERFOIL_HOME or COUNTERFOIL_DATABASE_URL."
        raise Refused(f"There are no recorded decisions to test. {fix}")
    report.changes, report.usage_rebuilt = [*changes.values(), *replay.retried.values()], replay.usage_rebuilt
    return report


async def _pages(client: Client) -> AsyncIterator[list[Recorded]]:
    """Each page is read while OPA works on the one before."""

    def read(after: recorded.Position) -> asyncio.Task[list[Recorded]]:
        return asyncio.create_task(client.db.read(lambda tx: recorded.page(tx, after, _PAGE)))

    coming = read(("", 0))
    while page := await coming:
        coming = read(page[-1].position)
        yield page


class _Replay:
    def __init__(self, client: Client, app: App, policy: Policy, reads: set[recorded.InputPath]) -> None:
        self.usage_rebuilt = 0
        self.retried: dict[str, Change] = {}  # by call; only its last decision counts
        self._client, self._policy, self._reads = client, policy, reads
        by_party = any(path[:2] in ((), ("usage",), ("usage", "party")) for path in reads)
        self._reads_to_rebuild = reads | {("party",)} if by_party else reads
        by_tenant = any(path[:2] in ((), ("usage",), ("usage", "tenant")) for path in reads)
        self._scopes = ["tool", "tenant"] if by_tenant else ["tool"]  # 0.1.0 recorded no tenant's usage
        self._terms = Terms(app)
        self._watched = Watched.of(policy.on_demand, [tool.contract for tool in app.tools.values()])
        self._usage: PastUsage | None = None

    async def changes(self, page: list[Recorded]) -> list[tuple[Recorded, Kind, str]]:
        found: list[tuple[Recorded, Kind, str]] = []
        ready = []
        for old in page:
            if obstacle := await self._prepare(old):
                found.append((old, "not_judged", obstacle))
            else:
                ready.append(old)
        if self._watched:
            await self._client.db.read(lambda tx: history.restore(tx, ready, self._watched))
        outcomes, plans = await asyncio.gather(
            self._policy.decide_many(old.input for old in ready if old.input),
            self._client.db.read(lambda tx: last_plans(tx, {each.call for each in ready})),
        )
        for old, new in zip(ready, outcomes, strict=True):
            if isinstance(new, PolicyFault) and new.transient:
                raise Refused(f"{new} Run the backtest again.")
            found += [(old, kind, why) for kind, why in _differences(old, new)]
            self.retried.pop(old.call, None)
            if isinstance(new, PolicyFault) or new.verdict == "deny":
                continue
            if why := _retries(plans.get(old.call), new.plan):
                self.retried[old.call] = Change(kind="other_retries", call=old.call, tool=old.tool, why=why)
        return found

    async def _prepare(self, old: Recorded) -> str | None:
        """Complete the decision's input, or say why it cannot be judged."""
        if old.input is None:
            return "Its run has been erased."
        windows = self._policy.usage_windows
        self._terms.apply_to(old.input)
        seen: JsonObject = dict(old.input["usage"])
        lacks_usage = any(not windows <= seen.get(scope, {}).keys() for scope in self._scopes)
        reads = self._reads_to_rebuild if lacks_usage else self._reads
        if history.lacks_latest(old.input, self._watched):
            reads = reads | {("party",)}
        if hidden := old.hidden_from(reads):
            return f"The rules can read {', '.join(hidden)}, which the audit trail holds only as a digest."
        if old.lacks_sources(self._reads):
            return NO_SOURCES
        old.input.setdefault("sources", {})  # for rules that pass `input` around, and never name them
        if lacks_usage:
            self._usage = self._usage or await self._client.db.read(lambda tx: PastUsage(tx, self._terms))
            self._usage.fill(old.input, old.at, windows)
            self.usage_rebuilt += old.input["tool"]["side_effect"] != "read"
        return None


def _differences(old: Recorded, new: Decision | PolicyFault) -> Iterator[tuple[Kind, str]]:
    if isinstance(new, PolicyFault):
        yield "fault", str(new)
        return
    needs = {need.role: need.quorum for need in new.requirements}
    if new.verdict == "deny":
        if old.verdict != "deny":
            yield "newly_denied", " ".join(reason.message for reason in new.reasons)
    elif old.verdict == "deny":
        yield "newly_allowed", f"It was denied ({', '.join(old.codes)}), and would need {in_words(needs)}."
    elif needs != old.needs:
        why = f"It needed {in_words(old.needs)}, and would need {in_words(needs)}."
        if Counter(needs) - Counter(old.needs):
            yield "more_approvals", why
        if Counter(old.needs) - Counter(needs):
            yield "fewer_approvals", why
    elif (new.confirmation is not None) != _was_to_be_confirmed(old):
        if new.confirmation:
            yield "more_approvals", "It would need the requester's confirmation."
        else:
            yield "fewer_approvals", "It would no longer need the requester's confirmation."
    elif new.verdict != old.verdict:  # as when a rule excludes an approver, or asks for a verified one
        stricter = new.verdict == "needs_approval"
        why = f"The votes that it had would {'no longer' if stricter else 'now'} be enough."
        yield "more_approvals" if stricter else "fewer_approvals", why


def _was_to_be_confirmed(old: Recorded) -> bool:
    return old.verdict == "needs_confirmation" or bool(old.input and old.input["call"]["confirmed"])


def _retries(old: JsonObject | None, plan: Plan) -> str:
    new = plan.model_dump(mode="json")
    return " ".join(
        f"{term} was {compact(old[term])}, and would be {compact(new[term])}."
        for term in _RETRY_TERMS
        if old and old[term] != new[term]
    )


def in_words(needs: dict[str, int]) -> str:
    return " and ".join(f"{quorum} {role}" for role, quorum in sorted(needs.items())) or "no approval"
