"""A copy of an app in which no function of the user's tools, hooks or lifespan can run."""

from dataclasses import replace
from decimal import Context, Decimal
from typing import Any

from counterfoil.app import App
from counterfoil.core.budget import Budget
from counterfoil.core.failures import Code, NotApplied, ToolError
from counterfoil.core.settlement import Pending
from counterfoil.core.values import Json, JsonObject, plain
from counterfoil.quality.eval.cases import Case, Error, Stub
from counterfoil.testing.stand_ins import copy_of
from counterfoil.tools.tool import Function, Tool, ToolContext

_MESSAGES = {
    Code.INVALID_ARGUMENTS: "{argument}: the back end does not accept this value.",
    Code.NOT_FOUND: "Nothing matches that {argument}.",
    Code.AMBIGUOUS: "More than one record matches that {argument}.",
    Code.PRECONDITION_FAILED: "The record must be confirmed by its owner first.",
    Code.BUSINESS_RULE_FAILED: "This is not permitted once a record is 90 days old.",
    Code.DUPLICATE: "This has already been done.",
    Code.NOT_AUTHORIZED: "The requester may not do this.",
    Code.APPROVAL_REJECTED: "An approver rejected it: it is not justified.",
    Code.APPROVAL_EXPIRED: "Nobody approved it in time.",
    Code.RATE_LIMITED: "The back end has had too many requests.",
    Code.DEPENDENCY_UNAVAILABLE: "The back end is down.",
    Code.INTERNAL_ERROR: "The tool failed unexpectedly.",
}


def holds(actual: Json, wanted: Json) -> bool:
    """Whether a value is as wanted. An object may have more fields."""
    if isinstance(actual, dict) and isinstance(wanted, dict):
        return all(key in actual and holds(actual[key], value) for key, value in wanted.items())
    if isinstance(actual, list) and isinstance(wanted, list):
        return len(actual) == len(wanted) and all(map(holds, actual, wanted))
    if isinstance(wanted, str) and type(actual) in (int, float, Decimal):  # a Decimal is frozen as a number
        return Decimal(wanted, Context(traps=[])) == Decimal(str(actual))  # other text reads as NaN
    return bool(actual == wanted) and isinstance(actual, bool) == isinstance(wanted, bool)


class Script:
    """What the stubs answer during one trial. It reaches them as `ctx.deps`."""

    def begin(self, case: Case) -> None:
        self._case = case
        self._stubs = {name: list(stubs) for name, stubs in case.stubs.items()}
        self._chosen: dict[str, Stub] = {}  # by call, so that its hooks and its attempts agree
        self._failing: str | None = None

    def stub(self, tool: str, args: JsonObject, ctx: ToolContext) -> Stub:
        left = self._stubs.get(tool, [])
        return self._chosen.get(ctx.call_id) or next((s for s in left if holds(args, s.when)), Stub())

    def answer(self, tool: str, args: JsonObject, ctx: ToolContext) -> Json:
        if tool == self._case.fails and self._failing in (None, ctx.call_id):
            self._failing = ctx.call_id
            raise _raised(self._case.errors[0], args)
        stub = self.stub(tool, args, ctx)
        if stub.once and ctx.call_id not in self._chosen:
            self._stubs[tool].remove(stub)
        self._chosen[ctx.call_id] = stub
        if stub.error:
            raise _raised(stub.error, args)
        return Pending(result=stub.result) if stub.pending else stub.result


def _raised(error: Error, args: JsonObject) -> ToolError:
    usual = _MESSAGES.get(error.code, error.code)  # type: ignore[call-overload]
    message = error.message or usual.replace("{argument}", next(iter(args), "request"))
    return ToolError(error.code, message, applied=False, **error.model_dump(exclude={"code", "message"}))


def stubbed(app: App, max_turns: int) -> App:
    def stub(tool: Tool) -> None:
        tool.source, tool.function = None, _stand_in(tool.name, None)
        tool.hooks = {hook: _stand_in(tool.name, hook) for hook in tool.hooks if hook != "statement"}

    return copy_of(app, lambda agent: replace(agent, budget=Budget(turns=max_turns)), stub, lifespan=None)


def _stand_in(tool: str, hook: str | None) -> Function:
    async def function(args: Any, ctx: ToolContext) -> Any:
        script: Script = ctx.deps
        if hook is None:
            return script.answer(tool, plain(args), ctx)
        if hook in ("resource", "preview"):
            return getattr(script.stub(tool, plain(args), ctx), hook)
        return Pending() if hook == "settlement" else NotApplied()

    return function
