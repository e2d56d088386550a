"""An OpenAPI 3.0 or 3.1 description, read as tool definitions with flat arguments."""

import gzip
import html
import io
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin

import httpx
from pydantic import ValidationError

from counterfoil.core.errors import SetupError
from counterfoil.core.values import Json, JsonObject, storable
from counterfoil.imports import yaml_text
from counterfoil.imports.contract_file import Definition
from counterfoil.imports.credentials import VARIABLE, Credentials
from counterfoil.imports.schema import Unsupported, bundle, fields_of, follow, parts, types_of
from counterfoil.imports.server import Listing
from counterfoil.tools.http import KEY_NAME

FORM = "application/x-www-form-urlencoded"
_METHODS = ("get", "head", "options", "post", "put", "patch", "delete", "trace")
_FLAT = {"type", "properties", "required", "description", "additionalProperties", "default"}
_BINARY = re.compile(r"^(?:image|audio|video)/|/(?:pdf|zip|gzip|octet-stream)")
# Headers that are ours to set, or that could send a request elsewhere.
_RESERVED = re.compile(
    r"accept(-encoding)?|authorization|connection|content-(type|length|encoding)|cookie|forwarded|host"
    r"|transfer-encoding|proxy-.*|x-forwarded-.*|x-(http-)?method(-override)?|x-(original|rewrite)-url",
    re.IGNORECASE,
)


