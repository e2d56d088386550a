"""An imported tool's function, and its hooks, which are calls to other tools of the same file."""

from contextlib import suppress
from dataclasses import dataclass

from counterfoil.core.contract import Contract
from counterfoil.core.failures import Code, Declined, NotApplied, ToolError
from counterfoil.core.values import Json, JsonObject
from counterfoil.imports.arguments import SchemaArguments
from counterfoil.imports.contract_file import Entry, Hook, Reconciler
from counterfoil.imports.references import (
    REFERENCE,
    Missing,
    as_text,
    at,
    facts,
    keep,
    references,
    resolve,
)
from counterfoil.imports.server import Request, Server
from counterfoil.tools.arguments import InvalidArguments
from counterfoil.tools.tool import Function, ToolContext

_MORE_PAGES = ("has_more", "hasMore", "next", "next_cursor", "nextCursor", "next_page", "nextPageToken")


@dataclass
class Remote:
    server: Server
    origin: str
    entry: Entry
    arguments: SchemaArguments
    contract: Contract | None = None  # known once the tool is built

    @property
    def fills_key(self) -> bool:
        return "idempotency_key" in references(self.entry.fill)

    async def call(self, args: JsonObject, ctx: ToolContext) -> Json:
        return self.kept(await self.send(args, ctx))

    def kept(self, result: Json) -> Json:
        return (keep(result, self.entry.keep) or {}) if self.entry.keep else result

    async def send(self, args: JsonObject, ctx: ToolContext) -> Json:
        assert self.contract
        try:
            complete = self.arguments.for_server(args | resolve(self.entry.fill, facts(args, ctx)))
        except Missing as missing:
            code = Code.NOT_AUTHORIZED if str(missing).startswith("principal") else Code.PRECONDITION_FAILED
            raise ToolError(code, f"This tool needs {missing}, and this call has none.") from None
        except InvalidArguments as error:
            raise ToolError(Code.INVALID_ARGUMENTS, str(error)) from None
        request = Request(
            name=self.origin,
            args=complete,
            write=self.contract.writes,
            key=ctx.idempotency_key,
            keyed=self.fills_key,
            seconds=self.contract.timeout.total_seconds(),
            errors=self.entry.errors,
        )
        return await self.server.call(request)


def hook_function(hook: Hook, owner: Remote, target: Remote) -> Function:
    async def call_target(args: JsonObject, ctx: ToolContext) -> Json:
        result = await target.call(_arguments(hook, facts(args, ctx)), ctx)
        try:
            return at(result, hook.at)
        except Missing:
            if target.entry.side_effect != "read":  # the undo has happened, whatever it returned
                return result
            raise ToolError(Code.NOT_FOUND, f"{hook.tool} returned no {hook.at}.") from None

    async def reconcile(args: JsonObject, ctx: ToolContext) -> Json:
        assert isinstance(hook, Reconciler)
        known = facts(args, ctx)
        try:
            result = await target.send(_arguments(hook, known), ctx)
        except ToolError as error:
            if error.code is Code.NOT_FOUND and hook.not_found == "not_applied":
                return NotApplied()
            raise
        try:
            record = _find(hook, resolve(hook.where, known), result)
        except Missing as missing:
            raise _cannot_tell(hook, f"there is no {missing}") from None
        if record is None:
            return NotApplied()
        if hook.declined and _matches(record, hook.declined):
            return Declined()
        return owner.kept(record)

    return reconcile if isinstance(hook, Reconciler) else call_target


def _arguments(hook: Hook, known: JsonObject) -> JsonObject:
    """An argument that the call left out is left out of the hook's call too."""
    found = {}
    for name, template in hook.args.items():
        try:
            found[name] = resolve(template, known)
        except Missing as missing:
            if not (str(missing).startswith("args.") and REFERENCE.fullmatch(str(template))):
                raise ToolError(
                    Code.PRECONDITION_FAILED, f"{hook.tool} needs {missing}, which is missing."
                ) from None
    return found


def _find(hook: Reconciler, wanted: JsonObject, result: Json) -> Json:
    """The call's record, or None where the answer rules one out. Anything less raises."""
    found = at(result, hook.at)
    records = found if isinstance(found, list) else [found]
    matches = [record for record in records if _matches(record, wanted)]
    if len(matches) > 1:
        raise _cannot_tell(hook, f"{len(matches)} records match")
    if matches:
        return matches[0]
    for path in wanted:
        # A field that no record has is more likely misspelt than unset.
        if records and not any(_has(record, path) for record in records):
            raise Missing(path)
    for holder in (result, at(result, hook.at.rpartition(".")[0])):
        if isinstance(found, list) and isinstance(holder, dict) and any(map(holder.get, _MORE_PAGES)):
            raise _cannot_tell(hook, "its answer has more pages")
    return None


def _has(record: Json, path: str) -> bool:
    with suppress(Missing):
        at(record, path)
        return True
    return False


def _matches(record: Json, wanted: JsonObject) -> bool:
    # As text, since forms and metadata turn 7 into "7".
    return all(
        _has(record, path) and (at(record, path) == value or as_text(at(record, path)) == as_text(value))
        for path, value in wanted.items()
    )


def _cannot_tell(hook: Reconciler, why: str) -> ToolError:
    return ToolError(Code.UNCERTAIN, f"{hook.tool} does not tell whether the call took effect: {why}.")
