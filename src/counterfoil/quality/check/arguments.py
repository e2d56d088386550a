"""A tool's arguments. Each rule is a test of one field; a tool gets one finding for each rule."""

import re
from collections.abc import Callable, Iterator

from counterfoil.quality.check.fields import Field, fields, takes_anything
from counterfoil.quality.check.words import READS, UPDATES, WRITES, vocabulary, words
from counterfoil.tools.tool import Tool

Test = Callable[[Field, Tool], object]

FIXES: dict[str, str] = {}
_RULES: list[tuple[str, str, Test]] = []

_MOST_NAMED = 4
_SWITCHES = vocabulary("action mode operation op method command verb")
_FORMATTED = vocabulary("id date datetime timestamp email url uri uuid iban")
_MEASURES = vocabulary("amount price cost fee timeout duration delay interval ttl distance weight")
_PAGE_SIZES = vocabulary("limit page_size per_page max_results top_k")
_PAGING = _PAGE_SIZES | vocabulary("offset page cursor sort sort_by order_by")
_IDENTITIES = vocabulary(
    "user_id actor actor_id acting_user current_user as_user principal principal_id caller caller_id "
    "requester requester_id requested_by approved_by approver tenant tenant_id is_admin api_key "
    "access_token auth_token"
)
_UNIT = r"cents?(?![a-z])|\b(currency unit|\w*seconds|ms|minutes|hours|days|\w*met(er|re)s|\w*grams)\b"
_RANGE = r"\b(between|from) \d+ (and|to) \d+|\b(at most|up to|max(imum)?( of| is)?:?) \d+"
_LISTS_CHOICES = re.compile(
    r"\b(one of|either|possible values( are| include)?|allowed values( are)?):? "
    r"[`'\"]?\w+[`'\"]?(,| or) (or )?[`'\"]?\w+[`'\"]?(,|\.|$| or )",
    re.IGNORECASE,
)


def faults(tool: Tool) -> Iterator[tuple[str, str]]:
    everything = list(fields(tool.arguments.schema))
    for code, reason, test in _RULES:
        if paths := [*dict.fromkeys(".".join(field.path) for field in everything if test(field, tool))]:
            rest = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
            yield code, f"{', '.join(paths[:_MOST_NAMED])}{rest}: {reason}"


def _rule(code: str, reason: str, fix: str) -> Callable[[Test], None]:
    FIXES[code] = fix
    return lambda test: _RULES.append((code, reason, test))


def _free_text(field: Field) -> bool:
    return field.may_be("string") and not field.has("enum", "const", "pattern", "format")


def _said_in_prose(field: Field, tool: Tool, pattern: str) -> object:
    """Enough for an imported tool: its schema is not the user's to change, and its server enforces it."""
    return tool.source and re.search(pattern, field.description, re.IGNORECASE)


def _on_top(field: Field) -> bool:
    return len(field.path) == 1


def _in_reach(field: Field, tool: Tool) -> bool:
    """Deep in an imported schema, these names are mostly those of the service's own records."""
    return _on_top(field) or not tool.source


@_rule("mixed-modes", "one switch can choose between reading and writing.", "Make one tool of each job.")
def _mixed_modes(field: Field, tool: Tool) -> object:
    if not (_on_top(field) and field.name in _SWITCHES):
        return False
    verbs = {word for choice in field.choices for word in words(str(choice))}
    return (verbs & READS and verbs & WRITES) or (field.name in ("action", "operation") and _free_text(field))


@_rule("dry-run-off", "the call is real unless the model thinks of asking.", "Use a .preview hook instead.")
def _dry_run_off(field: Field, tool: Tool) -> bool:
    return tool.contract.writes and field.name == "dry_run" and field.schema.get("default") is not True


@_rule("nested", "an object inside an object is hard for a model to build.", "Flatten it, or split the tool.")
def _nested(field: Field, tool: Tool) -> bool:
    return len(field.path) == 2 and any(form.get("properties") for form in field.forms + field.items)


@_rule(
    "open-schema", "it takes any JSON, so nothing guides or checks the model.", "Give it a type or a model."
)
def _open_schema(field: Field, tool: Tool) -> bool:
    return any(map(takes_anything, field.forms + field.items))


@_rule(
    "no-format",
    "any text passes, so a name or a guess will too.",
    "Use a type such as date or UUID, or Field(pattern=...).",
)
def _no_format(field: Field, tool: Tool) -> bool:
    return _in_reach(field, tool) and field.words[-1] in _FORMATTED and _free_text(field)


@_rule("no-unit", "the name gives no unit.", "End the name with it, as in amount_cents or timeout_seconds.")
def _no_unit(field: Field, tool: Tool) -> bool:
    contract = tool.contract
    whole_units = (
        contract.currency_field and not contract.minor_units and ".".join(field.path) == contract.amount
    )
    if whole_units or _said_in_prose(field, tool, _UNIT):
        return False
    return _in_reach(field, tool) and field.words[-1] in _MEASURES and field.may_be("integer", "number")


@_rule(
    "no-bound", "a page size needs a maximum, and an amount a minimum.", "Add Field(le=...) or Field(ge=...)."
)
def _no_bound(field: Field, tool: Tool) -> bool:
    if (
        not field.may_be("integer", "number")
        or field.has("enum", "const")
        or _said_in_prose(field, tool, _RANGE)
    ):
        return False
    if ".".join(field.path) == tool.contract.amount:
        return not field.has("minimum", "exclusiveMinimum")
    return (
        _in_reach(field, tool) and field.name in _PAGE_SIZES and not field.has("maximum", "exclusiveMaximum")
    )


@_rule("no-enum", "it has a fixed set of values, and takes any text.", "List them: Literal[...].")
def _no_enum(field: Field, tool: Tool) -> object:
    return _free_text(field) and (field.name == "status" or _LISTS_CHOICES.search(field.description))


@_rule("no-default", "the model must invent a value that it has no view on.", "Give it a default.")
def _no_default(field: Field, tool: Tool) -> bool:
    return _on_top(field) and field.required and field.name in _PAGING and not tool.contract.writes


@_rule(
    "unclear-null",
    "nothing says how null differs from leaving it out.",
    "Say in its description what null means, or do not allow None.",
)
def _unclear_null(field: Field, tool: Tool) -> bool:
    if not field.may_be("null") or re.search(r"\bnull\b", field.description, re.IGNORECASE):
        return False
    updates = tool.contract.writes and not UPDATES.isdisjoint(words(tool.name))  # null may clear, or may keep
    return updates or field.required or field.schema.get("default") is not None


@_rule("identity-argument", "the model would say who is acting.", "Remove it, and read ctx.principal.")
def _identity(field: Field, tool: Tool) -> bool:
    return _in_reach(field, tool) and field.name in _IDENTITIES


@_rule(
    "key-argument", "the model would choose the idempotency key.", "Remove it, and read ctx.idempotency_key."
)
def _key(field: Field, tool: Tool) -> bool:
    return any(word.startswith(("idempoten", "dedup")) for word in field.words) and field.may_be("string")
