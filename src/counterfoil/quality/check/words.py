"""The English that the rules know."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


READS = vocabulary(
    "get list read search find fetch lookup look show view query describe retrieve check count"
)
UPDATES = vocabulary("update edit set patch change modify")
# Only these are rarely nouns, so only these show that a name means a write.
PLAIN_WRITES = vocabulary("create delete remove send cancel write add insert destroy submit approve pay")
WRITES = UPDATES | PLAIN_WRITES | vocabulary("refund charge transfer book close move post put issue void")
ACTIONS = READS | WRITES


def words(name: str) -> list[str]:
    """`order_id`, `orderId` and `order-id` all give order, id."""
    return [word.lower() for word in _WORD.findall(name)]
