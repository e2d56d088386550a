"""Where a contract's currency does not fit its tool's arguments."""

import re
from collections.abc import Iterator

from counterfoil.core.contract import Contract
from counterfoil.core.values import Json, JsonObject
from counterfoil.tools.schemas import forms

_CURRENCY = re.compile(r".*((?<!con)currency|ccy)_?(code|id|iso|iso_?code)?", re.IGNORECASE)


def currency_mistakes(contract: Contract, schema: JsonObject) -> Iterator[str]:
    if contract.denomination and contract.denomination.fixed and contract.currency in _fields(schema, schema):
        yield f"currency={contract.currency!r} is both a code and an argument. Rename the argument."
    *parents, name = (contract.currency_field or "").split(".")
    if parents and (beside := _fields_at(parents, schema)) and name not in beside:
        yield f"{contract.currency!r} is not an argument. Under {parents[-1]} there are: {', '.join(beside)}."
    if not (field := unnamed_currency(contract, schema)):
        return
    if contract.currency:
        yield (
            f'currency="{contract.currency}" ignores the argument {field!r}. '
            f'Write currency="{field}", or allow that argument only one value.'
        )
    for above in (tier.above for tier in contract.approval if tier.above is not None):
        yield (
            f"the approval threshold {above} ignores the argument {field!r}. "
            f'Add currency="{field}", and write above={{"EUR": {above}, ...}}.'
        )


def unnamed_currency(contract: Contract, schema: JsonObject) -> str | None:
    """The path of an argument that can put the amount in several currencies. It lies beside it, or above."""
    if contract.amount is None or contract.currency_field:
        return None
    parents = [] if contract.amount.startswith("resource.") else contract.amount.split(".")[:-1]
    for depth in range(len(parents), -1, -1):
        fields = _fields_at(parents[:depth], schema)
        found = (name for name in fields if _CURRENCY.fullmatch(name) and _varies(fields[name], schema))
        if name := min(found, key=len, default=None):
            return ".".join([*parents[:depth], name])
    return None


def _fields(schema: Json, root: JsonObject) -> JsonObject:
    return {name: field for form in forms(schema, root) for name, field in form.get("properties", {}).items()}


def _fields_at(path: list[str], root: JsonObject) -> JsonObject:
    fields = _fields(root, root)
    for step in path:
        fields = _fields(fields.get(step), root)
    return fields


def _varies(schema: Json, root: JsonObject) -> bool:
    """Whether a field is text with more than one possible value."""
    found = list(forms(schema, root))
    choices = {
        str(it) for form in found for it in ([form["const"]] if "const" in form else form.get("enum", ()))
    }
    return len(choices) != 1 and not any(form.get("type") in ("boolean", "object", "array") for form in found)
