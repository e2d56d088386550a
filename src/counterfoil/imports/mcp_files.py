"""The images and other bytes of an MCP result, as files."""

import mimetypes
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from mcp_types import AudioContent, BlobResourceContents, CallToolResult, EmbeddedResource, ImageContent

from counterfoil.core.files import File
from counterfoil.core.values import Json

ATTACHED = "attached_files"


def with_files(body: Json, result: CallToolResult) -> Json:
    """A result's value, with its images and other bytes as files."""
    if not (files := list(_files_in(result))):
        return body
    return (body if isinstance(body, dict) else {"result": body}) | {ATTACHED: files}


def _files_in(result: CallToolResult) -> Iterator[File]:
    for block in result.content:
        with suppress(ValueError):  # broken base64 must not put a write that succeeded in doubt
            match block:
                case ImageContent() | AudioContent():
                    name = block.type + (mimetypes.guess_extension(block.mime_type) or "")
                    yield File(b64decode(block.data), name=name, media_type=block.mime_type)
                case EmbeddedResource(resource=BlobResourceContents() as part):
                    name = unquote(part.uri.partition("?")[0])
                    yield File(b64decode(part.blob), name=name, media_type=part.mime_type)
