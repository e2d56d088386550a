"""Anyone who reaches Temporal can send a workflow anything. None of it may wedge the workflow."""

import json
import re
from collections.abc import Sequence
from typing import Any

from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from counterfoil.core import limits
from counterfoil.core.calls import thread_of
from counterfoil.core.contract import TOOL_NAME
from counterfoil.core.wire import Proposed

_MARK = re.compile(r"\w+:[0-9]{1,9}:\w*")


def check(start: Any) -> None:
    match start:
        case {"ticket": {"agent": str(), "digest": str(), "signature": str()}, "mark": str(mark)}:
            if _MARK.fullmatch(mark):
                return
    message = "Start runs with `counterfoil run`, the Python client or the HTTP API."
    raise ApplicationError(message, type="start_refused", non_retryable=True)


def carried(start: Any) -> list[Any]:
    """The signals that the previous execution had not yet recorded."""
    signals = start.get("signals") if isinstance(start, dict) else None
    return list(signals) if isinstance(signals, list) else []


def decode(arguments: Sequence[RawValue]) -> dict[str, Any] | None:
    """A signal's flat JSON object, or None. A `decide` signal with none is audited as malformed."""
    if len(arguments) != 1 or len(arguments[0].payload.data) > limits.SIGNAL_BYTES:
        return None
    try:
        signal = json.loads(arguments[0].payload.data)
    except (ValueError, RecursionError):
        return None
    flat = isinstance(signal, dict) and all(isinstance(value, str | int) for value in signal.values())
    return signal if flat else None


def announced_call(arguments: Sequence[RawValue], run_id: str) -> Proposed | None:
    """The call of this run that a `call` signal names, or None."""
    match decode(arguments):
        case {"id": str(id), "tool": str(tool)} if thread_of(id) == run_id and TOOL_NAME.fullmatch(tool):
            return {"id": id, "tool": tool, "summary": "gateway call", "ordered": False}
    return None
