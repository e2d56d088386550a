"""Finds rules that nothing would ever ask, and numbers that OPA would misjudge."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from counterfoil.core.values import JsonObject
from counterfoil.policies.compiler import Fraction
from counterfoil.policies.outputs import OUTPUTS, VALUES
from counterfoil.policies.problem import Problem, suggest
from counterfoil.policies.reading import Program, Route
from counterfoil.policies.sources import RESERVED, Module
from counterfoil.policies.syntax import Rule, is_input, line_of, nodes, package_of

# OPA trims zeros and the point from the end of a number before comparing, so 5000.0 equals 5.
_MISJUDGED = re.compile(r"\.0+$|\..*[eE].*0$")
_ARITHMETIC = ("plus", "minus", "mul", "div")  # their results have no such zeros
_OUTPUT_IN_TEXT = re.compile(rf"^(?:default\s+)?({'|'.join(OUTPUTS)})\b", re.MULTILINE)


def module_problems(file: str, tree: JsonObject) -> Iterator[Problem]:
    if (package := package_of(tree)[0]) in RESERVED:
        message = f"The package {package} is Counterfoil's own."
        yield _at(file, tree["package"], "wrong-package", message, "Write `package rules`.")
    operands: list[JsonObject] = []
    for node in nodes(tree):
        match node:
            case {"type": "call", "value": [{"value": [{"value": name}]}, *terms]} if name in _ARITHMETIC:
                operands += terms
    computed = {id(term) for term in operands} | {id(t["value"][0]) for t in operands if t["type"] == "call"}
    for node in nodes(tree):
        match node:
            case _ if id(node) in computed:
                pass
            case {"type": "number", "value": Fraction() as number} if _MISJUDGED.search(number.text):
                better = f"Write {int(number)}." if number.is_integer() else "Write it without an exponent."
                yield _at(file, node, "misjudged-number", f"OPA compares {number.text} wrongly.", better)
            case {"type": "ref", "value": [{"type": "var", "value": "to_number"}]}:
                message = 'OPA compares what to_number makes of "5000.0" wrongly.'
                yield _at(file, node, "misjudged-number", message, "Write `to_number(...) + 0`.")


def stranded_in_tests(modules: Sequence[Module]) -> Iterator[Problem]:
    for module in modules:
        for found in _OUTPUT_IN_TEXT.finditer(module.text) if module.is_test else ():
            yield Problem(
                file=module.path,
                line=module.text.count("\n", 0, found.start()) + 1,
                code="not-loaded",
                message=f"{found[1]} is in a test file, which is never in force.",
                fix="Move it to a file whose name does not end in _test.rego.",
            )


def rule_problems(program: Program) -> Iterator[Problem]:
    reads = {use.operands[0].route for use in program.uses if use.operator == "read"}
    reads = {route for route in reads if route[:1] == ("data",)}
    used = {name for name in program.definitions if name in reads or any(_covers(r, name) for r in reads)}
    used_packages = {name[1:-1] for name in used}
    for name, rules in program.definitions.items():
        for rule in rules:
            like_output = get_close_matches(rule.name.lower(), OUTPUTS, 1, 0.8)
            if rule.package == ("rules",) and rule.name in OUTPUTS:
                yield from _shape_problems(rule)
            elif name in used:
                continue
            elif rule.package == ("rules",):
                if like_output or "args" not in rule.head:
                    fix = suggest(rule.name, OUTPUTS, otherwise=f"Remove it, or use: {', '.join(OUTPUTS)}.")
                    yield _at(
                        rule.file, rule.node, "unused-rule", f"Nothing reads the rule {rule.name}.", fix
                    )
            elif like_output or rule.package not in used_packages:
                message = f"Nothing reads the rules of package {'.'.join(rule.package)}."
                yield _at(
                    rule.file, rule.module["package"], "wrong-package", message, "Write `package rules`."
                )


def _covers(route: Route, name: Route) -> bool:
    """Whether reading a route, such as a whole package, reads the named rule."""
    return all(step in (None, part) for step, part in zip(route, name, strict=False))


def _shape_problems(rule: Rule) -> Iterator[Problem]:
    def wrong(message: str, fix: str) -> Problem:
        return _at(rule.file, rule.node, "wrong-shape", message, fix)

    head, name = rule.head, rule.name
    if len(head["ref"]) > 1 or "args" in head or ("value" in head) != (name in VALUES):
        form = f"{name} := ... if" if name in VALUES else f"{name} contains ... if"
        yield wrong(f"{name} must be {'one value' if name in VALUES else 'a set'}.", f"Write `{form}`.")
    elif name == "config_errors" and any(map(is_input, nodes(rule.node))):
        yield wrong("config_errors is asked once, with no input.", "Use deny for what depends on the call.")


def _at(file: str, node: JsonObject, code: str, message: str, fix: str) -> Problem:
    return Problem(file=file, line=line_of(node), code=code, message=message, fix=fix)
