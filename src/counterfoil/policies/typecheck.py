"""Finds conditions that can never hold as meant, since in Rego those switch a rule off in silence."""

from collections import defaultdict
from collections.abc import Iterator

from counterfoil.core.values import Json
from counterfoil.policies.problem import Problem, suggest
from counterfoil.policies.reading import TOOL_NAME, Program, Route, Use, Value
from counterfoil.policies.shapes import Catalog, Missing, Shape

Finding = tuple[str, str, str]  # code, message, fix

_EQUALITY = frozenset({"equal", "eq", "neq"})
_ORDER = frozenset({"gt", "gte", "lt", "lte"})
_TYPE_TESTS = frozenset({"is_number", "is_string", "is_null", "is_boolean", "type_name", "not"})
_AFFIXES = {"startswith": str.startswith, "endswith": str.endswith}
_KINDS = {bool: "boolean", str: "string", list: "array", dict: "object", type(None): "null"}


def type_problems(program: Program, catalog: Catalog) -> Iterator[Problem]:
    tested: dict[str, set[Route]] = defaultdict(set)  # by file
    for use in (use for branch in program.branches for use in branch.uses if _tests_type(use)):
        tested[use.file] |= {value.route for value in use.operands if value.route}
    absent_data = set()
    for branch in program.branches:
        named = branch.tools.options if branch.tools else ()
        tools = tuple(name for name in named if isinstance(name, str) and name in (catalog.tools or ()))
        for use in branch.uses:
            for code, message, fix in _Checker(program, catalog, tools, tested[use.file]).check(use):
                if message not in absent_data:  # it is mended in one place, however many rules read it
                    yield Problem(file=use.file, line=use.line, code=code, message=message, fix=fix)
                if code == "unknown-data":
                    absent_data.add(message)


def _tests_type(use: Use) -> bool:
    with_null = use.operator in _EQUALITY and any(value.options == (None,) for value in use.operands)
    return with_null or use.operator in _TYPE_TESTS


class _Checker:
    def __init__(
        self, program: Program, catalog: Catalog, tools: tuple[str, ...], tested: set[Route]
    ) -> None:
        self.program, self.catalog, self.tools, self.tested = program, catalog, tools, tested

    def check(self, use: Use) -> Iterator[Finding]:
        match use.operator, use.operands:
            case "read", [Value(route=("input", *_)) as value]:
                yield from self.input_field(value.route)
            case "read", [Value(route=("data", *_), optional=False) as value]:
                yield from self.data_field(value.route)
            case "key", [key, keys] if _is_named_by_us(key.route):
                yield from self.choices(key, Value(options=tuple(k for k in keys.options if k != "default")))
            case operator, [left, right] if operator in _EQUALITY | _ORDER:
                yield from self.kinds_agree(left, right, ordered=operator in _ORDER)
                if operator in _EQUALITY:
                    yield from self.choices(left, right)
                    yield from self.choices(right, left)
            case operator, [name, Value(options=[str(affix)])] if operator in _AFFIXES:
                names = self.catalog.tools if name.route == TOOL_NAME else None
                if names and not any(_AFFIXES[operator](tool, affix) for tool in names):
                    yield (
                        "unknown-tool",
                        f"No tool's name matches {operator} {affix!r}.",
                        suggest(affix, names),
                    )

    def input_field(self, route: Route) -> Iterator[Finding]:
        each: list[tuple[str, ...]] = [(tool,) for tool in self.tools]
        for tools in each or [()]:
            if isinstance(found := self.catalog.find(route, tools), Missing):
                whose = f" for {tools[0]}" if tools and route[1] in ("args", "resource") else ""
                fix = suggest(found.route[-1], found.fields)
                if route[1] == "resource" and len(found.route) == 3 and not found.fields:
                    fix = "Give the tool a .resource hook that returns it."
                yield "unknown-field", f"{_spell(found.route)} does not exist{whose}.", fix

    def data_field(self, route: Route) -> Iterator[Finding]:
        rules = self.program.definitions
        if route[1:2] == ("counterfoil",) or route in rules:
            return
        here = Value(("data",), (self.program.data,))
        for step in route[1:]:
            if not isinstance(step, str):
                return
            size = len(here.route)
            names = {str(rule[size]) for rule in rules if rule[:size] == here.route and len(rule) > size}
            names |= set(here.keys.options)
            here = here.at(step)
            if step not in names:
                fix = suggest(step, names, otherwise="Set it in a .json or .yaml file in a policy folder.")
                yield "unknown-data", f"{_spell(here.route)} does not exist.", fix
                return

    def shapes(self, value: Value) -> list[Shape]:
        found = self.catalog.find(value.route, self.tools) if value.route[:1] == ("input",) else []
        return [] if isinstance(found, Missing) else found

    def kinds(self, value: Value) -> set[str]:
        """Empty when it could be anything."""
        kinds = {shape.kind or "" for shape in self.shapes(value)} | set(map(_kind, value.options))
        return {"number"} if value.number else set() if "" in kinds else kinds

    def kinds_agree(self, left: Value, right: Value, *, ordered: bool) -> Iterator[Finding]:
        ours, theirs = self.kinds(left), self.kinds(right)
        if not ordered and {"null"} in (ours, theirs):
            return
        if ours and theirs and not (shared := ours & theirs - {"null"} if ordered else ours & theirs):
            message = f"{_name(left)} is {_either(ours)}, but {_name(right)} is {_either(theirs)}."
            yield "type-mismatch", message, "Compare like with like: OPA would go by type, not by value."
        elif ordered:
            for value, kinds in ((left, ours), (right, theirs)):
                odd = kinds - shared if ours and theirs else kinds & {"null"}
                if odd and value.route not in self.tested and not _is_any_field(value.route):
                    can_be = _either(odd).replace("null", "null or missing")
                    message = f"{_name(value)} can be {can_be}, which OPA would order by type, not by value."
                    yield "unguarded-comparison", message, f"Decide that case with is_number({_name(value)})."

    def choices(self, subject: Value, given: Value) -> Iterator[Finding]:
        shapes = self.shapes(subject)
        if not shapes or any(shape.choices is None for shape in shapes):
            return
        if given.route and not _is_named_by_us(subject.route):
            return  # a list in a data file may well cover more than one tool's argument can be
        choices = [choice for shape in shapes for choice in shape.choices or () if isinstance(choice, str)]
        for option in given.options:
            if choices and isinstance(option, str) and option not in choices:
                if subject.route[-1] in ("name", "tool") and _is_named_by_us(subject.route):
                    yield "unknown-tool", f"There is no tool {option!r}.", suggest(option, choices)
                else:
                    yield "unknown-value", f"{_name(subject)} is never {option!r}.", suggest(option, choices)


def _is_named_by_us(route: Route) -> bool:
    return route[:2] in (("input", "tool"), ("input", "run"))


def _is_any_field(route: Route) -> bool:
    return route[:1] == ("input",) and route[-1] is None


def _kind(value: Json) -> str:
    return _KINDS.get(type(value), "number")


def _either(kinds: set[str]) -> str:
    articles = {"null": "", "array": "an ", "object": "an "}
    return " or ".join(articles.get(kind, "a ") + kind for kind in sorted(kinds))


def _name(value: Value) -> str:
    if value.route:
        return _spell(value.route)
    return repr(value.options[0]) if value.options else "the result"


def _spell(route: Route) -> str:
    steps = (f".{step}" if isinstance(step, str) else f"[{'_' if step is None else step}]" for step in route)
    return "".join(steps)[1:]
