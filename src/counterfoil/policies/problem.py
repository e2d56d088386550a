"""Something wrong with a folder of rules."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


@dataclass(frozen=True, order=True, kw_only=True)
class Problem:
    file: str  # empty when it is about the data as a whole
    line: int  # 0 when it is about the whole file or folder
    code: str
    message: str
    fix: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.message} {self.fix}".removeprefix(": ")


def is_slip_for(word: str, known: Iterable[str]) -> bool:
    """Whether an unknown word is more likely a known one, mistyped, than a word of its own."""
    word, names = word.lower(), [name.lower() for name in known]
    return bool(get_close_matches(word, names, 1, 0.8)) or sorted(word) in map(sorted, names)


def suggest(word: object, known: Iterable[str], *, otherwise: str = "") -> str:
    """The fix for a word that is not among the known ones."""
    names = sorted(set(known))
    lowered = {name.lower(): name for name in names}
    if close := get_close_matches(str(word).lower(), lowered, 1):
        return f"Did you mean {lowered[close[0]]}?"
    if otherwise or not names:
        return otherwise or "Remove it."
    return f"Use one of: {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"
