"""Ranking tools by how well they match a few words, with BM25."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from counterfoil.core.conversation import ToolSpec

_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W_]+")
_ENDING = re.compile(r"(?<=...)(?:ies|ied|ing|es|ed|(?<!s)s|e|y)$")
_SATURATION, _LENGTH_PENALTY = 1.2, 0.75  # BM25's usual k1 and b
_NAME_WEIGHT = 4  # of a name that the query covers whole, against the best that a text can score


class _Terms(NamedTuple):
    name: frozenset[str]
    text: Counter[str]  # the name, the description and the names of the arguments


class ToolIndex:
    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._terms = {tool: _terms_of(tool) for tool in tools}
        self._holders = Counter(term for terms in self._terms.values() for term in terms.text)
        self._usual_length = sum(terms.text.total() for terms in self._terms.values()) / (len(tools) or 1)

    def ranked(self, query: str) -> list[ToolSpec]:
        """The tools that share a word with the query, best first. Ties keep the catalog's order."""
        rarity = {
            term: math.log(1 + (len(self._terms) - holders + 0.5) / (holders + 0.5))
            for term in _stems(query)
            if (holders := self._holders[term])
        }
        scores = {tool: self._score(terms, rarity) for tool, terms in self._terms.items()}
        return sorted(filter(scores.__getitem__, scores), key=scores.__getitem__, reverse=True)

    def _score(self, terms: _Terms, rarity: dict[str, float]) -> float:
        """The name counts by itself too, as an API's main operations have short names and long texts."""
        name, text = terms
        damping = _SATURATION * (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * text.total() / self._usual_length)
        return sum(
            weight * (text[term] / (text[term] + damping) + _NAME_WEIGHT * (term in name) / len(name))
            for term, weight in rarity.items()
        )

    def subjects(self, most: int) -> list[str]:
        """The commonest words in the tools' names."""
        counts = Counter(word for tool in self._terms for word in _words(tool.name) if word.isalpha())
        return [word for word, _ in counts.most_common(most)]


@lru_cache(maxsize=8192)  # roles give an agent several indexes
def _terms_of(tool: ToolSpec) -> _Terms:
    text = " ".join([tool.name, tool.description, *tool.schema.get("properties", ())])
    return _Terms(frozenset(_stems(tool.name)), Counter(_stems(text)))


def _words(text: str) -> list[str]:
    return _WORD.findall(_HUMP.sub(" ", text).casefold())


def _stems(text: str) -> list[str]:
    """The words without their commonest English endings, so that "disputed" finds `list_disputes`."""
    return [_ENDING.sub("", word) for word in _words(text)]
