"""What a workflow is given and what it may catch.

An error that is not caught fails the workflow. Its text bypasses any payload codec, so it holds no content.
"""

from dataclasses import dataclass
from typing import Any

from temporalio.exceptions import ApplicationError


@dataclass(frozen=True)
class Call:
    id: str
    run_id: str
    tool: str
    state: str
    code: str | None
    message: str | None
    echo_of: str | None  # the earlier call that had already done this
    result: Any = None
    result_omitted: bool = False  # too large for history, or erased


@dataclass(frozen=True)
class Run:
    id: str
    status: str
    code: str | None
    summary: str
    unsuccessful_writes: list[Call]  # without their results
    pending_writes: list[Call]
    output: Any = None
    output_omitted: bool = False


class _Final(ApplicationError):
    """Not retryable, because a retry of the workflow would be given the same answer."""

    def __init__(self, message: str) -> None:
        super().__init__(message, type=type(self).__name__, non_retryable=True)


class RequestRefused(_Final):
    """The request was turned down, so it made no call and started no run."""


class OutcomeUnknown(_Final):
    """The call or run may go on, but the server no longer tells this worker about it."""


class CallFailed(_Final):
    """The call has ended in a state other than `succeeded`. A `partial` one has had some effect."""

    def __init__(self, call: Call) -> None:
        super().__init__(f"Call {call.id} of {call.tool} ended as {call.state}{_in_brackets(call.code)}.")
        self.call = call


class RunFailed(_Final):
    """The run failed or was cancelled, or it completed although one of its writes did not succeed."""

    def __init__(self, run: Run) -> None:
        missed = len(run.unsuccessful_writes)
        ending = f"Run {run.id} ended as {run.status}{_in_brackets(run.code)}."
        super().__init__(f"{ending} Writes that did not succeed: {missed}." if missed else ending)
        self.run = run


def _in_brackets(code: str | None) -> str:
    return f" ({code})" if code else ""
