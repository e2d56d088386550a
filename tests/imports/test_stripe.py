"""Stripe's published description, with every request sent to a local recorder."""

import gzip
import json
import random
import re
from pathlib import Path
from urllib.parse import parse_qsl, unquote

import pytest
import yaml
from jsonschema import Draft4Validator

from counterfoil.imports.importing import import_openapi
from tests.imports.kit import Recorder, call, connected

SPEC = Path(__file__).parents[3] / "shared/data/stripe-2023-05.yaml.gz"
FORM = "application/x-www-form-urlencoded"

pytestmark = pytest.mark.skipif(not SPEC.exists(), reason="needs Stripe's description in ../shared/data")


def example(schema):
    """A value with every field set, made from Stripe's own schema."""
    if "anyOf" in schema:
        return example(schema["anyOf"][0])
    if "enum" in schema:
        return schema["enum"][-1]
    if schema["type"] == "object":
        if "properties" in schema:
            return {name: example(field) for name, field in schema["properties"].items()}
        return {"k": example(schema.get("additionalProperties") or {"type": "string"})}
    if schema["type"] == "array":
        return [example(schema["items"])]
    return {"string": "a&", "integer": 7, "number": 1.5, "boolean": True}[schema["type"]]


def leaves(name, value):
    if isinstance(value, dict | list) and value:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [leaf for key, item in items for leaf in leaves(f"{name}[{key}]", item)]
    return [(name, "true" if value is True else str(value or ""))]


@pytest.fixture(scope="module")
def stripe(tmp_path_factory):
    out = tmp_path_factory.mktemp("stripe") / "stripe.yaml"
    with Recorder() as service, pytest.MonkeyPatch.context() as patch:
        patch.setenv("STRIPE_TOKEN", "not-a-real-key")
        report = import_openapi(out, str(SPEC), url=service.url, idempotency_header="Idempotency-Key")
        assert f'url: "{service.url}"' in out.read_text()
        paths = yaml.load(gzip.decompress(SPEC.read_bytes()), yaml.CSafeLoader)["paths"]
        yield out, report, paths, service


async def test_every_stripe_operation_works_or_is_listed_with_its_reason(stripe):
    out, report, paths, service = stripe
    service.seen.clear()
    assert list(report.skipped) == ["PostFiles"]
    assert all("files.stripe.com" in why for why in report.skipped.values())
    operations = [
        (method.upper(), path, operation)
        for path, item in paths.items()
        for method, operation in item.items()
        if operation["operationId"] not in report.skipped
    ]
    async with connected(out) as tools:
        for name, (method, path, operation) in zip(report.added, operations, strict=True):
            assert name[:56] == operation["operationId"][:56]
            given = {"path": {}, "query": {}}
            for parameter in operation.get("parameters", ()):
                given[parameter["in"]][parameter["name"]] = example(parameter["schema"])
            body = example(operation["requestBody"]["content"][FORM]["schema"])
            assert await tools[name].source.hold(name) is None
            assert await call(tools[name], given["path"] | given["query"] | body) == {"ok": True}
            seen = service.seen[-1]
            route, _, query = seen.target.partition("?")
            assert (seen.method, route) == (method, re.sub(r"\{\w+\}", "a%26", path))
            assert seen.headers["Idempotency-Key"] == (None if method == "GET" else "key-1")
            for sent, values in ((query, given["query"]), (seen.body.decode(), body)):
                expected = [leaf for key, value in values.items() for leaf in leaves(key, value)]
                assert parse_qsl(sent, keep_blank_values=True) == expected, name
    assert len(service.seen) == 451


def drawn(schema, rng, *, plain=False):
    """Any value of a schema that the model is shown. What goes in a path or a key is `plain`."""
    if "anyOf" in schema:
        return drawn(rng.choice(schema["anyOf"]), rng)
    if "enum" in schema:
        return rng.choice(schema["enum"])
    match schema.get("type"):
        case "object" if "properties" in schema:
            fields = schema["properties"]
            names = [name for name in fields if name in schema.get("required", ()) or rng.random() < 0.4]
            return {name: drawn(fields[name], rng) for name in names}
        case "object":
            values = schema.get("additionalProperties") or {"type": "string"}
            return {"k" + drawn({}, rng, plain=True): drawn(values, rng) for _ in range(rng.randrange(3))}
        case "array":
            return [drawn(schema["items"], rng) for _ in range(rng.randrange(3))]
        case "integer":
            return rng.choice([0, -1, 7, 10**18 + 1])
        case "number":
            return rng.choice([0, 19.99, -0.5, 1e-7])
        case "boolean":
            return rng.random() < 0.5
    letters = "aZ0&=+%?#é💶\"'" + ("" if plain else " /\\[].;\n")
    return "".join(rng.choices(letters, k=rng.randint(int(plain), min(schema.get("maxLength", 6), 6))))


def unbracketed(text):
    """A form as a server reads it: `a[0][b]=1` is nested, and every value is text."""
    root = {}
    for name, value in parse_qsl(text, keep_blank_values=True, strict_parsing=True):
        *way, last = re.findall(r"[^\[\]]+", name)
        node = root
        for step in way:
            node = node.setdefault(step, {})
        assert last not in node
        node[last] = value
    return root


def typed(value, like):
    """Form text, read as the types that were given. A form writes an empty collection as no text."""
    if isinstance(like, dict):
        return {name: typed(item, like[name]) for name, item in (value or {}).items()}
    if isinstance(like, list):
        return [typed(value[str(index)], like[index]) for index in range(len(value))]
    return value if isinstance(like, str) else json.loads(value)


async def test_arguments_drawn_from_the_shown_schema_are_accepted_and_make_a_valid_request(stripe):
    out, report, paths, service = stripe
    rng = random.Random(17)
    operations = [(path, each) for path, item in paths.items() for each in item.values()]
    operations = [(path, each) for path, each in operations if each["operationId"] not in report.skipped]
    async with connected(out) as tools:
        for name, (path, operation) in [*zip(report.added, operations, strict=True)] * 2:
            shown = tools[name].spec.schema
            given = drawn(shown, rng)
            in_path = re.findall(r"\{(\w+)\}", path)
            given |= {each: drawn(shown["properties"][each], rng, plain=True) for each in in_path}
            await call(tools[name], given)
            route, _, query = (seen := service.seen[-1]).target.partition("?")
            steps = re.fullmatch(re.sub(r"\{\w+\}", "([^/]+)", path), route).groups()
            arrived = dict(zip(in_path, map(unquote, steps), strict=True)) | typed(unbracketed(query), given)
            body = typed(unbracketed(seen.body.decode()), given)
            assert arrived | body == given, name
            parameters = operation.get("parameters", ())
            described = {
                "properties": {each["name"]: each["schema"] for each in parameters},
                "required": [each["name"] for each in parameters if each.get("required")],
                "additionalProperties": False,
            }
            Draft4Validator(described).validate(arrived)
            Draft4Validator(operation["requestBody"]["content"][FORM]["schema"]).validate(body)
