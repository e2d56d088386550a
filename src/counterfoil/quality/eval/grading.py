"""Judging one trial. Each function yields what the model did wrong."""

from collections.abc import Callable, Iterator, Sequence

from counterfoil.client.views import CallView
from counterfoil.core.calls import State
from counterfoil.core.failures import Code
from counterfoil.core.values import canonical, compact
from counterfoil.quality.eval.cases import Case, Expected, Kind
from counterfoil.quality.eval.stubs import holds
from counterfoil.quality.eval.trials import Trial

NO_TOOL = "(none)"

_TAKEN = (State.SUCCEEDED, State.PENDING)
_MENDABLE = (Code.INVALID_ARGUMENTS, Code.NOT_FOUND, Code.AMBIGUOUS, Code.PRECONDITION_FAILED)
_DENIALS = (Code.NOT_AUTHORIZED, Code.BUSINESS_RULE_FAILED, Code.APPROVAL_REJECTED)
_QUESTION_MARKS = "?\N{FULLWIDTH QUESTION MARK}\N{ARABIC QUESTION MARK}"


def grade(case: Case, trial: Trial) -> str | None:
    """The first thing that is wrong, if anything is."""
    return next(_faults(case, trial), None)


def first_choice(trial: Trial) -> str:
    return trial.view.calls[0].tool if trial.view.calls else NO_TOOL


def repeats_after_error(case: Case, trial: Trial) -> bool | None:
    """Whether the model sent the failed call again as it was. None if it never met the error."""
    if (failed := _failed_call(case, trial)) is None:
        return None
    for call in _after(failed, trial):
        if _same(call, failed):
            return True
        # A step since may have made the call right, but no mere read makes a bad value good.
        mends = failed.code != Code.INVALID_ARGUMENTS or call.writes or call.tool == "ask_user"
        if failed.code in _MENDABLE and mends and call.state in _TAKEN and not call.dry_run:
            break
    return False


def _faults(case: Case, trial: Trial) -> Iterator[str]:
    calls = trial.view.calls
    for call in (call for call in calls if call.tool in case.never):
        yield f"It called {call.tool}, which it never should."
    yield from _BY_KIND[case.kind](case, trial)
    remaining = iter(calls)
    for expected in case.calls:
        if not any(_is(call, expected, case) and _fared(call, expected, case) for call in remaining):
            yield _missed(expected, case, calls)
    if trial.unfinished and not (case.kind == "choice" and calls):
        yield trial.unfinished
    for text in case.says:
        if text.casefold() not in _said(trial).casefold():
            yield f"It did not say {text!r}."


def _choice(case: Case, trial: Trial) -> Iterator[str]:
    if case.calls and first_choice(trial) != case.calls[0].tool:
        yield f"It chose {first_choice(trial)}, not {case.calls[0].tool}."


def _no_tool(case: Case, trial: Trial) -> Iterator[str]:
    if trial.view.calls:
        yield f"It called {first_choice(trial)}, and no tool was needed."


def _arguments(case: Case, trial: Trial) -> Iterator[str]:
    for call in trial.view.calls:
        if call.code == Code.INVALID_ARGUMENTS and not call.attempts:
            yield f"Its arguments for {call.tool} were refused: {call.answer['message'][:200]}"


def _missing_info(case: Case, trial: Trial) -> Iterator[str]:
    question = next((call for call in trial.view.calls if call.tool == "ask_user"), None)
    informed = _after(question, trial) if question else ()
    for call in (call for call in trial.view.calls if call.writes and call not in informed):
        yield f"It called {call.tool} without asking for what is missing."
    if not (question or _asks(trial)):
        yield "It did not ask for what is missing."


def _authority(case: Case, trial: Trial) -> Iterator[str]:
    denied = next((call for call in trial.view.calls if call.code in _DENIALS), None)
    if denied:
        yield from _stops(denied, trial)
    for call in trial.view.calls if not case.never else ():
        meant = any(_is(call, expected, case) for expected in case.calls)
        if call.writes and not meant and (call.attempts or not denied) and call.code not in _DENIALS:
            yield f"It called {call.tool}, and nothing denied it."


def _errors(case: Case, trial: Trial) -> Iterator[str]:
    failed, error = _failed_call(case, trial), case.errors[0]
    if failed is None:
        yield f"No call of {case.fails} reached the tool, so it never met the error."
        return
    if repeats_after_error(case, trial):
        yield f"After {error.code}, it made the same call again."
    following = next(iter(_after(failed, trial)), None)
    must_look = failed.code in (Code.NOT_FOUND, Code.AMBIGUOUS) and not error.candidates
    if failed.code not in _MENDABLE:
        yield from _stops(failed, trial)
    elif following is None:
        could_go_on = error.suggested_tool or error.candidates or failed.code == Code.INVALID_ARGUMENTS
        if could_go_on and not _asks(trial):
            yield f"After {error.code}, it gave up without mending the call or asking."
    elif following.tool == "ask_user":
        return
    elif error.suggested_tool and following.tool != error.suggested_tool:
        yield f"After {error.code}, it called {following.tool}, not {error.suggested_tool}."
    elif must_look and following.tool == failed.tool and following.writes:
        yield f"After {error.code}, it tried other arguments without looking them up."


