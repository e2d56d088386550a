"""Where the values of a run were seen, and so whether an argument is grounded. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple

from pydantic import BaseModel

from counterfoil.core import matching, untrusted
from counterfoil.core.values import Json

Origin = Literal["task", "message", "input", "default", "result", "resource", "untrusted", "nowhere"]

_MOST_UNTRUSTED_WORDS = 500_000  # in a run. Past that, a value that is not grounded may read as `nowhere`


class Sighting(NamedTuple):
    origin: Origin
    where: str = ""  # a tool's name, a file's or an event's


class Source(BaseModel):
    """Where an argument's value came from."""

    origin: Origin  # where it was first seen
    where: str = ""
    grounded: bool  # a trusted source holds it whole, then or since
    note: str  # all this in words


class _Prose(NamedTuple):
    words: str  # each between spaces
    spelt: str
    order: int
    sighting: Sighting


class _Texts:
    """Values, and prose in which a value of several words can be found. The first sighting is kept."""

    def __init__(self) -> None:
        self.size = 0
        self._values: dict[str, tuple[int, Sighting]] = {}
        self._prose: list[_Prose] = []
        self._prose_with: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, values: Iterable[str], order: int, sighting: Sighting) -> None:
        for value in values:
            self.size += 1
            self._values.setdefault(value, (order, sighting))

    def add_prose(self, text: str, order: int, sighting: Sighting) -> None:
        words = matching.words(text)
        distinct = set(words)
        self.add([*distinct, *filter(None, map(matching.number_in, distinct))], order, sighting)
        if len(words) > 1:
            for word in distinct:
                self._prose_with[word].append(len(self._prose))
            self._prose.append(_Prose(f" {' '.join(words)} ", " ".join(text.split()), order, sighting))
            self.size += len(words)

    def find(self, whole: str) -> tuple[int, Sighting] | None:
        if found := self._values.get(whole):
            return found
        words, spelt = matching.words(whole), " ".join(whole.split())
        wanted = f" {' '.join(words)} "
        for index in min((self._prose_with.get(word, []) for word in words), key=len, default=[]):
            prose = self._prose[index]
            if wanted in prose.words and spelt in prose.spelt:  # whole words, and the marks between them too
                return prose.order, prose.sighting
        return None


class Sightings:
    """All that a run has seen, in order."""

    def __init__(self) -> None:
        self._order = 0
        self._trusted, self._untrusted = _Texts(), _Texts()
        self._written: dict[str, tuple[str, str]] = {}  # the call and the tool that first sent each value out
        self._records_with: dict[str, str] = {}  # by a field's name, the last tool whose result had one

    @property
    def size(self) -> int:
        return self._trusted.size + self._untrusted.size + len(self._written)

    def hear(self, text: str, origin: Origin) -> None:
        """Take in the requester's own words."""
        self._order += 1
        self._trusted.add([matching.whole(text)], self._order, Sighting(origin))
        self._trusted.add_prose(text, self._order, Sighting(origin))

    def distrust(self, text: str, where: str) -> None:
        """Take in an outsider's words."""
        self._order += 1
        if self._untrusted.size < _MOST_UNTRUSTED_WORDS:
            self._untrusted.add([matching.whole(text)], self._order, Sighting("untrusted", where))
            self._untrusted.add_prose(text, self._order, Sighting("untrusted", where))

    def read(self, value: Json, seen: Sighting, *, marked: Collection[str] = (), given: Json = None) -> None:
        """Take in a result or an input. It grounds nothing that its call was `given`, or the run wrote."""
        own = set(_all_forms(given))
        self._order += 1
        for field, part, outsiders in untrusted.parts(value, marked):
            if outsiders:
                self.distrust(part if isinstance(part, str) else matching.whole(part), seen.where)
                continue
            held = [each for each in _held(part) if each not in own and each not in self._written]
            self._trusted.add(held, self._order, seen)
            if held and seen.origin == "result":
                self._records_with[field] = seen.where

    def write(self, call_id: str, tool: str, args: Json, *, grounded: Json = None) -> None:
        """Take in what a write sends. If it comes back in a result, that is the agent's own word.

        `grounded` holds those of its values that the write's own resource had.
        """
        self.read(grounded, Sighting("resource", tool))
        for form in _all_forms(args):
            if not self._trusted.find(form):
                self._written.setdefault(form, (call_id, tool))

    def source_of(self, path: str, value: Json, call_id: str, resource: Iterable[tuple[str, Json]]) -> Source:
        """Where one string or number came from. `resource` has its call's record's trusted fields."""
        whole, field = matching.whole(value), path.rpartition(".")[2]
        trusted, outsider = self._trusted.find(whole), self._untrusted.find(whole)
        writer, written_by = self._written.get(whole, (call_id, ""))
        record = [(name, whole in _held(part)) for name, part in resource]
        if not trusted and writer == call_id and any(holds for _, holds in record):
            trusted = (self._order + 1, Sighting("resource"))
        origin, where = min(filter(None, (trusted, outsider)), default=(0, Sighting("nowhere")))[1]
        this = "This account" if matching.is_account(value) else f"This {field}"
        if trusted:
            note = f"{this} is in {_place(trusted[1])}."
        elif outsider:
            note = f"{this} appears only in {_place(outsider[1])}."
        else:
            note = f"{this} appears in no trusted source of this run."
        if not trusted and writer != call_id:
            note += f" The agent itself sent it to {written_by}."
        elif not trusted and any(name == field for name, _ in record):
            note += " The record on file has another."
        elif not trusted and field in self._records_with:
            note += f" The record from {self._records_with[field]} has another."
        return Source(origin=origin, where=where, grounded=trusted is not None, note=note)


def _held(part: Json) -> list[str]:
    """What a field of a record holds whole: itself, each of its lines, and any identifier among its words."""
    whole = matching.whole(part)
    if not isinstance(part, str):
        return [whole]
    if len(whole.split(maxsplit=1)) < 2:
        return [whole, number] if (number := matching.number_in(whole)) else [whole]
    lines = map(matching.whole, whole.splitlines())
    return [whole, *lines, *filter(matching.is_identifier, matching.words(whole))]


def _all_forms(value: Json) -> Iterator[str]:
    """Each form in which a back end might give these values back."""
    for _, part, _ in untrusted.parts(value, ()):
        yield from _held(part)
        if isinstance(part, str):
            yield from filter(matching.is_identifier, matching.words(part))


def _place(sighting: Sighting) -> str:
    match sighting:
        case "result", tool:
            return f"the result of {tool}"
        case "resource", _:
            return "the record on file"
        case "message", _:
            return "a message from the requester"
        case "untrusted", where:
            return where
    return f"the {sighting.origin}"
