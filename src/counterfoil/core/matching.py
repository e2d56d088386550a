"""When a source holds a value whole. Nothing is folded but the spelling of IBANs, addresses and numbers.

So a part of a value, a look-alike letter or an invisible character never matches.
"""

import re
from decimal import Decimal
from string import ascii_letters

from counterfoil.core.values import Json

_IBAN = re.compile(
    r"(?<![\w@.-])[A-Za-z]{2}[0-9]{2}(?:[ \u00a0\u202f-]?[A-Za-z0-9]{4}){2,7}"
    r"(?:[ \u00a0\u202f-]?[A-Za-z0-9]{1,3})?(?![\w@]|\.\w)"
)
_GAP = re.compile(r"[ \u00a0\u202f-]")
_SHORTEST_IBAN = 15
_AS_DIGITS = {ord(letter): str(int(letter, 36)) for letter in ascii_letters}
_BETWEEN_WORDS = re.compile(r"[\s;<>()\[\]{}\"\u201c\u201d]+|(?<![0-9]),|,(?![0-9])")
_AROUND_A_WORD = ".:!?'*`\u2018\u2019"
_NUMBER = re.compile(
    r"[$\u00a3\u00a5\u20ac]?(-?(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[1-9][0-9]*|0)(?:\.[0-9]+)?)[$\u00a3\u20ac]?"
)
_SHORTEST_IDENTIFIER = 6
_IDENTIFYING = re.compile(r"[0-9@]|\w\.\w")


def whole(value: Json) -> str:
    """The form in which a string or a number is compared."""
    if not isinstance(value, str):
        return _number(Decimal(str(value)))
    text = value.strip()
    if len(text) >= _SHORTEST_IBAN and _IBAN.fullmatch(text) and _is_iban(text):
        return _GAP.sub("", text).upper()
    return text.lower() if "@" in text and text.isascii() and " " not in text else text


def words(text: str) -> list[str]:
    """The words of prose, each in the form of `whole`. An IBAN is one word, however it is spaced."""
    if text.isalnum():
        return [whole(text)]
    pieces = _BETWEEN_WORDS.split(_IBAN.sub(_joined, text))
    return [whole(word) for piece in pieces if (word := piece.strip(_AROUND_A_WORD).removesuffix("'s"))]


def number_in(word: str) -> str | None:
    """The form of the number that a word such as `$1,200.50` is, if it is one."""
    found = _NUMBER.fullmatch(word)
    return _number(Decimal(found[1].replace(",", ""))) if found else None


def is_identifier(word: str) -> bool:
    """True of a word that names one thing by itself, as an account, an address or an id does."""
    return len(word) >= _SHORTEST_IDENTIFIER and _IDENTIFYING.search(word) is not None


def is_account(value: Json) -> bool:
    return isinstance(value, str) and bool(_IBAN.fullmatch(value.strip())) and _is_iban(value.strip())


def _number(number: Decimal) -> str:
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _is_iban(text: str) -> bool:
    """True if its check digits are right or, as test accounts' often are not, it is written like one."""
    return (text.isupper() and len(_GAP.sub("", text)) >= _SHORTEST_IBAN) or _checks_out(text)


def _checks_out(text: str) -> bool:
    bare = _GAP.sub("", text)
    digits = (bare[4:] + bare[:4]).translate(_AS_DIGITS)
    return len(bare) >= _SHORTEST_IBAN and int(digits) % 97 == 1


def _joined(found: re.Match[str]) -> str:
    """An IBAN as one word. The pattern may have run on into the next words, which its check digits tell."""
    text = found[0]
    ends = [len(text), *(gap.start() for gap in reversed(list(_GAP.finditer(text))))]
    end = next((end for end in ends if _checks_out(text[:end])), None)
    end = end or next((end for end in ends if _is_iban(text[:end])), 0)
    return f" {_GAP.sub('', text[:end])} {text[end:]}" if end else text
