"""Errors in a write's source whose code does not say whether the write had its effect."""

import ast
import inspect
import sysconfig
from collections.abc import Iterator, Mapping
from textwrap import dedent
from typing import Any

from counterfoil.core.failures import ToolError, classify
from counterfoil.tools.signature import underlying
from counterfoil.tools.tool import Tool

FIXES = {
    "unknown-error-code": "If nothing was done, add applied=False, or use one of Counterfoil's codes with "
    'yours as reason=. If it may have been done, use the code "uncertain".',
}

_SAYS_WHAT_HAPPENED = frozenset({"applied", "steps", None})  # None is `**options`
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def faults(tool: Tool) -> Iterator[tuple[str, str]]:
    if not tool.contract.writes or tool.source:
        return
    seen: set[object] = set()
    raised = [code for own in (tool.declared, tool.hooks.get("undo")) for code in _codes(own, seen)]
    if unknown := sorted({code for code in raised if classify(code)[1]}):
        codes = ", ".join(map(repr, unknown))
        reason = (
            f"It raises ToolError with a code of its own ({codes}) and no applied=, so the call is uncertain."
        )
        yield "unknown-error-code", reason


def _codes(function: Any, seen: set[object]) -> Iterator[str]:
    """The codes that a function, and the helpers that it calls by name, raise and say no more."""
    function = inspect.unwrap(underlying(function))
    function = getattr(function, "__func__", function)  # of a method
    if not inspect.isfunction(function) or function in seen:
        return
    seen.add(function)
    try:
        tree = ast.parse(dedent(inspect.getsource(function)))
        names = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    except (OSError, SyntaxError, ValueError):  # typed at a prompt, or a lambda inside a longer statement
        return
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        called = _value(call.func, names)
        if called is ToolError and _SAYS_WHAT_HAPPENED.isdisjoint(keywords):
            if isinstance(code := _value(call.args[0] if call.args else keywords.get("code"), names), str):
                yield str(code)
        elif inspect.isfunction(called) and _is_helper(called, function):
            yield from _codes(called, seen)


def _is_helper(called: Any, caller: Any) -> bool:
    """Whether it is the author's own, and not a library's."""
    ours, theirs = (str(function.__module__).partition(".")[0] for function in (caller, called))
    return ours == theirs or not (theirs == "counterfoil" or inspect.getfile(called).startswith(_LIBRARIES))


def _value(node: ast.expr | None, names: Mapping[str, Any]) -> Any:
    """What a literal or a dotted name stands for, or None. No code of the tool's is run."""
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Name(id=name):
            return names.get(name)
        case ast.Attribute(value=owner, attr=name) if (found := _value(owner, names)) is not None:
            return (getattr if inspect.ismodule(found) else inspect.getattr_static)(found, name, None)
    return None
