"""Handing a run's files to a tool, and keeping those that it returns."""

from collections.abc import Sequence
from functools import partial

from counterfoil.core.calls import Call
from counterfoil.core.failures import Code, ToolError
from counterfoil.core.files import BYTES_A_CALL, Entry, File, in_megabytes
from counterfoil.documents import examine
from counterfoil.ledger import files as ledger
from counterfoil.store import files
from counterfoil.store.database import Database
from counterfoil.store.run_transaction import RunTransaction


async def fill(db: Database, run_id: str, named: Sequence[File]) -> None:
    """Load the files that a call's arguments name. Raises ToolError unless the run has them all."""
    if wanted := [file for file in named if not file.filled]:
        await db.look(run_id, partial(_fill, wanted))


def _fill(wanted: Sequence[File], tx: RunTransaction) -> None:
    records = {file.id: files.find(tx, file.id) for file in wanted}
    found = {id: record for id, record in records.items() if record and record.kept}
    if missing := [id for id in records if id not in found]:
        raise ToolError(
            Code.NOT_FOUND,
            f"This run has no file {missing[0]}.",
            next_action="Copy the id of a file that you were given, or that a tool returned.",
        )
    if sum(record.size for record in found.values()) > BYTES_A_CALL:
        message = f"One call takes at most {in_megabytes(BYTES_A_CALL)} of files. Pass fewer at once."
        raise ToolError(Code.INVALID_ARGUMENTS, message)
    contents = {id: files.content(tx, record.sha256, record.size) for id, record in found.items()}
    for file in wanted:
        file.fill(found[file.id], contents[file.id])


async def keep(db: Database, call: Call, returned: Sequence[File], entered: Entry) -> None:
    """Store the files of a result or a preview, each in its own transaction. It is safe to repeat."""
    for file in dict.fromkeys(each for each in returned if each.filled):
        known = await db.look(call.run_id, partial(files.find, id=file.id))
        if known is None:
            store = partial(ledger.keep, examined=await examine(file), entered=entered, call=call)
            await db.change(call.run_id, store)
        elif known.entered == "preview" != entered:
            await db.change(call.run_id, partial(ledger.note_met, entered=entered))
