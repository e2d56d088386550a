"""Plain questions about OPA's syntax trees."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from counterfoil.core.values import Json, JsonObject
from counterfoil.policies.answers import ALL_WINDOWS
from counterfoil.policies.input import BY_TOOL, ON_DEMAND, Window


@dataclass(frozen=True, eq=False)
class Rule:
    """One definition of a rule or a function."""

    file: str
    module: JsonObject
    node: JsonObject

    @property
    def head(self) -> JsonObject:
        head: JsonObject = self.node["head"]
        return head

    @property
    def name(self) -> str:
        return str(self.head["ref"][0]["value"])

    @property
    def package(self) -> tuple[str, ...]:
        return package_of(self.module)


def package_of(module: JsonObject) -> tuple[str, ...]:
    return tuple(part["value"] for part in module["package"]["path"][1:])


def line_of(node: JsonObject) -> int:
    return int(node.get("location", {}).get("row", 0))


def nodes(tree: Json) -> Iterator[JsonObject]:
    """Every object in a tree, parents first."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending += [child for key, child in node.items() if key != "location"]
        elif isinstance(node, list):
            pending += node


def input_paths(trees: Iterable[JsonObject]) -> Iterator[list[str | None]]:
    """The keys that follow each use of the word `input`, with None for one that is not spelt out.

    All access to the input starts at that word, so no alias needs following.
    """
    with_a_path: set[int] = set()
    for node in nodes(list(trees)):
        if node.get("type") == "ref" and is_input(node["value"][0]):
            yield [part["value"] if part["type"] == "string" else None for part in node["value"][1:]]
            with_a_path.add(id(node["value"][0]))
        elif is_input(node) and id(node) not in with_a_path:
            yield []


def usage_windows(trees: Iterable[JsonObject]) -> frozenset[Window]:
    """The windows of `input.usage` that the rules can read: all of them, unless each path rules some out."""
    windows: set[Window] = set()
    for path in input_paths(trees):
        match path:
            case ["usage", _, str(window), *_]:
                windows |= ALL_WINDOWS & {window}
            case [str(field), *_] if field != "usage":
                pass
            case _:
                return ALL_WINDOWS
    return frozenset(windows)


def on_demand(trees: Sequence[JsonObject], data: JsonObject) -> frozenset[str]:
    """The costly parts of the input that the rules can read."""
    first = {path[0] if path else None for path in input_paths(trees)}
    if None in first:
        return ON_DEMAND
    by_tool = {f"{part}.{tool}" if tool else part for part, tool, _ in tools_read(trees, data)}
    return (ON_DEMAND - BY_TOOL) & first | by_tool


def tools_read(trees: Iterable[JsonObject], data: JsonObject) -> Iterator[tuple[str, str | None, int]]:
    """Each part of the input that goes by tool, a tool read in it, and the line. None stands for any tool."""
    for node in nodes(list(trees)):
        if node.get("type") == "ref" and is_input(node["value"][0]):
            match node["value"][1:]:
                case [{"type": "string", "value": part}, *steps] if part in BY_TOOL:
                    names = _names(steps[0], data) if steps else None
                    yield from ((part, name, line_of(node)) for name in names or (None,))


def _names(step: JsonObject, data: Json) -> list[str] | None:
    """What a key can be, if it is spelt out, or is a path to a name or into a list of names in the data."""
    match step:
        case {"type": "string", "value": name}:
            return [name]
        case {"type": "ref", "value": [{"value": "data"}, *path]}:
            for key in path:
                if isinstance(data, dict):
                    data = data.get(key["value"]) if key["type"] == "string" else None
            names = data if isinstance(data, list) else [data]
            return names if all(isinstance(name, str) for name in names) else None
    return None


def is_input(node: JsonObject) -> bool:
    return node.get("type") == "var" and node["value"] == "input"
