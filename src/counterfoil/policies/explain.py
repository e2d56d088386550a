"""Which rules decided a call, from OPA's trace."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from counterfoil.core.decision import Decision
from counterfoil.policies.bundle import BASE
from counterfoil.policies.outputs import OUTPUTS
from counterfoil.policies.sources import Module

_EXIT = re.compile(
    r"(?:\.\.\.)?/?(?P<file>.+\.rego):(?P<line>\d+)\s+[| ]*Exit data\.(?P<rule>[\w.]+)( early)?"
)
_USERS_RULES = {f"rules.{name}": name for name in OUTPUTS}
_BASE_RULES = {
    "counterfoil.contract_denials": "deny",
    "counterfoil.approvals.from_contract": "require_approval",
    "counterfoil.confirmation.from_contract": "require_confirmation",
}


@dataclass(frozen=True, order=True)
class Fired:
    base: bool  # the base policy's, so it follows from the contract
    file: str
    line: int
    rule: str  # such as deny or max_attempts


@dataclass(frozen=True)
class Explanation:
    decision: Decision
    fired: tuple[Fired, ...]


def fired_rules(trace: Iterable[str], modules: Iterable[Module]) -> tuple[Fired, ...]:
    """A file that is not among `modules` keeps its name in the bundle."""
    paths = {module.name: module.path for module in modules}
    fired = set()
    for event in filter(None, map(_EXIT.fullmatch, trace)):
        file, line = event["file"], int(event["line"])
        if rule := _USERS_RULES.get(event["rule"]):  # the trace cuts the front off a long name
            path = next((path for name, path in paths.items() if name.endswith(file)), file)
            fired.add(Fired(False, path, line, rule))
        elif rule := _BASE_RULES.get(event["rule"]):
            path = next((str(path) for path in BASE.rglob("*.rego") if str(path).endswith(file)), file)
            fired.add(Fired(True, path, line, rule))
    return tuple(sorted(fired))
