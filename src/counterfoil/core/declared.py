"""Refusing a value of the wrong type where it is given, and not once a run is stuck on it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from counterfoil.core.errors import Refused
from counterfoil.core.principal import Principal


class Kind(NamedTuple):
    types: Any  # as `isinstance` takes them
    fix: str
    of: "Kind | None" = None  # what its members must be

    def fits(self, value: object) -> bool:
        if not isinstance(value, self.types) or (isinstance(value, bool) and self.types is int):
            return False
        if self.of is None:
            return True
        return not isinstance(value, str) and all(map(self.of.fits, value))


TEXT = Kind(str, "Give text")
FLAG = Kind(bool, "Give True or False")
COUNT = Kind(int, "Give a whole number")
NAMES = Kind((Sequence, set, frozenset), 'Give a list of names, such as ["clerk"]', TEXT)
SETTINGS = Kind(Mapping, "Give a dict")
PERSON = Kind(Principal, 'Give a Principal, such as Principal("ana", roles=["clerk"])')


def wrong_types(given: Mapping[str, object], **kinds: Kind) -> Iterator[str]:
    """A sentence for each value that is not of its kind. One that is absent is not checked."""
    for name, kind in kinds.items():
        if name in given and not kind.fits(given[name]):
            yield f"{name}= cannot be {given[name]!r:.60}. {kind.fix}."


def refuse_wrong_types(request: Mapping[str, object]) -> None:
    """Check a client's request, in which `by` is a person and all else is text."""
    for problem in wrong_types(request, **dict.fromkeys(request, TEXT) | {"by": PERSON}):
        raise Refused(problem)


def stated(values: Mapping[str, object]) -> dict[str, object]:
    """Those that are not None."""
    return {name: value for name, value in values.items() if value is not None}
