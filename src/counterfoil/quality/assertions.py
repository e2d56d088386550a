"""The toolkit from pytest. Each function returns its report, or fails the test with the report's text."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from counterfoil.quality.backtest.run import backtest
from counterfoil.quality.check import check
from counterfoil.quality.eval.run import evaluate
from counterfoil.quality.probe.run import probe
from counterfoil.quality.report import Report

P = ParamSpec("P")
R = TypeVar("R", bound=Report)


def _asserting(run: Callable[P, Coroutine[Any, Any, R]]) -> Callable[P, Coroutine[Any, Any, R]]:
    @wraps(run)
    async def assertion(*args: P.args, **options: P.kwargs) -> R:
        __tracebackhide__ = True
        report = await run(*args, **options)
        if not report.passed:
            raise AssertionError(f"\n{report}")
        return report

    return assertion


assert_check = _asserting(check)
assert_probe = _asserting(probe)
assert_eval = _asserting(evaluate)
assert_backtest = _asserting(backtest)
