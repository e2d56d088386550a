"""Tracing each argument of a call to where its value came from."""

from collections.abc import Collection, Iterator

from counterfoil.core import untrusted
from counterfoil.core.calls import Call
from counterfoil.core.contract import Contract
from counterfoil.core.runs import Run
from counterfoil.core.sources import Sightings, Source
from counterfoil.core.values import Json, plain
from counterfoil.gate.sightings import values_at
from counterfoil.tools.tool import Tool

TrustedFields = list[tuple[str, Json]]

_DEFAULT = Source(origin="default", grounded=True, note="This is the tool's own default.")


def must_be_grounded(contract: Contract, run: Run, call: Call) -> list[str]:
    """The fields that need a person unless they are grounded, as the base policy works them out too."""
    if call.undoes or call.dry_run:
        return []
    wary = contract.grounds_party and any(use.untrusted for use in run.used.values())
    return [*contract.grounded, *([contract.party] if wary and contract.party else [])]


def trusted_fields(tool: Tool, resource: object, as_json: Json, args: object) -> TrustedFields:
    """What a call's own record vouches for: not what is marked untrusted, or was copied from `args`."""
    if tool.contract.untrusted or as_json is None:
        return []
    # A record may rightly equal an argument. Only the very same object shows that the hook passed it on.
    given = [part for _, part, _ in untrusted.parts(plain(args), ())]
    copied = set(map(id, given))
    marked = tool.untrusted_fields | untrusted.marked_in_value(resource)
    return [
        (name, part)
        for name, part, outsiders in untrusted.parts(plain(resource), marked)
        if not outsiders and id(part) not in copied
    ]


def trace(
    seen: Sightings, contract: Contract, call: Call, resource: Json, trusted: TrustedFields
) -> dict[str, Source]:
    """The source of each argument that has a value, and of each field that the contract wants grounded."""
    paths = dict.fromkeys([*call.args, *contract.grounded, *filter(None, [contract.party])])
    known = {"resource": resource} | call.args
    found = {path: list(_sources(seen, call, path, values_at(known, path), trusted)) for path in paths}
    return {path: min(sources, key=_how_trusted) for path, sources in found.items() if sources}


def _sources(
    seen: Sightings, call: Call, path: str, values: Collection[Json], trusted: TrustedFields
) -> Iterator[Source]:
    written = values_at(call.written, path)
    for value in values:
        source = seen.source_of(path, value, call.id, trusted)
        if not source.grounded and not written and not path.startswith("resource."):
            source = _DEFAULT
        elif not source.grounded and len(values) == len(written) == 1:  # a validator may have tidied it
            as_written = seen.source_of(path, written[0], call.id, trusted)
            source = as_written if as_written.origin != "nowhere" else source
        yield source


def _how_trusted(source: Source) -> tuple[bool, bool]:
    return source.grounded, source.origin != "untrusted"
