"""Giving files to a run, and reading them back."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import BaseModel

from counterfoil.client.base import Connections
from counterfoil.core.calls import run_of
from counterfoil.core.errors import NotFound
from counterfoil.core.files import Entry, File, FileRecord, Kind, check_given, ids_in
from counterfoil.core.values import compact
from counterfoil.documents import Examined, examine
from counterfoil.store import files
from counterfoil.store.run_transaction import RunTransaction

if TYPE_CHECKING:
    from counterfoil.client.views import CallView


class FileView(BaseModel):
    id: str
    name: str
    media_type: str  # as stated
    size: int
    sha256: str
    kind: Kind  # as found
    pages: int
    problem: str  # why it could not be read
    entered: Entry
    call_id: str | None
    tool: str | None


def file_view(file: FileRecord) -> FileView:
    return FileView.model_validate(vars(file))


def kept_file(tx: RunTransaction, file_id: str) -> FileRecord:
    if (file := files.find(tx, file_id)) is None or not file.kept:
        raise NotFound("The run has no such file. It may have been erased.")
    return file


async def examine_given(given: Sequence[File]) -> list[Examined]:
    """Make files ready to be stored, or refuse them all."""
    check_given(given)
    return await asyncio.gather(*map(examine, dict.fromkeys(given)))


class Files(Connections):
    async def file(self, run_id: str, file_id: str) -> File:
        """One of a run's files, with its bytes. `show` lists them."""

        def read(tx: RunTransaction) -> File:
            file = kept_file(tx, file_id)
            return File(files.content(tx, file.sha256, file.size), name=file.name, media_type=file.media_type)

        return await self.db.look(run_id, read)

    async def returned_files(self, call: "CallView") -> tuple[str, list[FileView]]:
        """The files of a call's result, and their run. That of a repeat is the first call's."""
        run_id, ids = run_of(call.echo_of or call.id), ids_in(compact(call.result))
        found = await self.db.look(run_id, lambda tx: files.among(tx, ids)) if ids else []
        return run_id, [file_view(file) for file in found if file.kept]
