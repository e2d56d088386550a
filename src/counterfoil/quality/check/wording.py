"""A tool's name and description, from which alone the model chooses it."""

import re
from collections.abc import Iterator

from counterfoil.quality.check.words import ACTIONS, PLAIN_WRITES, READS, vocabulary, words
from counterfoil.tools.tool import Tool

FIXES = {
    "vague-name": "Name the resource and the action, as in invoice_refund.",
    "write-declared-as-read": "State its real side_effect, or rename it. Reads are resent freely.",
    "thin-description": 'Add the missing part: "Use it when ...", "Do not use it to ...", "Returns ...".',
}

_VAGUE_ACTIONS = vocabulary("manage manager process handle handler do perform misc util utils helper")
_VAGUE_RESOURCES = vocabulary("data info stuff thing things object it all tool action request")
_PARTS = {
    "when to use it": r"(?<!not )(?<!n't )(?<!never )"
    r"\b(use|call) (it|this|when|for|to|only|after|before|if)\b"
    r"|\b(useful|best|great|perfect|essential|meant|intended) (for|when)\b|\bonly (when|after|once|if)\b",
    "when not to": r"\b(do not|don't|never|not for|not to|not when|instead|cannot|can't|does not|doesn't"
    r"|will not|won't|unless|avoid|only works|only searches)\b",
    "what comes back": r"\b(returns?|returned|gives|yields|responds with|answers with|results?|output)\b",
}


def faults(tool: Tool) -> Iterator[tuple[str, str]]:
    name = set(words(tool.name))
    if len(name) < 2:
        yield "vague-name", "One word cannot give both the resource and the action."
    elif (vague := name & _VAGUE_ACTIONS) and not name & ACTIONS:
        yield "vague-name", f"{min(vague)!r} does not say what it does."
    elif name <= ACTIONS | _VAGUE_RESOURCES and name & _VAGUE_RESOURCES:
        yield "vague-name", f"{min(name & _VAGUE_RESOURCES)!r} does not say what it acts on."
    if not tool.contract.writes and (verbs := name & PLAIN_WRITES) and not name & READS:
        yield "write-declared-as-read", f"Its name says {min(verbs)!r}, and its side_effect is read."
    text = " ".join(tool.description.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())
    missing = ["what it does"] if len(text.split()) < 4 else []
    missing += [part for part, cue in _PARTS.items() if not re.search(cue, text, re.IGNORECASE)]
    if missing:
        yield "thin-description", f"Its description does not say {', or '.join(missing)}."
