"""A `.settlement` hook from a contract file: it reads a pending write's record, and says what that proves."""

from counterfoil.core.failures import Declined
from counterfoil.core.settlement import Pending
from counterfoil.core.values import Json, JsonObject
from counterfoil.imports.contract_file import Settlement
from counterfoil.imports.references import as_text, at, facts, has
from counterfoil.imports.remote import Remote, hook_arguments, id_in
from counterfoil.tools.success import meets
from counterfoil.tools.tool import Function, ToolContext


def settlement_function(hook: Settlement, owner: Remote, target: Remote) -> Function:
    async def ask_after(args: JsonObject, ctx: ToolContext) -> Json:
        known = facts(args, ctx) | {"reference": id_in(ctx.reference)}
        # The record of a bounce holds an error, which is the answer and no fault of the request.
        reply = await target.send(hook_arguments(hook, known), ctx, relied_on=False)
        record = at(reply.body, hook.at)
        if meets(record, hook.declined):
            said = (as_text(at(record, path)) for path in (*hook.declined, *hook.reason) if has(record, path))
            return Declined(": ".join(words for words in said if words != "null") or "It was declined.")
        return owner.kept(record) or record if meets(record, hook.success) else Pending()

    return ask_after
