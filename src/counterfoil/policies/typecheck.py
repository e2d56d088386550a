"""Finds conditions that can never hold as meant, since in Rego those switch a rule off in silence."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from counterfoil.core.values import Json
from counterfoil.policies.outputs import misfits
from counterfoil.policies.problem import Problem, is_slip_for, suggest
from counterfoil.policies.reading import AGENT_NAME, TOOL_NAME, Program, Route, Use, Value
from counterfoil.policies.shapes import ABSENT, Catalog, Missing, Shape, what_is_named

Finding = tuple[str, str, str]  # code, message, fix

_EQUALITY = frozenset({"equal", "eq", "neq", "may_equal"})
ORDER = frozenset({"gt", "gte", "lt", "lte"})
_TYPE_TESTS = frozenset(
    {"is_number", "is_string", "is_null", "is_boolean", "is_array", "is_object", "type_name"}
)
_AFFIXES = {"startswith": str.startswith, "endswith": str.endswith}
_TEXT, _NUMBER, _COLLECTION = frozenset({"string"}), frozenset({"number"}), frozenset({"array", "object"})
_OPERANDS: dict[str, tuple[frozenset[str], ...]] = {
    **dict.fromkeys(("plus", "minus", "mul", "div", "rem"), (_NUMBER, _NUMBER)),
    **dict.fromkeys(("abs", "round", "ceil", "floor"), (_NUMBER,)),
    **dict.fromkeys(("startswith", "endswith", "contains", "indexof", "regex.match"), (_TEXT, _TEXT)),
    **dict.fromkeys(("lower", "upper", "trim", "trim_space", "split", "replace", "substring"), (_TEXT,)),
    **dict.fromkeys(("member", "sum", "product", "max", "min", "sort"), (_COLLECTION,)),
    "time.parse_rfc3339_ns": (_TEXT,),
    "count": (_TEXT | _COLLECTION,),
}
_AS_WRITTEN = {"member": "`in`", "plus": "`+`", "minus": "`-`", "mul": "`*`", "div": "`/`", "rem": "`%`"}
_EMPTY = {"string": '!= ""', "number": "!= 0", "array": "!= []", "object": "!= {}"}
_WORDS_FOR_FALSE = ("false", "no", "off")
_LIKE_WITH_LIKE = "Compare like with like: OPA would go by type, not by value."
_PARTY = ("input", "usage", "party")
_KINDS = {bool: "boolean", str: "string", list: "array", dict: "object", type(None): "null"}


def type_problems(program: Program, catalog: Catalog) -> Iterator[Problem]:
    tests: dict[str, _Tests] = defaultdict(_Tests)  # by file
    for use in program.uses:
        tests[use.file].note(use)
    absent_data = set()
    for top in program.branches:
        yield from _contradiction(TOOL_NAME, top.tools)
        yield from _contradiction(AGENT_NAME, top.agents)
        for branch, conditions in top.walk():
            if (tools := tools_meeting(conditions, catalog)) is None:
                continue
            for use in branch.uses:
                for code, message, fix in _Checker(program, catalog, tools, tests[use.file]).check(use):
                    if message not in absent_data:  # it is mended in one place, however many rules read it
                        yield Problem(file=use.file, line=use.line, code=code, message=message, fix=fix)
                    if code == "unknown-data":
                        absent_data.add(message)


def tools_meeting(conditions: Sequence[Use], catalog: Catalog) -> tuple[str, ...] | None:
    """Empty when any tool may, and None when none can."""
    named = [[name for name in use.operands[0].options if isinstance(name, str)] for use in conditions]
    if not (known := [names for names in named if set(names) & set(catalog.tools or ())]):
        return ()
    meeting = set(catalog.tools or ()).intersection(*known)
    return tuple(sorted(meeting)) or None


def _contradiction(subject: Route, conditions: Sequence[Use]) -> Iterator[Problem]:
    spelt = [use for use in conditions if use.spells_one_name]
    if len(names := {repr(use.operands[0].options[0]) for use in spelt}) > 1:
        yield Problem(
            file=spelt[-1].file,
            line=spelt[-1].line,
            code="never-true",
            message=f"No call is of {' and '.join(sorted(names))} at once.",
            fix=f"For either, write `{_spell(subject)} in {{...}}`.",
        )


@dataclass
class _Tests:
    """The values whose odd cases a file has a condition for."""

    of_type: set[Route] = field(default_factory=set)
    of_presence: set[Route] = field(default_factory=set)

    def note(self, use: Use) -> None:
        routes = {value.route for value in use.operands if value.route}
        with_null = use.operator in _EQUALITY and any(value.options == (None,) for value in use.operands)
        if with_null or use.operator in _TYPE_TESTS:
            self.of_type |= routes
        elif use.operator == "not":
            self.of_presence |= routes


@dataclass(frozen=True)
class _Checker:
    program: Program
    catalog: Catalog
    tools: tuple[str, ...]
    tests: _Tests

    def check(self, use: Use) -> Iterator[Finding]:
        for operand, wanted in zip(use.operands, _OPERANDS.get(use.operator, ()), strict=False):
            yield from self.operand(use.operator, operand, wanted)
        match use.operator, use.operands:
            case "gives", [Value(options=[str(rule)]), value]:
                yield from (("wrong-shape", *words) for words in misfits(rule, value, self.kinds))
                if rule == "see_agents":
                    yield from self.choices(Value(AGENT_NAME), value)
            case "holds" | "not", [value]:
                yield from self.condition(value)
            case "sum" | "product", [values, *_]:
                yield from self.operand(use.operator, values.at(None), _NUMBER)
            case "read", [Value(route=("input", *_)) as value]:
                yield from self.input_field(value)
            case "read", [Value(route=("data", *_), optional=False) as value]:
                yield from self.data_field(value.route)
            case "key", [key, keys] if _is_named_by_us(key.route) or not keys.route:
                yield from self.choices(key, Value(options=tuple(filter(_is_name, keys.options))))
            case operator, [left, right] if operator in _EQUALITY | ORDER:
                yield from self.kinds_agree(left, right, ordered=operator in ORDER)
                for subject, given in ((left, right), (right, left)) if operator in _EQUALITY else ():
                    yield from self.choices(subject, given)
                    yield from self.literals_fit(subject, given)
            case operator, [name, Value(options=[str(affix)])] if operator in _AFFIXES:
                names = self.catalog.names.get(what := what_is_named(name.route))
                if names and not any(_AFFIXES[operator](each, affix) for each in names):
                    message = f"No {what}'s name matches {operator} {affix!r}."
                    yield f"unknown-{what}", message, suggest(affix, names)

    def operand(self, function: str, value: Value, wanted: frozenset[str]) -> Iterator[Finding]:
        kinds = self.kinds(value) if value.route else set()
        if value.route in self.tests.of_type:
            return
        name = _AS_WRITTEN.get(function, function)
        if (given := kinds - {"null"}) and not given & wanted:
            message = f"{_name(value)} is {_either(given)}, but {name} needs {_either(set(wanted))}."
            yield "type-mismatch", message, "Use a function, or a field, that fits."
        elif wanted == _NUMBER and given and self.can_be_null(value):
            message = f"{_name(value)} can be null, on which {name} fails."
            yield "unguarded-comparison", message, f"Decide that case with is_number({_name(value)})."

    def can_be_null(self, value: Value) -> bool:
        nullable = any(shape.kind == "null" and shape != ABSENT for shape in self.shapes(value))
        return nullable and value.route not in self.tests.of_type and not _is_any_field(value.route)

    def condition(self, value: Value) -> Iterator[Finding]:
        """Rego takes every value but `false` as true. Testing one is sound only if it may be absent."""
        name, kinds = _name(value), self.kinds(value) - {"null"}
        if self.can_be_null(value):
            message = f"{name} can be null, which Rego takes as true."
            yield "null-is-true", message, "Compare it: `== null`, `!= null` or `== true`."
        elif value.route[:1] == ("data",):
            for text in (
                it for it in value.options if isinstance(it, str) and it.lower() in _WORDS_FOR_FALSE
            ):
                yield "always-true", f"{name} is the text {text!r}, which Rego takes as true.", "Write false."
        elif kinds and "boolean" not in kinds and self.is_always_there(value):
            message = f"{name} is {_either(kinds)}, which Rego takes as true even when it is empty or 0."
            yield "always-true", message, f"Compare it, as in `{_EMPTY[min(kinds)]}`."

    def is_always_there(self, value: Value) -> bool:
        if not value.route:
            return value.kind is not None
        return not _is_any_field(value.route) and self.catalog.is_always_there(value.route, self.tools)

    def input_field(self, value: Value) -> Iterator[Finding]:
        route = value.route
        each: list[tuple[str, ...]] = [] if value.optional else [(tool,) for tool in self.tools]
        for tools in each or [self.tools]:
            if isinstance(found := self.catalog.find(route, tools), Missing):
                whose = f" for {tools[0]}" if len(tools) == 1 and route[1] in ("args", "resource") else ""
                fix = suggest(found.route[-1], found.fields)
                if route[1] == "resource" and len(found.route) == 3 and not found.fields:
                    fix = "Give the tool a .resource hook that returns it."
                elif found.route == _PARTY:
                    if any(tested[:3] == _PARTY for tested in self.tests.of_presence):
                        continue
                    fix = f"Set `party` in the contract of {tools[0]}."
                yield "unknown-field", f"{_spell(found.route)} does not exist{whose}.", fix

    def data_field(self, route: Route) -> Iterator[Finding]:
        rules = self.program.definitions
        if route[1:2] == ("counterfoil",) or route in rules:
            return
        here = Value(("data",), (self.program.data,))
        for step in route[1:]:
            if not isinstance(step, str):
                here = here.at(step)
                continue
            size = len(here.route)
            names = {str(rule[size]) for rule in rules if rule[:size] == here.route and len(rule) > size}
            names |= set(here.keys.options)
            here = here.at(step)
            # Each entry of a list or a table may lack a key that none of them needs today.
            if step not in names and (
                all(isinstance(s, str) for s in here.route) or is_slip_for(step, names)
            ):
                fix = suggest(step, names, otherwise="Set it in a .json or .yaml file in a policy folder.")
                yield "unknown-data", f"{_spell(here.route)} does not exist.", fix
                return

    def shapes(self, value: Value) -> list[Shape]:
        found = self.catalog.find(value.route, self.tools) if value.route[:1] == ("input",) else []
        return [] if isinstance(found, Missing) else found

    def kinds(self, value: Value) -> set[str]:
        """Empty when it could be anything."""
        kinds = {shape.kind or "" for shape in self.shapes(value)} | set(map(_kind, value.options))
        return {value.kind} if value.kind else set() if "" in kinds else kinds

    def kinds_agree(self, left: Value, right: Value, *, ordered: bool) -> Iterator[Finding]:
        ours, theirs = self.kinds(left), self.kinds(right)
        if not ordered and {"null"} in (ours, theirs):
            return
        if ours and theirs and not (shared := ours & theirs - {"null"} if ordered else ours & theirs):
            message = f"{_name(left)} is {_either(ours)}, but {_name(right)} is {_either(theirs)}."
            yield "type-mismatch", message, _LIKE_WITH_LIKE
        elif ordered:
            for value, kinds in ((left, ours), (right, theirs)):
                odd = kinds - shared if ours and theirs else kinds & {"null"}
                tested = value.route in self.tests.of_type | self.tests.of_presence
                if odd and not tested and not _is_any_field(value.route):
                    can_be = _either(odd).replace("null", "null or missing")
                    message = f"{_name(value)} can be {can_be}, which OPA would order by type, not by value."
                    yield "unguarded-comparison", message, f"Decide that case with is_number({_name(value)})."

    def literals_fit(self, subject: Value, given: Value) -> Iterator[Finding]:
        """Finds what can never match among literals of which others can, as in `in {5, "10"}`."""
        kinds = self.kinds(subject)
        for option in () if given.route or subject.options else given.options:
            if kinds & self.kinds(given) and option is not None and _kind(option) not in kinds:
                message = (
                    f"{_name(subject)} is {_either(kinds)}, but {option!r} is {_either({_kind(option)})}."
                )
                yield "type-mismatch", message, _LIKE_WITH_LIKE
            elif (
                subject.case
                and isinstance(option, str)
                and option != (cased := getattr(option, subject.case)())
            ):
                yield "unknown-value", f"{subject.case} never gives {option!r}.", f"Did you mean {cased}?"

    def choices(self, subject: Value, given: Value) -> Iterator[Finding]:
        if given.route and not _is_named_by_us(subject.route):
            return  # a list in a data file may well cover more than one tool's argument can be
        choices = self.choices_of(subject)
        # A set may be shared by the rules of several tools, so one tool's choice is no slip for another.
        others = [replace(self, tools=(name,)) for name in self.catalog.tools or () if len(given.options) > 1]
        for option in given.options:
            if option is None or option in choices or _kind(option) not in map(_kind, choices):
                continue
            if any(option in other.choices_of(subject) for other in others):
                continue
            fix = suggest(option, map(str, choices))
            if what := what_is_named(subject.route):
                yield f"unknown-{what}", f"There is no {what} {option!r}.", fix
            else:
                yield "unknown-value", f"{_name(subject)} is never {option!r}.", fix

    def choices_of(self, subject: Value) -> list[Json]:
        """All that a value can be, other than null. Empty when that is not known."""
        shapes = [Shape({"enum": list(subject.choices)}, {})] if subject.choices else self.shapes(subject)
        if any(shape.choices is None for shape in shapes):
            return []
        return [choice for shape in shapes for choice in shape.choices or () if choice is not None]


def _is_name(key: Json) -> bool:
    return isinstance(key, str) and key != "default"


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
