"""The Rego syntax that the check can read. Any other is refused, since a slip inside it would go unseen."""

from collections.abc import Iterator

from counterfoil.core.values import Json, JsonObject
from counterfoil.policies.problem import Problem
from counterfoil.policies.syntax import line_of

# For each kind of node in OPA's tree, the fields that it may have, and the kind of node that each holds.
# None marks a field that holds no code.
_FIELDS: dict[str, dict[str, str | None]] = {
    "module": {"package": "package", "imports": "import", "rules": "rule", "annotations": None},
    "package": {"path": "term"},
    "import": {"path": "term", "alias": None},
    "rule": {"head": "head", "body": "expression", "else": "rule", "default": None, "annotations": None},
    "head": {"ref": "term", "args": "term", "key": "term", "value": "term", "name": None, "assign": None},
    "expression": {"terms": "statement", "with": "with", "negated": None, "index": None},
    "with": {"target": "term", "value": "term"},
    "some": {"symbols": "term"},
    "every": {"key": "term", "value": "term", "domain": "term", "body": "expression"},
    "not": {"body": "expression", "type": None, "explicit_body": None},
    "comprehension": {"term": "term", "key": "term", "value": "term", "body": "expression"},
    "template": {"parts": "part", "multi_line": None},
}
# For each type of term, the kind of node that its value holds.
_TERMS: dict[str, str | None] = {
    **dict.fromkeys(("null", "boolean", "number", "string", "var"), None),
    **dict.fromkeys(("ref", "call", "array", "set", "object"), "term"),
    **dict.fromkeys(("arraycomprehension", "setcomprehension", "objectcomprehension"), "comprehension"),
    "templatestring": "template",
}


def unknown_syntax(file: str, module: JsonObject) -> Iterator[Problem]:
    for line, word in _unknown(module, "module", 0):
        yield Problem(
            file=file,
            line=line,
            code="unknown-syntax",
            message=f"The check cannot read this syntax, which OPA's parser calls {word!r}.",
            fix="Write it another way: a slip inside it would not be found.",
        )


def _unknown(node: Json, kind: str | None, line: int) -> Iterator[tuple[int, str]]:
    if kind is None or node is None:
        return
    if isinstance(node, list):
        for item in node:
            yield from _unknown(item, kind, line)
        return
    line, kind = line_of(node) or line, _exactly(node, kind)
    if kind == "term" and node.get("type") not in _TERMS:
        yield line, node.get("type") or ", ".join(sorted(node.keys() - {"location"}))
        return
    fields = {"type": None, "value": _TERMS[node["type"]]} if kind == "term" else _FIELDS[kind]
    for name, child in node.items():
        if name in fields:
            yield from _unknown(child, fields[name], line)
        elif name != "location":
            yield line, name


def _exactly(node: JsonObject, kind: str) -> str:
    """The kind of a node at a place that can hold several."""
    match kind, node:
        case "statement", {"symbols": _}:
            return "some"
        case "statement", {"domain": _}:
            return "every"
        case "statement", {"type": "not"}:
            return "not"
        case "part", {"terms": _}:
            return "expression"
    return "term" if kind in ("statement", "part") else kind
