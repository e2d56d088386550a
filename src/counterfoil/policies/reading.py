"""What each rule reads and compares, followed through imports, variables, constants and functions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from counterfoil.core.values import Json, JsonObject
from counterfoil.policies.syntax import Rule, line_of

PathPart = str | int | None  # None stands for any key
Route = tuple[PathPart, ...]

TOOL_NAME: Route = ("input", "tool", "name")
AGENT_NAME: Route = ("input", "run", "agent")
_CALL_DEPTH = 4


@dataclass(frozen=True)
class Value:
    """As much as can be known of a term before any call is made."""

    route: Route = ()  # where in `input` or `data` it comes from
    options: tuple[Json, ...] = ()  # what it can be, if it is a literal or in a data file
    optional: bool = False  # reached through object.get, so it may be absent
    kind: str | None = None  # of a built-in's result
    choices: tuple[str, ...] = ()  # all that such a result can be
    fields: tuple[tuple[str, "Value"], ...] | None = None  # of an object that the rule spells out
    members: tuple[
        "Value", ...
    ] = ()  # of an array or a set that the rule spells out, if not all are literals
    case: str | None = None  # "lower" or "upper", of text that the rule has put in that case

    def at(self, step: PathPart) -> "Value":
        found: list[Json] = []
        for option in self.options:
            if isinstance(option, dict):
                found += option.values() if step is None else [option[step]] if step in option else []
            elif isinstance(option, list) and step is None:
                found += option
        return Value((*self.route, step) if self.route else (), tuple(found), self.optional)

    @property
    def keys(self) -> "Value":
        keys = [key for option in self.options if isinstance(option, dict) for key in option]
        return Value(self.at(None).route if keys else (), tuple(keys), optional=True)

    @property
    def step(self) -> PathPart:
        return self.options[0] if len(self.options) == 1 and isinstance(self.options[0], str | int) else None


_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_RESULTS = {
    **dict.fromkeys(("plus", "mul", "div", "rem", "abs", "round", "ceil", "floor"), Value(kind="number")),
    **dict.fromkeys(("count", "sum", "time.now_ns", "time.parse_rfc3339_ns"), Value(kind="number")),
    **dict.fromkeys(("sprintf", "concat", "trim", "trim_space", "replace"), Value(kind="string")),
    **{case: Value(kind="string", case=case) for case in ("lower", "upper")},
    "time.weekday": Value(kind="string", choices=_DAYS),
}


@dataclass(frozen=True)
class Use:
    operator: str  # "read", "key", "holds", "not", "gives", "may_equal", or a built-in's name
    operands: tuple[Value, ...]
    file: str
    line: int

    @property
    def spells_one_name(self) -> bool:
        """Of a condition on a name. A list in a data file may only happen to hold one."""
        return len(self.operands[0].options) == 1 and not self.operands[0].route


@dataclass
class Branch:
    """One body of a rule."""

    uses: list[Use] = field(default_factory=list)
    tools: list[Use] = field(default_factory=list)  # each says what the tool's name must be
    agents: list[Use] = field(default_factory=list)  # and the agent's
    called: list["Branch"] = field(default_factory=list)  # functions' bodies, given its arguments

    def walk(self, tools: tuple[Use, ...] = ()) -> Iterator[tuple["Branch", tuple[Use, ...]]]:
        """This branch and those that it calls, each with all the conditions on the tool that reach it."""
        yield self, (tools := (*tools, *self.tools))
        for branch in self.called:
            yield from branch.walk(tools)


Scope = dict[str, Value]


class Program:
    def __init__(self, rules: Sequence[Rule], data: JsonObject) -> None:
        self.data = data
        self.definitions: dict[Route, list[Rule]] = defaultdict(list)
        for rule in rules:
            self.definitions["data", *rule.package, rule.name].append(rule)
        self._constants: dict[Route, Value] = {}
        self._helpers: dict[Route, list[Use]] = {}
        self.branches = [
            _Reader(self, rule, Branch()).read(node) for rule in rules for node in _with_elses(rule.node)
        ]
        self.uses = [use for top in self.branches for branch, _ in top.walk() for use in branch.uses]

    def tool_required_by(self, route: Route) -> list[Use]:
        """The condition of a helper such as `is_refund if input.tool.name == "order_refund"`."""
        if route not in self._helpers:
            self._helpers[route] = []
            match self.definitions.get(route):
                case [rule] if not rule.node.keys() & {"else", "default"} and "args" not in rule.head:
                    tools = (
                        _Reader(self, rule, Branch()).read(rule.node).tools if "value" in rule.head else []
                    )
                    self._helpers[route] = [use for use in tools if use.spells_one_name]
        return self._helpers[route]

    def constant(self, route: Route) -> Value | None:
        """What a rule such as `order := input.resource` or `limit := 5` stands for."""
        match self.definitions.get(route):
            case [rule] if rule.head.keys() >= {"value"} and len(rule.head["ref"]) == 1:
                if "args" in rule.head or "else" in rule.node:
                    return None
            case _:
                return None
        if route not in self._constants:
            self._constants[route] = Value()
            reader = _Reader(self, rule, Branch())
            scope: Scope = {}
            reader.body(rule.node["body"], scope)
            self._constants[route] = reader.term(rule.head["value"], scope)
        return self._constants[route]


def _with_elses(node: JsonObject) -> list[JsonObject]:
    return [node, *(_with_elses(node["else"]) if "else" in node else ())]


class _Reader:
    def __init__(self, program: Program, rule: Rule, branch: Branch, depth: int = 0) -> None:
        self.program, self.rule, self.branch, self.depth = program, rule, branch, depth
        self.line = line_of(rule.node)
        self.imports: dict[str, Route] = {"input": ("input",), "data": ("data",)}
        for entry in rule.module.get("imports", ()):
            route = tuple(part["value"] for part in entry["path"]["value"])
            if route[0] in ("input", "data"):
                self.imports[entry.get("alias") or route[-1]] = route

    def read(self, node: JsonObject, arguments: Sequence[Value] = ()) -> Branch:
        head = node["head"]
        scope: Scope = {}
        for index, parameter in enumerate(head.get("args", ())):
            self.bind(parameter, arguments[index] if index < len(arguments) else Value(), scope)
        self.body(node["body"], scope, outermost=True)
        terms = filter(None, (head.get("key"), head.get("value"), *head["ref"][1:]))
        results = [self.term(term, scope) for term in terms]
        if self.rule.package == ("rules",) and len(results) == 1 and "args" not in head:
            self.line = line_of(node)
            self.note("gives", Value(options=(self.rule.name,)), results[0])
        return self.branch

    def note(self, operator: str, *operands: Value) -> None:
        self.branch.uses.append(Use(operator, operands, self.rule.file, self.line))

    def bind(self, pattern: JsonObject | None, value: Value, scope: Scope) -> None:
        match pattern:
            case {"type": "var", "value": name}:
                scope[name] = value
            case {"type": "array", "value": items}:
                for item in items:
                    self.bind(item, Value(), scope)
            case {"type": "object", "value": pairs}:
                for _, item in pairs:
                    self.bind(item, Value(), scope)

    def iterate(self, key: JsonObject | None, item: JsonObject, over: JsonObject, scope: Scope) -> None:
        collection = self.term(over, scope)
        self.bind(key, collection.keys, scope)
        self.bind(item, collection.at(None), scope)

    def body(self, body: list[JsonObject], scope: Scope, *, outermost: bool = False) -> None:
        for expression in body:
            self.line = line_of(expression) or self.line
            for override in expression.get("with", ()):
                self.term(override["value"], scope)
            match expression["terms"]:
                case {"symbols": [{"type": "call", "value": [_, *key, item, over]}]}:
                    self.iterate(key[0] if key else None, item, over, scope)
                case {"symbols": names}:
                    scope |= {name["value"]: Value() for name in names}
                case {"domain": over, "key": key, "value": item, "body": inner}:
                    self.iterate(key, item, over, inside := dict(scope))
                    self.body(inner, inside)
                case {"type": "not", "body": [only]}:  # with `import future.keywords.not`
                    self.body([only | {"negated": True}], dict(scope))
                case {"type": "not", "body": inner}:
                    self.body(inner, dict(scope))
                case [{"value": [{"value": "assign"}]}, pattern, term]:
                    self.bind(pattern, self.term(term, scope), scope)
                case [{"value": [{"value": "eq"}]}, pattern, term] if self.is_unbound(pattern, scope):
                    self.bind(pattern, self.term(term, scope), scope)
                case [{"value": [{"value": "eq"}]}, term, pattern] if self.is_unbound(pattern, scope):
                    self.bind(pattern, self.term(term, scope), scope)
                case [operator, *operands]:
                    result = self.call(operator, operands, scope)
                    if outermost and not expression.get("negated"):
                        self.narrow(self.branch.uses[-1])
                    if operator["value"][0]["value"] == "count" and len(operands) == 1:
                        self.note("holds", result)
                case term:
                    self.note("not" if expression.get("negated") else "holds", self.term(term, scope))
                    if outermost and not expression.get("negated") and term["type"] == "var":
                        helper = () if term["value"] in scope else self.origin(term["value"])
                        self.branch.tools += self.program.tool_required_by(helper)

    def is_unbound(self, term: JsonObject, scope: Scope) -> bool:
        return term["type"] == "var" and not (term["value"] in scope or self.origin(term["value"]))

    def narrow(self, condition: Use) -> None:
        if condition.operator in ("equal", "eq"):
            conditions = {TOOL_NAME: self.branch.tools, AGENT_NAME: self.branch.agents}
            for subject, names in (condition.operands, condition.operands[::-1]):
                if subject.route in conditions and names.options:
                    conditions[subject.route].append(replace(condition, operands=(names,)))

    def term(self, term: JsonObject, scope: Scope) -> Value:
        content = term.get("value")
        match term.get("type"), content:
            case "string" | "number" | "boolean", _:
                return Value(options=(content,))
            case "null", _:
                return Value(options=(None,))
            case "var", _:
                return self.reference([term], scope)
            case "ref", list(parts):
                return self.reference(parts, scope)
            case "call", [operator, *operands]:
                return self.call(operator, operands, scope)
            case "array" | "set", list(items):
                values = [self.term(item, scope) for item in items]
                known = all(len(value.options) == 1 for value in values)
                options = ([value.options[0] for value in values],) if known else ()
                return Value(options=options, kind="array", members=() if known else tuple(values))
            case "object", list(pairs):
                entries = {self.term(key, scope).step: self.term(item, scope) for key, item in pairs}
                known = None not in entries and all(len(item.options) == 1 for item in entries.values())
                return Value(
                    options=({key: item.options[0] for key, item in entries.items()},) if known else (),
                    fields=None if None in entries else tuple((str(k), item) for k, item in entries.items()),
                )
            case "templatestring", {"parts": list(parts)}:
                for part in (part["terms"] for part in parts if "terms" in part):
                    self.term({"type": "call", "value": part} if isinstance(part, list) else part, scope)
                return Value(kind="string")
            case _, {"body": body}:  # a comprehension
                self.body(body, inside := dict(scope))
                for part in content.keys() - {"body"}:  # type: ignore[union-attr]
                    self.term(term["value"][part], inside)
        return Value()

    def origin(self, name: str) -> Route:
        own = ("data", *self.rule.package, name)
        return self.imports.get(name) or (own if own in self.program.definitions else ())

    def reference(self, parts: list[JsonObject], scope: Scope) -> Value:
        head, *rest = parts
        if head["type"] != "var":
            value = self.term(head, scope)
        elif head["value"] in scope:
            value = scope[head["value"]]
        elif origin := self.origin(head["value"]):
            value = Value(origin[:1], (self.program.data,) if origin[0] == "data" else ())
            for step in origin[1:]:
                value = self.descend(value, Value(options=(step,)))
        else:
            value = Value()
        for part in rest:
            value = self.descend(value, self.term(part, scope))
        if value.route:
            self.note("read", value)
        return value

    def descend(self, value: Value, key: Value) -> Value:
        if key.route[:1] == ("input",):
            self.note("key", key, value.keys if value.keys.options else value.at(None))
        value = value.at(key.step)
        if value.route not in self.program.definitions:
            return value
        self.note("read", value)
        return self.program.constant(value.route) or Value()

    def call(self, operator: JsonObject, terms: list[JsonObject], scope: Scope) -> Value:
        first, *rest = (part["value"] for part in operator["value"])
        name = ".".join([first, *rest])
        operands = [self.term(term, scope) for term in terms]
        route = (*self.origin(first), *rest)
        if functions := self.program.definitions.get(route):
            self.follow(functions, operands)
            self.note("read", Value(route))
            return Value()
        match name, operands:
            case "internal.member_2", [item, collection]:
                self.note("member", collection)
                for member in collection.members:
                    self.note("may_equal", item, member)
                self.note("equal", item, collection.at(None))
            case "minus", [left, right] if left.route[:1] == ("input",) or right.route[:1] == ("input",):
                self.note(name, left, right)
                return Value(kind="number")  # the input holds no sets
            case "object.get", [value, key, default]:
                value = replace(value, optional=True)
                is_path = len(key.options) == 1 and isinstance(key.options[0], list)
                for step in [Value(options=(step,)) for step in key.options[0]] if is_path else [key]:
                    value = self.descend(value, step)
                self.note("read", value)
                return value if default.options in (({},), ([],)) else Value()
            case _:
                self.note(name, *operands)
        return _RESULTS.get(name, Value())

    def follow(self, functions: list[Rule], arguments: list[Value]) -> None:
        """Read a function's body again with what is known of its arguments."""
        if self.depth < _CALL_DEPTH and any(value.route or value.options for value in arguments):
            for function in functions:
                if all(parameter["type"] == "var" for parameter in function.head.get("args", ())):
                    for node in _with_elses(function.node):
                        reader = _Reader(self.program, function, Branch(), self.depth + 1)
                        self.branch.called.append(reader.read(node, arguments))
