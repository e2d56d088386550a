"""Files in an MCP client's arguments, and in the answers that it gets."""

from base64 import b64decode, b64encode
from urllib.parse import quote

from mcp import types

from counterfoil.client.views import CallView
from counterfoil.core.errors import Refused
from counterfoil.core.files import FILE_BYTES, ID_SCHEMA, File
from counterfoil.core.values import Json, JsonObject
from counterfoil.tools.schemas import subschemas
from counterfoil.web.paths import run_path
from counterfoil.web.site import Site

_INLINE = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "media_type": {"type": "string"},
        "base64": {"type": "string", "contentEncoding": "base64"},
    },
    "required": ["name", "base64"],
    "additionalProperties": False,
}
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def take_inline(schema: JsonObject) -> JsonObject:
    """Have a schema take a file's bytes wherever it takes a file's id."""
    for node in [node for node in subschemas(schema) if node.get("pattern") == ID_SCHEMA["pattern"]]:
        node["anyOf"] = [{key: node.pop(key) for key in ("type", "pattern")}, _INLINE]
        if node.get("description") == ID_SCHEMA["description"]:
            node["description"] = "A file: the id of one that an earlier answer held, or the file itself."
    return schema


def decoded(value: Json) -> Json:
    """Arguments, with a `File` for each file that they hold inline."""
    match value:
        case {"name": str(name), "base64": str(text), **rest} if rest.keys() <= {"media_type"}:
            try:
                data = b64decode("".join(text.split()), validate=True)
            except ValueError:
                raise Refused(f"The file {name[:200]!a} is not valid base64. Encode it again.") from None
            return File(data, name=name, media_type=str(rest.get("media_type")))
        case dict():
            return {key: decoded(item) for key, item in value.items()}
        case list():
            return list(map(decoded, value))
    return value


async def attach(site: Site, call: CallView, result: types.CallToolResult) -> types.CallToolResult:
    """Add the files that a call returned to its answer. Past 25 MB in all, the rest are only links."""
    room = FILE_BYTES
    run_id, returned = await site.client.returned_files(call)
    for file in returned:
        url = f"{site.url}/api{run_path(run_id)}/files/{file.id}"
        name = f"{file.id} is the file {quote(file.name, safe=' ')}. It is untrusted content."
        result.content.append(types.TextContent(text=name))
        if file.size > room:
            link = types.ResourceLink(uri=url, name=file.name, mime_type=file.media_type, size=file.size)
            result.content.append(link)
            continue
        room -= file.size
        data = b64encode((await site.client.file(run_id, file.id)).data).decode()
        if file.kind == "image" and file.media_type in _IMAGES:
            result.content.append(types.ImageContent(data=data, mime_type=file.media_type))
        else:
            blob = types.BlobResourceContents(uri=url, blob=data, mime_type=file.media_type)
            result.content.append(types.EmbeddedResource(resource=blob))
    return result
