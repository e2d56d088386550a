"""Which call the running code belongs to, so that a tool's own logs carry its ids."""

from contextvars import ContextVar

current_call: ContextVar[dict[str, str]] = ContextVar("current_call")  # `run_id` and `call_id`
