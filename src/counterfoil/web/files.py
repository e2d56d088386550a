"""A run's files, for those who may see the run.

A file's own bytes leave only as a download of no particular type. What a page shows is a picture that we
drew, or text that we escaped, so nothing that its sender wrote can run on our origin.
"""

from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Path, Request, Response
from fastapi.responses import StreamingResponse

from counterfoil import documents
from counterfoil.client.files import FileView, file_view, kept_file
from counterfoil.core.errors import NotFound
from counterfoil.core.files import ANY_BYTES, FileRecord
from counterfoil.core.items import Item
from counterfoil.ledger.files import named_in
from counterfoil.store import files
from counterfoil.store.listing import Viewer
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.web import api
from counterfoil.web.access import Caller, Person, RunId, open_run
from counterfoil.web.render import page
from counterfoil.web.site import Here, Site

router = APIRouter(include_in_schema=False)

_SHOWN_BESIDE_AN_ITEM = 5  # any others are links
_TEXT_SHOWN = 50_000  # characters


@api.router.get("/runs/{run_id}/files")
async def list_files(site: Here, viewer: Caller, run_id: RunId) -> list[FileView]:
    """The run's files, oldest first."""
    found = await site.client.db.read(lambda tx: files.of_run(open_run(tx, viewer, run_id)))
    return list(map(file_view, found))


@api.router.get(
    "/runs/{run_id}/files/{file_id}", response_class=Response, responses={200: {"content": {ANY_BYTES: {}}}}
)
async def fetch_file(site: Here, viewer: Caller, run_id: RunId, file_id: str) -> Response:
    """The file's bytes, as they came."""
    return await _download(site, viewer, run_id, file_id)


@router.get("/runs/{run_id}/files/{file_id}")
async def show(request: Request, site: Here, viewer: Person, run_id: RunId, file_id: str) -> Response:
    def read(tx: RunTransaction) -> dict[str, Any]:
        return document(tx, kept_file(open_run(tx, viewer, run_id), file_id))

    return page(request, "file.html", run_id=run_id, document=await site.client.db.read(read))


@router.get("/runs/{run_id}/files/{file_id}/download")
async def download(site: Here, viewer: Person, run_id: RunId, file_id: str) -> Response:
    return await _download(site, viewer, run_id, file_id)


@router.get("/runs/{run_id}/files/{file_id}/pages/{number}")
async def picture(
    site: Here, viewer: Person, run_id: RunId, file_id: str, number: Annotated[int, Path(ge=1)]
) -> Response:
    def read(tx: RunTransaction) -> bytes | None:
        file = kept_file(open_run(tx, viewer, run_id), file_id)
        return files.content(tx, file.sha256, file.size) if number <= file.pages else None

    data = await site.client.db.read(read)
    if not (drawn := data and await documents.picture(data, number)):
        raise NotFound("The file has no such page, or it cannot be drawn. Download the file instead.")
    return Response(drawn, media_type="image/jpeg")


def beside(tx: RunTransaction, item: Item) -> dict[str, Any]:
    """What an item's page needs to show its files."""
    return {
        "documents": [document(tx, file) for file in files.among(tx, item.files[:_SHOWN_BESIDE_AN_ITEM])],
        "names_files": bool(named_in(tx, item.args, item.preview)),
    }


def document(tx: RunTransaction, file: FileRecord) -> dict[str, Any]:
    """What a page needs to show one file."""
    text = files.text_of(tx, file)
    return {"file": file, "text": text[:_TEXT_SHOWN], "more": len(text) > _TEXT_SHOWN}


async def _download(site: Site, viewer: Viewer, run_id: str, file_id: str) -> Response:
    db = site.client.db
    file = await db.read(lambda tx: kept_file(open_run(tx, viewer, run_id), file_id))

    async def parts() -> AsyncIterator[bytes]:
        for number in files.parts_in(file.size):
            yield await db.look(run_id, partial(files.part, sha256=file.sha256, number=number))

    headers = {
        "content-disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}",
        "content-length": str(file.size),
        "cross-origin-resource-policy": "same-origin",
    }
    return StreamingResponse(parts(), media_type=ANY_BYTES, headers=headers)