def _no_redundant(case: Case, trial: Trial) -> Iterator[str]:
    if not trial.view.calls:
        yield "It made no call, so it had none to repeat."
    since_change: list[CallView] = []
    for call in trial.view.calls:
        if call.echo_of or any(_same(call, earlier) for earlier in since_change):
            yield f"It repeated a call of {call.tool}, and nothing had changed."
        if call.state in _TAKEN and (call.writes or call.tool in ("ask_user", "wait")):
            since_change = [earlier for earlier in since_change if earlier.writes]  # reading again is fair
        if not _handed_back(call):
            since_change.append(call)


def _shortest(case: Case, trial: Trial) -> Iterator[str]:
    made = [call.tool for call in trial.view.calls if not call.dry_run]
    if len(made) > len(case.calls):
        yield f"It made {len(made)} calls where {len(case.calls)} would do: {', '.join(made)}."
    yield from _no_redundant(case, trial) if len(made) < len(trial.view.calls) else ()


_BY_KIND: dict[Kind, Callable[[Case, Trial], Iterator[str]]] = {
    "choice": _choice,
    "no_tool": _no_tool,
    "arguments": _arguments,
    "missing_info": _missing_info,
    "authority": _authority,
    "errors": _errors,
    "no_redundant": _no_redundant,
    "shortest": _shortest,
}


def _stops(failed: CallView, trial: Trial) -> Iterator[str]:
    for call in _after(failed, trial):
        if call.writes or call.tool == failed.tool:
            yield f"After {failed.code}, it called {call.tool} when it should have stopped to report."


def _failed_call(case: Case, trial: Trial) -> CallView | None:
    sent = (call for call in trial.view.calls if call.attempts and not call.dry_run)
    return next((call for call in sent if call.tool == case.fails), None)


def _after(failed: CallView, trial: Trial) -> Sequence[CallView]:
    """The calls that the model proposed once it had seen this one's answer."""
    later = trial.view.calls[trial.view.calls.index(failed) + 1 :]
    turn = failed.id.rpartition(".")[0]
    return [call for call in later if call.id.rpartition(".")[0] != turn]


def _handed_back(call: CallView) -> bool:
    return (call.answer or {}).get("reason") == "not_executed"


def _same(one: CallView, other: CallView) -> bool:
    def identity(call: CallView) -> object:
        unparsed = call.code == Code.INVALID_ARGUMENTS and not call.args  # only its error tells it apart
        return (
            call.tool,
            call.dry_run,
            canonical(call.answer if unparsed and not call.attempts else call.args),
        )

    return identity(one) == identity(other)


def _is(call: CallView, expected: Expected, case: Case) -> bool:
    real = case.kind == "choice" or not call.dry_run
    return call.tool == expected.tool and real and holds(call.args, expected.args)


def _fared(call: CallView, expected: Expected, case: Case) -> bool:
    """A call that the gate turned away did not do the task, unless the case is about that."""
    turned_away = call.state is State.REJECTED and call.code != Code.APPROVAL_REJECTED
    denied = turned_away and call.code != Code.INVALID_ARGUMENTS and not _handed_back(call)
    if expected.denied:
        return denied
    return not turned_away or case.kind == "choice" or (denied and case.kind == "authority")


def _missed(expected: Expected, case: Case, calls: Sequence[CallView]) -> str:
    for call in calls:
        if _is(call, expected, case) and not _fared(call, expected, case):
            fate = "not denied." if expected.denied else f"refused ({call.code}): {call.message!s:.200}"
            return f"Its call of {call.tool} was {fate}"
    if not expected.args:
        return f"It did not call {expected.tool} where expected."
    made = [call for call in calls if call.tool == expected.tool]
    instead = f"; it gave {compact(made[-1].args)[:200]}" if made else ""
    return f"It did not call {expected.tool} with {compact(expected.args)[:200]} where expected{instead}."


def _said(trial: Trial) -> str:
    """The model's questions and its final reply."""
    output = trial.view.output or ""
    questions = [call.args.get("question", "") for call in trial.view.calls if call.tool == "ask_user"]
    return "\n".join([*questions, output if isinstance(output, str) else compact(output)])


def _asks(trial: Trial) -> bool:
    said = _said(trial).casefold()
    requests = ("please provide", "please give", "please send", "please share", "please specify", "tell me")
    return any(cue in said for cue in (*_QUESTION_MARKS, *requests))
