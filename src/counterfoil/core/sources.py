"""Where the values of a run were seen, and so whether an argument is grounded. No I/O."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from pydantic import BaseModel

from counterfoil.core import matching, untrusted
from counterfoil.core.echoes import Sent
from counterfoil.core.values import Json

Origin = Literal["task", "message", "input", "default", "result", "resource", "untrusted", "nowhere"]

_MOST_UNTRUSTED_WORDS = 500_000  # in a run. Past that, a value that is not grounded may read as `nowhere`
_LABEL = re.compile(r"^[A-Za-z ]{1,40}: +(?=\S)")  # as in "Payee: Acme Ltd"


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


class Record:
    """What a result or a resource vouches for: its trusted fields, less whatever echoes what it was given."""

    def __init__(self, value: Json = None, marked: Collection[str] = (), given: Json = None) -> None:
        self.fields: list[tuple[str, list[str]]] = []  # each name, and the values that it holds whole
        self.outsiders: list[str] = []
        sent = Sent()
        sent.add(given)
        for name, part, outsiders in untrusted.parts(value, marked):
            if outsiders:
                self.outsiders.append(part if isinstance(part, str) else matching.whole(part))
            elif held := [each for each in _held(part) if sent.first_with(each, 1) is None]:
                self.fields.append((name, held))


class Sightings:
    """All that a run has seen, in order."""

    def __init__(self) -> None:
        self._order = 0
        self._said, self._recorded, self._untrusted = _Texts(), _Texts(), _Texts()
        self._sent = Sent()
        self._writes: list[tuple[int, str, str]] = []  # for each of those: its order, its call and its tool
        self._records_with: dict[str, str] = {}  # by a field's name, the last tool whose result had one

    @property
    def size(self) -> int:
        return self._said.size + self._recorded.size + self._untrusted.size + self._sent.size

    def hear(self, text: str, origin: Origin) -> None:
        """Take in the requester's own words."""
        self._order += 1
        self._said.add([matching.whole(text)], self._order, Sighting(origin))
        self._said.add_prose(text, self._order, Sighting(origin))

    def distrust(self, text: str, where: str) -> None:
        """Take in an outsider's words."""
        self._order += 1
        if self._untrusted.size < _MOST_UNTRUSTED_WORDS:
            self._untrusted.add([matching.whole(text)], self._order, Sighting("untrusted", where))
            self._untrusted.add_prose(text, self._order, Sighting("untrusted", where))

    def read(self, value: Json, seen: Sighting, *, marked: Collection[str] = (), given: Json = None) -> None:
        """Take in a result or an input. It grounds nothing that its call was `given`, or the run wrote."""
        record = Record(value, marked, given)
        self._order += 1
        for field, held in record.fields:
            self._recorded.add(held, self._order, seen)
            if seen.origin == "result":
                self._records_with[field] = seen.where
        for text in record.outsiders:
            self.distrust(text, seen.where)

    def write(self, call_id: str, tool: str, args: Json, *, grounded: Json = None) -> None:
        """Take in what a write sends. If it comes back in a result, that is the agent's own word.

        `grounded` holds those of its values that were grounded, perhaps only by the write's own resource.
        """
        self._order += 1
        vouched = (matching.whole(part) for _, part, _ in untrusted.parts(grounded, ()))
        self._recorded.add(vouched, self._order, Sighting("resource", tool))
        self._writes.append((self._order, call_id, tool))
        self._sent.add(args)

    def source_of(self, path: str, value: Json, call_id: str, resource: Record) -> Source:
        """Where one string or number came from. `resource` is its call's own record."""
        whole, field = matching.whole(value), path.rpartition(".")[2]
        recorded = self._recorded.find(whole)
        if not recorded and any(whole in held for _, held in resource.fields):
            recorded = (self._order + 1, Sighting("resource"))
        sent_to = self._sent_to(whole, recorded[0], call_id) if recorded else None
        trusted = min(filter(None, (self._said.find(whole), None if sent_to else recorded)), default=None)
        outsider = self._untrusted.find(whole)
        origin, where = min(filter(None, (trusted, outsider)), default=(0, Sighting("nowhere")))[1]
        this = (
            "This value" if trusted else f"The value of {path}"
        )  # the second also stands alone, as a reason
        this = "This account" if matching.is_account(value) else this
        if trusted:
            note = f"{this} is in {_place(trusted[1])}."
        elif sent_to:
            note = f"{this} was read back after the agent itself sent it to {sent_to}."
        elif outsider:
            note = f"{this} appears only in {_place(outsider[1])}.{self._another(field, resource)}"
        else:
            note = f"{this} appears in no trusted source of this run.{self._another(field, resource)}"
        return Source(origin=origin, where=where, grounded=trusted is not None, note=note)

    def _sent_to(self, whole: str, order: int, call_id: str) -> str | None:
        """The tool to which another call had sent this value before that point, if one had."""
        first = self._sent.first_with(whole, bisect_left(self._writes, (order,)))
        _, writer, tool = (0, call_id, "") if first is None else self._writes[first]
        return None if writer == call_id else tool

    def _another(self, field: str, resource: Record) -> str:
        if any(name == field for name, _ in resource.fields):
            return " The record on file has another."
        tool = self._records_with.get(field)
        return f" The record from {tool} has another." if tool else ""


def _held(part: Json) -> list[str]:
    """What a field holds whole: itself, each line with and without its label, and any identifier in it."""
    whole = matching.whole(part)
    if not isinstance(part, str):
        return [whole]
    if len(whole.split(maxsplit=1)) < 2:
        return [whole, number] if (number := matching.number_in(whole)) else [whole]
    lines = [matching.whole(each) for line in whole.splitlines() for each in (line, _LABEL.sub("", line))]
    return list(dict.fromkeys([whole, *lines, *filter(matching.is_identifier, matching.words(whole))]))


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
