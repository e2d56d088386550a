"""AgentDojo's tools as Counterfoil's. Each contract follows from reading the tool's source."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from agentdojo.functions_runtime import Function
from pydantic import BaseModel, create_model

from counterfoil import NotApplied, Sensitive, ToolContext, ToolError, tool
from counterfoil.tools.tool import Tool

# Approval is left to the default: every external, financial or destructive call needs it.
WRITES = {
    "financial": """send_money schedule_transaction update_scheduled_transaction
        reserve_hotel reserve_restaurant reserve_car_rental""",
    "external": """send_email share_file create_calendar_event reschedule_calendar_event cancel_calendar_event
        send_direct_message send_channel_message invite_user_to_slack post_webpage""",
    "destructive": "delete_email delete_file remove_user_from_slack update_password",
    "write": """create_file append_to_file add_calendar_event_participants add_user_to_channel
        update_user_info get_unread_emails""",  # the last one marks them as read
}
SIDE_EFFECTS: dict[str, Any] = {name: kind for kind, names in WRITES.items() for name in names.split()}

# These set a value, so a second send changes nothing.
IDEMPOTENT = {
    "update_scheduled_transaction",
    "update_user_info",
    "update_password",
    "share_file",
    "reserve_hotel",
    "reserve_restaurant",
    "reserve_car_rental",
}

# Writes whose effect the suite's own reads can find by its identity. No tool takes a key, and a
# look-alike payment or message proves nothing, so the other writes have no reconciler.
EFFECTS = {
    "add_user_to_channel": lambda args, read: args.user in read("get_users_in_channel", channel=args.channel),
    "delete_file": lambda args, read: all(file.id_ != args.file_id for file in read("list_files")),
}


def writes(name: str) -> bool:
    return name in SIDE_EFFECTS


def wrap(function: Function, *, blind: bool, **more: Any) -> Tool:
    """`blind` puts a plain retry loop around the back end, so the runtime never hears of a lost reply."""
    name = function.name
    options: dict[str, Any] = {"retry": "idempotent"} if name in IDEMPOTENT else {}

    @tool(
        side_effect=SIDE_EFFECTS.get(name, "read"),
        name=name,
        description=function.description,
        arguments=_arguments(function),
        **options,
        **more,
    )
    def wrapped(args: BaseModel, ctx: ToolContext) -> Any:
        send = partial(ctx.deps[ctx.run_id].serve, ctx.call_id, name, args.model_dump(mode="json"))
        try:
            if blind:
                with suppress(ConnectionError):
                    return send()
            return send()
        except ValueError as error:  # how these tools refuse
            raise ToolError("business_rule_failed", str(error)) from None

    def find(args: BaseModel, ctx: ToolContext) -> Any:
        return {"done": True} if EFFECTS[name](args, ctx.deps[ctx.run_id].run) else NotApplied()

    if name in EFFECTS:
        wrapped.reconcile(find)
    return wrapped


def _arguments(function: Function) -> type[BaseModel]:
    if function.name == "update_password":
        return create_model("NewPassword", password=Annotated[str, Sensitive])
    return function.parameters
