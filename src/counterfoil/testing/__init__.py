"""Test your own agents from pytest, on real Temporal, OPA and SQLite."""

from counterfoil.models.scripted import ScriptedModel, call, last_results, task_of
from counterfoil.testing.decisions import decide
from counterfoil.testing.stack import Stack

__all__ = ["ScriptedModel", "Stack", "call", "decide", "last_results", "task_of"]
