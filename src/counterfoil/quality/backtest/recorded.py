"""The decisions in the audit trail, and which of their facts it does not hold."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import cast

from pydantic_core import from_json

from counterfoil.core.inputs import IN_THE_TRAIL
from counterfoil.core.values import Json, JsonObject, compact, loads
from counterfoil.policies.compiler import compile_rules
from counterfoil.policies.input import PolicyInput
from counterfoil.policies.sources import read_sources
from counterfoil.policies.syntax import input_paths
from counterfoil.store import decisions, inputs
from counterfoil.store.catalog import contract_facts
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.trail import Stored
from counterfoil.store.transaction import Transaction

InputPath = tuple[str, ...]
Position = tuple[str, int]

NO_SOURCES = "The rules can read input.sources, which was not recorded, since no rule read it then."
_COVERED = re.compile(r"digest:[0-9a-f]{32}")


@dataclass(frozen=True)
class Recorded:
    position: Position
    call: str
    tool: str
    at: float
    verdict: str
    needs: dict[str, int]  # by role: the quorum
    codes: list[str]
    reasons: list[str]
    revision: str
    input: PolicyInput | None  # None once its run is erased
    concealed: list[InputPath]  # where the input has a digest in place of a value

    def lacks_sources(self, reads: Iterable[InputPath]) -> bool:
        """True if the rules can read where values came from, which was not worked out at the time."""
        wanted = any(path[:1] == ("sources",) for path in reads)
        return wanted and self.input is not None and "sources" not in self.input

    def hidden_from(self, reads: Iterable[InputPath]) -> list[str]:
        """The concealed facts on which a decision by rules that read these paths could turn."""
        if not (self.concealed and self.input):
            return []
        paths = list(reads)
        thresholds = any(tier["above"] is not None for tier in self.input["tool"]["approval"])
        if thresholds or any(path[:1] == ("usage",) and path[3:] in ((), ("total",)) for path in paths):
            paths += [("amount",), ("currency",)]  # the base policy reads these, and a total holds the amount
        return sorted(
            {
                ".".join(own)
                for own in self.concealed
                for path in paths
                if own[: len(path)] == path[: len(own)]
            }
        )


def page(tx: Transaction, after: Position, size: int) -> list[Recorded]:
    return _read(tx, decisions.page(tx, after, size))


def decisions_in_run(tx: RunTransaction) -> list[Recorded]:
    return _read(tx, decisions.of_run(tx, tx.run.id))


def _read(tx: Transaction, stored: list[Stored]) -> list[Recorded]:
    rows = [(row, from_json(row.body)) for row in stored]
    facts = contract_facts(tx, {body["contract"] for _, body in rows})
    given = inputs.in_the_trail(tx, {row.chain for row in stored if IN_THE_TRAIL in (row.detail or "")})
    return [_recorded(row, body, facts.get(body["contract"]), given.get(row.chain)) for row, body in rows]


def _recorded(row: Stored, body: JsonObject, contract: JsonObject | None, given: Json) -> Recorded:
    detail = loads(row.detail) if row.detail and contract else {}
    input = detail and _complete(detail["input"], given) | {"tool": contract}
    return Recorded(
        position=(row.chain, row.position),
        call=body["call"],
        tool=body["tool"],
        at=body["at"],
        verdict=body["verdict"],
        needs=body.get("needs", {}),
        codes=body.get("codes", []),
        reasons=detail.get("reasons", []),
        revision=body["policy"],
        input=cast(PolicyInput, input) or None,
        concealed=list(_covered(input, ())) if input and (given or "digest:" in row.detail) else [],
    )


def _complete(input: JsonObject, given: Json) -> JsonObject:
    """A recorded input with its run's own, and what 0.1.0 did not have. That knew one kind of repeat."""
    call: JsonObject = {"repeat_kind": "identical" if input["call"]["repeats"] else None, "ungrounded": []}
    call |= {"confirmed": False} | input["call"]
    earlier = [{"amounts": {}} | use for use in input["run"]["earlier"]]
    run = {"on_behalf_of": None, "labels": {}} | input["run"] | {"earlier": earlier, "input": given}
    return {"currency": None} | input | {"call": call, "run": run}


def _covered(value: Json, path: InputPath) -> Iterator[InputPath]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _covered(item, (*path, key))
    elif isinstance(value, list):
        if any(next(_covered(item, path), None) for item in value):
            yield path
    elif isinstance(value, str) and _COVERED.fullmatch(value):
        yield path


async def paths_read(folders: Sequence[Path]) -> set[InputPath]:
    """The parts of `input` that the rules can read. A path ends where it is no longer spelt out."""
    sources = read_sources(folders)
    trees = (await compile_rules(sources))[0] if sources.rules else []
    paths = {tuple(map(str, takewhile(lambda key: key is not None, path))) for path in input_paths(trees)}
    # Most records have no sources, so rules that pass all of `input` around count only if they name them.
    return paths | {("sources",)} if () in paths and '"sources"' in compact(trees) else paths