def is_url(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def fetch(named: str, folder: Path) -> bytes:
    """The description's bytes. No credential goes with the request, but for one that its URL names."""
    credentials = Credentials()
    location = credentials.expand(named)
    most = yaml_text.MOST_BYTES
    try:
        if is_url(location):
            raw = bytearray()
            with httpx.stream("GET", location, follow_redirects=True, timeout=10) as response:
                if not response.is_success:
                    raise OSError(f"HTTP {response.status_code}")
                for chunk in response.iter_bytes():
                    raw += chunk
                    if len(raw) > most:
                        break
            data = bytes(raw)
        else:
            with (folder / location).open("rb") as file:
                data = file.read(most + 1)
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(most + 1)
    except (OSError, EOFError, zlib.error, httpx.HTTPError, httpx.InvalidURL) as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        cause = credentials.blank(cause)
        raise SetupError(f"Cannot read {named}: {cause}. Give an OpenAPI file, or its URL.") from None
    if len(data) > most:
        raise SetupError(f"{named} is over {most:,} bytes. Split it.")
    return data


@dataclass(frozen=True)
class Operation:
    name: str
    method: str
    path: str
    item: JsonObject
    details: JsonObject

    @property
    def tags(self) -> list[str]:
        tags = self.details.get("tags")
        return list(map(str, tags)) if isinstance(tags, list) else []


class Spec:
    def __init__(self, raw: bytes, location: str) -> None:
        self.location = location
        self.document = _parse(yaml_text.decode(raw, location), location)
        version = self.document.get("openapi") if isinstance(self.document, dict) else None
        if not re.match(r"3\.[01]\b", str(version)) or not isinstance(self.document.get("paths"), dict):
            raise SetupError(f"{location} is not OpenAPI 3.0 or 3.1 with paths. Convert Swagger 2.0 first.")
        self.unreadable: dict[str, str] = {}
        self.operations: dict[str, Operation] = {}
        for path, item in self.document["paths"].items():
            try:
                self._add(path, follow(self.document, item))
            except Unsupported as error:
                self.unreadable[path] = str(error)

    def _add(self, path: str, item: Json) -> None:
        if path.startswith("x-") or not isinstance(item, dict):
            return
        for method in (method for method in item if method in _METHODS and isinstance(item[method], dict)):
            name = str(item[method].get("operationId") or "")
            if not name or name in self.operations:
                name = "_".join([method, *re.findall(r"[A-Za-z0-9]+", path)])
            while name in self.operations:
                name += "_"
            self.operations[name] = Operation(name, method.upper(), path, item, item[method])

    def listing(self, names: list[str]) -> Listing:
        listing = Listing()
        for name in filter(self.operations.__contains__, names):
            try:
                listing.definitions[name] = self._define(self.operations[name])
            except Unsupported as error:
                listing.skipped[name] = str(error)
            except (AttributeError, LookupError, TypeError, ValidationError) as error:
                listing.skipped[name] = f"its description is not valid OpenAPI ({type(error).__name__})"
        return listing

    def base_url(self) -> str:
        try:
            server = self.document["servers"][0]
            url = re.sub(
                r"\{([^{}]*)\}", lambda name: str(server["variables"][name[1]]["default"]), server["url"]
            )
        except (LookupError, TypeError):
            url = "/"
        if VARIABLE.search(url):  # only the operator may name what is read from the worker's environment
            raise SetupError(f"{self.location} names a variable in its server's address. Add --url.")
        return urljoin(self.location, url) if is_url(self.location) else url

    def security_schemes(self, names: list[str]) -> list[JsonObject]:
        """One way to sign in to these operations; by a bearer token, where there is a choice."""
        try:
            stated = (
                self.operations[name].details.get("security", self.document.get("security")) for name in names
            )
            known = self.document["components"]["securitySchemes"]
            ways = [
                [dict(follow(self.document, known[name])) for name in way]
                for way in next(filter(None, stated), [])
            ]
        except (LookupError, TypeError, ValueError):
            return []
        return min(ways, key=lambda way: any(s.get("scheme") == "basic" for s in way), default=[])

    def _define(self, operation: Operation) -> Definition:
        details = operation.details
        self._refuse_the_unusable(operation)
        flat = _Flat()
        route: JsonObject = {"method": operation.method, "path": operation.path}
        for parameter in self._parameters(operation):
            if parameter["in"] == "header" and KEY_NAME.search(parameter["name"]):
                route["key_header"] = parameter["name"]
            else:
                flat.add_parameter(parameter)
        for name in re.findall(r"\{([^{}]*)\}", operation.path):
            if not any(place["to"] == "path" and place["name"] == name for place in flat.places.values()):
                flat.add_parameter({"name": name, "in": "path"})
        request = follow(self.document, details.get("requestBody") or {})
        media = _media(request) if operation.method not in ("GET", "HEAD") else None
        content = request["content"][media] or {} if media else {}
        # One bundle for all, so that they share their $defs.
        members = [*flat.fields.values(), content.get("schema", {})]
        schema = bundle({"prefixItems": members}, self.document)
        *parameters, body = schema.pop("prefixItems")
        flat.fields = dict(zip(flat.fields, parameters, strict=True))
        if media:
            route["media"] = "application/json" if "*" in media else media
            # In an update, a default would overwrite what the caller meant to leave alone.
            updates = operation.method == "PATCH" or (
                operation.method == "POST" and operation.path.endswith("}")
            )
            flat.add_body(body, schema, content.get("encoding") or {}, bool(request.get("required")), updates)
        elif operation.method in ("GET", "HEAD") and request.get("required"):
            raise Unsupported(f"it needs a body with {operation.method}")
        text = "\n\n".join(
            dict.fromkeys(_prose(details[key]) for key in ("summary", "description") if details.get(key))
        )
        return Definition.model_validate(
            {
                "description": text or f"{operation.method} {operation.path}",
                "arguments": {"type": "object", "properties": flat.fields, "required": flat.required}
                | schema,
                "read_only": operation.method in ("GET", "HEAD"),
                "http": route | {"places": flat.places},
            }
        )

    def _refuse_the_unusable(self, operation: Operation) -> None:
        if operation.method == "TRACE" or not re.fullmatch(r"/[^?#\s]*", operation.path):
            raise Unsupported(f"{operation.method} {operation.path} is not a plain route")
        usual = {server["url"].rstrip("/") for server in self.document.get("servers") or ()}
        own = operation.details.get("servers") or operation.item.get("servers")
        if own and usual.isdisjoint(server["url"].rstrip("/") for server in own):
            raise Unsupported(f"it is served from {own[0]['url']}, and a file speaks to one address")
        replies = operation.details.get("responses") or {}
        kinds = [
            kind
            for status in replies
            if status.startswith("2")
            for kind in replies[status].get("content") or ()
        ]
        if operation.method == "GET" and kinds and all(map(_BINARY.search, kinds)):
            raise Unsupported(f"it only returns {kinds[0]}, which a model cannot be given")

    def _parameters(self, operation: Operation) -> Iterator[JsonObject]:
        listed = [*(operation.item.get("parameters") or ()), *(operation.details.get("parameters") or ())]
        schemes = (self.document.get("components") or {}).get("securitySchemes") or {}
        keys = {(scheme.get("in"), str(scheme.get("name")).lower()) for scheme in schemes.values()}
        parameters = {(p["in"], p["name"]): p for p in (follow(self.document, p) for p in listed)}
        for (where, name), parameter in parameters.items():
            if (where, name.lower()) not in keys and not (where == "header" and _RESERVED.fullmatch(name)):
                yield parameter


class _Flat:
    """One operation's arguments, side by side, and where each goes."""

    def __init__(self) -> None:
        self.fields: JsonObject = {}
        self.required: list[str] = []
        self.places: dict[str, JsonObject] = {}

    def add_parameter(self, parameter: JsonObject) -> None:
        to = parameter["in"]
        style = parameter.get("style", "form" if to in ("query", "cookie") else "simple")
        schema = parameter.get("schema", {"type": "string"})
        if content := parameter.get("content"):
            style, schema = "json", next(iter(content.values())).get("schema", {})
        if parameter.get("description") and isinstance(schema, dict):
            schema = schema | {"description": parameter["description"]}
        needed = to == "path" or bool(parameter.get("required"))
        self._add(parameter["name"], to, schema, needed, style, parameter.get("explode", style == "form"))

    def add_body(
        self, body: Json, root: JsonObject, encoding: JsonObject, needed: bool, updates: bool
    ) -> None:
        members = parts(body, root)
        fields, required = fields_of(members)
        rests = [member.get("additionalProperties") for member in members]
        is_flat = all(member.keys() <= _FLAT and types_of(member) in ([], ["object"]) for member in members)
        if not (is_flat and (fields or False in rests) and not any(isinstance(r, dict) and r for r in rests)):
            self._add("body", "body", body, needed, "deepObject", True)
            return
        for name in fields | dict.fromkeys(required):
            field = fields.get(name, {})
            if updates and any("default" in part for part in parts(field, root)):
                field = field | {"default": None}
            how = encoding.get(name) or {}
            style = "json" if "json" in how.get("contentType", "") else how.get("style", "form")
            self._add(name, "field", field, name in required, style, how.get("explode", style == "form"))

    def _add(self, name: str, to: str, schema: Json, needed: bool, style: str, explode: bool) -> None:
        argument = name
        while argument in self.fields:
            argument = f"{'body' if to == 'field' else to}_{argument}"
        self.fields[argument] = schema
        self.places[argument] = {"name": name, "to": to, "style": style, "explode": explode}
        if needed:
            self.required.append(argument)


def _media(request: JsonObject) -> str | None:
    kinds: list[str] = list(request.get("content") or ())
    for wanted in (r"application/json\b", r"[^;]*[/+]json\b", FORM, r"(application|\*)/\*"):
        for kind in kinds:
            if re.match(wanted, kind):
                return kind
    if kinds:
        raise Unsupported(f"its body is {kinds[0]}, and only JSON and form bodies are sent")
    return None


def _prose(text: Json) -> str:
    untagged = re.sub(r"</?(?:p|a|code|em|strong|b|i|ul|ol|li|br|h[1-6])\b[^<>]*>", "", str(text))
    return storable(html.unescape(untagged)).strip()


def _parse(text: str, location: str) -> Json:
    if text.lstrip().startswith("{"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            pass  # it may be YAML's flow style; if not, the error below has the line
    return yaml_text.parse(text, location).data
