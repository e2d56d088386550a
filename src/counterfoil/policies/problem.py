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


def suggest(word: object, known: Iterable[str], *, otherwise: str = "") -> str:
    """The fix for a word that is not among the known ones."""
    names = sorted(set(known))
    if close := get_close_matches(str(word), names, 1):
        return f"Did you mean {close[0]}?"
    if otherwise or not names:
        return otherwise or "Remove it."
    return f"Use one of: {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"
