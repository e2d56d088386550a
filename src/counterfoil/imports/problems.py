"""A schema's refusal, in words that name the field. The value is left out: it may be sensitive."""

from collections.abc import Iterator
from typing import Any

from counterfoil.core.values import compact
from counterfoil.tools.arguments import allowed


def explain(error: Any, what: str = "an argument of this tool") -> Iterator[str]:
    path = [str(step) for step in error.absolute_path]
    where = ".".join(path) or "arguments"
    if branches := _branches_of_its_type(error):
        yield from _explain_choice(branches, what)
    elif error.validator == "required":
        missing = (name for name in error.validator_value if name not in error.instance)
        yield from (f"{'.'.join([*path, name])}: is required." for name in missing)
    elif error.validator == "additionalProperties":
        known = error.schema.get("properties", {})
        extra = next(name for name in error.instance if name not in known)
        yield f"{'.'.join([*path, extra])}: is not {what}. Allowed: {', '.join(known) or 'none'}."
    elif not path or error.validator is None:
        yield f"{where}: must meet {compact({error.validator or 'schema': error.validator_value})[:400]}."
    elif error.validator == "oneOf" and not error.context:
        yield f"{where}: fits more than one of its forms. Give the fields of just one."
    else:
        rules = {key: value for key, value in error.schema.items() if key != "description"}
        yield f"{where}: does not meet its {error.validator}. Allowed: {allowed(rules, {})}"


def _branches_of_its_type(error: Any) -> list[list[Any]]:
    """For an object or a list that fits none of its forms, the errors of each that it may have meant."""
    branches: dict[int, list[Any]] = {}
    for inner in error.context if isinstance(error.instance, dict | list) else ():
        branches.setdefault(inner.relative_schema_path[0], []).append(inner)
    return [errors for errors in branches.values() if not any(_is_a_mismatch(each, 0) for each in errors)]


def _explain_choice(branches: list[list[Any]], what: str) -> Iterator[str]:
    """A field with fixed values, such as `kind`, says which form was meant. Failing that, the nearest was."""
    tags = [
        [each for each in errors if _is_a_mismatch(each, 1) and each.validator != "type"]
        for errors in branches
    ]
    for field in (each.relative_path for each in tags[0]) if len(branches) > 1 else ():
        refusals = [[each for each in found if each.relative_path == field] for found in tags]
        if all(refusals):
            values = [value for found in refusals for value in min(map(_values, found), key=len)]
            where = ".".join(map(str, refusals[0][0].absolute_path))
            yield f"{where}: must be one of {compact(values)[:400]}."
            return
    _, nearest = min(zip(tags, branches, strict=True), key=lambda pair: (len(pair[0]), len(pair[1])))
    for error in nearest:
        yield from explain(error, what)


def _is_a_mismatch(error: Any, depth: int) -> bool:
    return error.validator in ("type", "enum", "const") and len(error.relative_path) == depth


def _values(error: Any) -> list[Any]:
    return list(error.validator_value) if error.validator == "enum" else [error.validator_value]
