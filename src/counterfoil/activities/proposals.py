"""Turning what the model proposed into calls: parsed strictly and once, then frozen."""

from difflib import get_close_matches

from counterfoil.app import Agent
from counterfoil.core.calls import Call, call_id
from counterfoil.core.contract import TOOL_NAME
from counterfoil.core.conversation import Proposal
from counterfoil.core.failures import Code, Failure
from counterfoil.core.runs import Run, Thread
from counterfoil.core.values import Json, JsonObject, canonical, digest
from counterfoil.tools.arguments import InvalidArguments, parse
from counterfoil.tools.builtin import Builtin
from counterfoil.tools.tool import DRY_RUN, Tool

UNKNOWN_TOOL = "(unknown)"


def propose(
    run: Run, thread: Thread, agent: Agent, position: int, proposal: Proposal, *, truncated: bool
) -> tuple[Call, Failure | None]:
    """A call for the thread's next turn, and the reason to reject it at once, if there is one."""
    tool = agent.catalog.get(proposal.tool)
    call = _next_call(
        run, thread, position, proposal.tool if TOOL_NAME.fullmatch(proposal.tool) else UNKNOWN_TOOL
    )
    if tool is None:
        offered = [name for name, each in agent.catalog.items() if each.permits(run.principal)]
        return call, Failure(
            code=Code.NOT_FOUND,
            reason="unknown_tool",
            message=f"There is no tool named {proposal.tool[:100]!a}.",
            next_action="Use one of the tools that you were given.",
            suggested_tool=next(iter(get_close_matches(call.tool, offered, 1)), None),
        )
    describe(call, tool)
    try:
        if truncated:
            raise InvalidArguments("The reply was cut off, so the call may be incomplete. Send less at once.")
        given = parse(proposal.arguments)
        if "preview" in tool.hooks:
            if not isinstance(dry_run := given.pop(DRY_RUN, True), bool):
                raise InvalidArguments(f"{DRY_RUN}: must be true or false.")
            if dry_run:
                call.dry_run, call.writes, call.ordered = True, False, False
        freeze(run, call, tool, given)
    except InvalidArguments as error:
        if not tool.permits(run.principal):  # its schema is not for this model to learn
            return call, Failure(code=Code.NOT_AUTHORIZED, message=f"You may not use {tool.name}.")
        return call, Failure(code=Code.INVALID_ARGUMENTS, message=str(error))
    return call, None


def propose_undo(run: Run, thread: Thread, tool: Tool, write: Call) -> Call:
    """With the write's own arguments, as they were frozen. Equal writes each get their own undo."""
    call = _next_call(run, thread, 1, tool.name)
    describe(call, tool)
    call.undoes, call.args, call.given = write.id, write.args, write.given
    call.fingerprint = digest([call.ledger_name, write.id], run.nonce)
    return call


def _next_call(run: Run, thread: Thread, position: int, tool: str) -> Call:
    turn = thread.turn + 1
    id = call_id(thread.id, turn, position)
    return Call(id=id, run_id=run.id, thread=thread.id, turn=turn, number=0, tool=tool, proposed_at=0)


def describe(call: Call, tool: Tool) -> None:
    contract = tool.contract
    call.side_effect, call.untrusted, call.ledger_name = (
        contract.side_effect,
        contract.untrusted,
        contract.ledger_name,
    )
    call.writes, call.contract = contract.writes, contract.digest
    call.ordered = contract.writes or (isinstance(tool, Builtin) and tool.kind != "result_read")
    call.private, call.sensitive = contract.audit == "metadata", sorted(tool.sensitive)


def freeze(run: Run, call: Call, tool: Tool, given: JsonObject) -> None:
    if call.undoes:
        raise InvalidArguments("An undo takes the arguments of the write that it undoes.")
    call.args = tool.arguments.freeze(given)
    call.given = None if canonical(given) == canonical(call.args) else given
    # A default that is made up afresh each time must not hide a repeat.
    again = tool.arguments.freeze(given) if call.given is not None else call.args
    call.fingerprint = digest([call.ledger_name, _stable(call.args, again, given), call.dry_run], run.nonce)


def _stable(first: Json, second: Json, given: Json) -> Json:
    """What two readings of the same arguments agree on. Where they differ, what was written."""
    if first == second:
        return first
    if isinstance(first, dict) and isinstance(second, dict) and isinstance(given, dict):
        return {name: _stable(value, second.get(name), given.get(name)) for name, value in first.items()}
    if all(isinstance(each, list) and len(each) == len(first) for each in (first, second, given)):
        return list(map(_stable, first, second, given))
    return given
