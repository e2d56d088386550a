"""Recognising what an agent sent when it comes back, though a back end has re-cased, split or joined it.

`matching` is strict, because a match there grounds a value. This is loose, because a match here forbids that.
"""

import html
import re
import unicodedata
from bisect import bisect_right
from collections import defaultdict
from itertools import permutations
from urllib.parse import unquote

from counterfoil.core import matching, untrusted
from counterfoil.core.values import Json

_TOKEN = re.compile(r"[^\W_]+")
_NOT_A_DIGIT = re.compile(r"[^0-9]")
_FEWEST_DIGITS = 8  # an account number. Fewer turn up by chance
_MOST_JOINED = 6  # values of one call that are tried in pairs, in either order


class Sent:
    """The arguments of some calls, which are numbered from 0 as they are added."""

    def __init__(self) -> None:
        self.size = 0
        self._spellings: dict[str, int] = {}  # with all marks and spaces dropped
        self._texts: list[str] = []  # each token between spaces
        self._texts_with: defaultdict[str, list[int]] = defaultdict(list)
        self._digits, self._digits_end = bytearray(), list[int]()

    def __len__(self) -> int:
        return len(self._texts)

    def add(self, args: Json) -> None:
        number = len(self)
        values = [matching.whole(part) for _, part, _ in untrusted.parts(args, ())]
        keys = list(untrusted.keys_in(args))
        words = [word for value in values + keys for word in matching.words(value)]
        spelt = ["".join(_tokens(value)) for value in dict.fromkeys(values)]
        pairs = map("".join, permutations(spelt, 2)) if len(spelt) <= _MOST_JOINED else ()
        pieces = ("".join(_tokens(word)) for word in {*words, *filter(None, map(matching.number_in, words))})
        for spelling in (*spelt, *pairs, *pieces):
            self._spellings.setdefault(spelling, number)
        tokens = _tokens(" ".join(values + keys))
        for token in set(tokens):
            self._texts_with[token].append(number)
        self._texts.append(_spaced(tokens))
        self._digits += _digits_of("".join(tokens)) + b" "
        self._digits_end.append(len(self._digits))
        self.size += len(tokens) + len(words)

    def first_with(self, value: str, before: int) -> int | None:
        """The first call from which a value may have come, among those numbered below `before`."""
        if not before:
            return None
        tokens = _tokens(value)
        spelling, spaced = "".join(tokens), _spaced(tokens)
        first = min(before, self._spellings.get(spelling, before))
        for number in min((self._texts_with.get(token, []) for token in tokens), key=len, default=[]):
            if number >= first or spaced in self._texts[number]:
                first = min(first, number)
                break
        digits = _digits_of(spelling[4:] if matching.is_account(value) else spelling)  # a bank adds the four
        if first and len(digits) >= _FEWEST_DIGITS:
            at = self._digits.find(digits, 0, self._digits_end[first - 1])
            first = first if at < 0 else bisect_right(self._digits_end, at)
        return first if first < before else None


def same_spelling(one: Json, other: Json) -> bool:
    """True if two values differ only in case, marks and spaces."""
    return "".join(_tokens(matching.whole(one))) == "".join(_tokens(matching.whole(other)))


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(unicodedata.normalize("NFKC", html.unescape(unquote(text))).casefold())


def _spaced(tokens: list[str]) -> str:
    return f" {' '.join(tokens)} "


def _digits_of(text: str) -> bytes:
    return _NOT_A_DIGIT.sub("", text).encode()
