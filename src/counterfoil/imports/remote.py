"""An imported tool's function, and its hooks, which are calls to other tools of the same file."""

from dataclasses import dataclass

from counterfoil.core.contract import Contract
from counterfoil.core.failures import Code, ToolError
from counterfoil.core.values import Json, JsonObject
from counterfoil.imports.arguments import SchemaArguments
from counterfoil.imports.contract_file import Entry, Hook
from counterfoil.imports.references import REFERENCE, Missing, at, facts, keep, references, resolve
from counterfoil.imports.server import Request, Server
from counterfoil.tools.arguments import InvalidArguments
from counterfoil.tools.http import action_of
from counterfoil.tools.replies import Expectations, Reply
from counterfoil.tools.tool import Function, ToolContext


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

    @property
    def action(self) -> str:
        route = self.server.reviewed[self.origin].http
        return f"{self.origin} {action_of(route.method, route.path)}" if route else self.origin

    async def call(self, args: JsonObject, ctx: ToolContext) -> Json:
        # `keep` would hide a refusal from the model.
        return self.kept((await self.send(args, ctx, relied_on=bool(self.entry.keep))).body)

    def kept(self, result: Json) -> Json:
        return (keep(result, self.entry.keep) or {}) if self.entry.keep else result

    async def send(
        self, args: JsonObject, ctx: ToolContext, *, relied_on: bool, url: str | None = None
    ) -> Reply:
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
            key=ctx.idempotency_key,
            keyed=self.fills_key,
            seconds=self.contract.timeout.total_seconds(),
            expected=self.expectations(complete, relied_on=relied_on),
            url=url,
        )
        return await self.server.call(request)

    def expectations(self, sent: JsonObject, *, relied_on: bool) -> Expectations:
        assert self.contract
        return Expectations(
            write=self.contract.writes,
            success=self.entry.success,
            pending=self.entry.pending,
            reference=self.entry.reference,
            errors=self.entry.errors,
            sent=sent,
            action=self.action,
            relied_on=relied_on,
            trusts_text=self.server.flags_errors and self.entry.side_effect != "financial",
        )


def hook_function(hook: Hook, target: Remote) -> Function:
    async def call_target(args: JsonObject, ctx: ToolContext) -> Json:
        reply = await target.send(hook_arguments(hook, facts(args, ctx)), ctx, relied_on=True)
        result = target.kept(reply.body)
        try:
            return at(result, hook.at)
        except Missing:
            if target.entry.side_effect != "read":  # the undo has happened, whatever it returned
                return result
            raise ToolError(Code.NOT_FOUND, f"{hook.tool} returned no {hook.at}.") from None

    return call_target


def hook_arguments(hook: Hook, known: JsonObject) -> JsonObject:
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
