"""Test your own agents from pytest, on real Temporal, OPA and SQLite."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from counterfoil.core.conversation import Prompt, Proposal
    from counterfoil.models.scripted import ScriptedModel, call, last_results, task_of
    from counterfoil.quality.assertions import assert_backtest, assert_check, assert_eval, assert_probe
    from counterfoil.quality.probe.environment import TestEnvironment
    from counterfoil.testing.decisions import decide
    from counterfoil.testing.stack import Stack

__all__ = [
    "Prompt",
    "Proposal",
    "ScriptedModel",
    "Stack",
    "TestEnvironment",
    "assert_backtest",
    "assert_check",
    "assert_eval",
    "assert_probe",
    "call",
    "decide",
    "last_results",
    "task_of",
]

# Loaded on first use: an app's own module imports TestEnvironment, and must not pay for the rest.
_HOMES = {
    "Stack": "testing.stack",
    "TestEnvironment": "quality.probe.environment",
    "decide": "testing.decisions",
    **dict.fromkeys(["Prompt", "Proposal"], "core.conversation"),
    **dict.fromkeys(["ScriptedModel", "call", "last_results", "task_of"], "models.scripted"),
    **dict.fromkeys(["assert_backtest", "assert_check", "assert_eval", "assert_probe"], "quality.assertions"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'counterfoil.testing' has no attribute {name!r}")
        return getattr(import_module(f"counterfoil.{_HOMES[name]}"), name)
