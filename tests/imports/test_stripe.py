"""Stripe's published description, with every request sent to a local recorder."""

import gzip
import re
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
import yaml

from counterfoil.imports.importing import import_openapi
from tests.imports.kit import call, connected

SPEC = Path(__file__).parents[3] / "shared/data/stripe-2023-05.yaml.gz"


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


@pytest.mark.skipif(not SPEC.exists(), reason="needs Stripe's description in ../shared/data")
async def test_every_stripe_operation_works_or_is_listed_with_its_reason(tmp_path, service, monkeypatch):
    monkeypatch.setenv("STRIPE_TOKEN", "not-a-real-key")
    out = tmp_path / "stripe.yaml"
    report = import_openapi(out, str(SPEC), url=service.url, idempotency_header="Idempotency-Key")
    assert list(report.skipped) == ["PostFiles", "GetQuotesQuotePdf"]
    assert f'url: "{service.url}"' in out.read_text()
    paths = yaml.load(gzip.decompress(SPEC.read_bytes()), yaml.CSafeLoader)["paths"]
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
            body = example(operation["requestBody"]["content"]["application/x-www-form-urlencoded"]["schema"])
            assert await tools[name].source.hold(name) is None
            assert await call(tools[name], given["path"] | given["query"] | body) == {"ok": True}
            seen = service.seen[-1]
            route, _, query = seen.target.partition("?")
            assert (seen.method, route) == (method, re.sub(r"\{\w+\}", "a%26", path))
            assert seen.headers["Idempotency-Key"] == (None if method == "GET" else "key-1")
            for sent, values in ((query, given["query"]), (seen.body.decode(), body)):
                expected = [leaf for key, value in values.items() for leaf in leaves(key, value)]
                assert parse_qsl(sent, keep_blank_values=True) == expected, name
    assert len(service.seen) == 450
