"""One run for each row of a file. A run's id follows from its row, so the file can be run again."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from string import Formatter
from typing import Literal

from counterfoil.client.client import Client
from counterfoil.client.near_rows import Entry, Matcher, NearRows, Verdicts, near_key
from counterfoil.client.rows import Row, column_name, read_rows
from counterfoil.client.spellings import (
    DATE,
    composed,
    folded,
    loosely,
    same_but_names,
    same_values,
    unspelt,
    whole_number,
)
from counterfoil.core.calls import State
from counterfoil.core.errors import Refused
from counterfoil.core.principal import Principal
from counterfoil.core.runs import Run
from counterfoil.core.values import JsonObject, compact, digest
from counterfoil.ledger import runs, summaries
from counterfoil.store import listing
from counterfoil.store.run_transaction import RunTransaction

# `respelt`: its run exists, with the same values written another way. `changed`: with other values.
Outcome = Literal["started", "existing", "respelt", "changed"]

# How long a command may take to start its rows: these seconds, and then this rate.
_STARTING, _ROWS_A_SECOND = 30, 10

_ROUNDED = re.compile(r"-?\d([.,]\d+)?E\+\d\d+|#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!)|#{4,}")


def plan(
    agent: str, file: Path, template: str | None, *, id_column: str | None = None, batch: str | None = None
) -> list[Entry]:
    """Check the whole file, and start nothing. Rows of another `batch` are other work, however alike."""
    parts = list(_parts(template or ""))
    used = sorted({column for _, column in parts if column})
    key = id_column and column_name(id_column)
    needed, prefix = [*used, *([key] if key else [])], _prefix(agent, batch)
    entries: dict[str, Entry] = {}
    try:
        for row in read_rows(file, needed):
            entry = _entry(row, parts, used, key, prefix)
            if (twin := entries.setdefault(entry.spelling, entry)) is not entry:
                fix = "Remove one" if key else "Remove one, or name a column that does with --id-column"
                alike = f"have the same {key}" if key else "have nothing that tells them apart"
                raise Refused(f"Lines {twin.line} and {entry.line} {alike}. {fix}.")
    except Refused as refusal:
        raise Refused(f"Nothing was started from {file}. {refusal}") from None
    return list(entries.values())


def _prefix(agent: str, batch: str | None) -> str:
    return f"{agent}-{batch}-" if batch else f"{agent}-"


def _parts(template: str) -> Iterator[tuple[str, str | None]]:
    """Pieces of text, each with the column that follows it. A name is only ever a column's."""
    try:
        for text, name, style, conversion in Formatter().parse(template):
            if name == "" or style or conversion:
                raise ValueError("only a column's name goes in braces")
            yield text, name and column_name(name)
    except ValueError as error:
        raise Refused(f"The template will not do: {error}. Write {{column}}, and {{{{ for a brace.") from None


def _entry(
    row: Row, parts: list[tuple[str, str | None]], used: list[str], key: str | None, prefix: str
) -> Entry:
    try:
        cells = {name: _cell(row, name) for name in used or sorted(row.cells)}
        task = "".join(text + (cells[column] if column else "") for text, column in parts)
        if not used:
            task = f"{task}\n\n{compact(cells)}".lstrip()
        id = key and _cell(row, key)
        identity, spelling = (
            _id(id) if id else (_digest(cells, unspelt), _digest(cells, partial(unspelt, fold=False)))
        )
        runs.check_id(run_id := prefix + identity)
        runs.check_size("task", task)
    except Refused as refusal:
        raise Refused(f"Line {row.line}: {refusal}") from None
    near = near_key(identity) if id else _digest(cells, loosely)
    return Entry(row.line, run_id, task, id, spelling, near)


def _digest(cells: dict[str, str], spell: Callable[[str], str]) -> str:
    return digest({name: spell(cell) for name, cell in cells.items()})[:16]


def _cell(row: Row, column: str) -> str:
    if (cell := row.cells.get(column)) is None:
        raise Refused(f"There is no value for {column!r}. Fill it in, or remove the row.")
    if _ROUNDED.fullmatch(cell):
        raise Refused(f"A spreadsheet has replaced the {column} with {cell}. Store that column as text.")
    return cell


def _id(cell: str) -> tuple[str, str]:
    """What the cell adds to its run's id, and its spelling. `007` and `7.00` are both spelt `7`."""
    if re.fullmatch(DATE, cell) and not re.fullmatch(r"\d{4}-\d\d-\d\d", cell):
        raise Refused(
            f"The id {cell} is a date that a spreadsheet may have rewritten. Write it as YYYY-MM-DD."
        )
    printable = " ".join("".join(filter(str.isprintable, folded(cell))).split())
    return whole_number(printable) or printable, whole_number(cell) or composed(cell)


async def admit(
    client: Client,
    agent: str,
    file: Path,
    entries: list[Entry],
    *,
    id_column: str | None,
    batch: str | None,
    verdicts: Verdicts | None = None,
) -> list[Entry]:
    """Record the rows as given, and return each with the run that it belongs to.

    Raises NearRows for rows that are near others and have no verdict. Any refusal records nothing.
    """
    name, column = f"batch:{digest([agent, batch])}", id_column and column_name(id_column)

    def record(tx: RunTransaction) -> list[Entry]:
        runs.check_agent(tx, agent, client.settings.task_queue)
        tx.lock(name)
        last = tx.setting(name, {"column": column, "ids": [], "until": 0, "recorded": True})
        matcher = Matcher(tx, name, _prefix(agent, batch), verdicts or Verdicts())
        if not last.get("recorded"):
            matcher.learn_unrecorded_runs()
        try:
            matched = matcher.match(entries)
            if not matcher.pairs:
                tx.put_setting(name, _as_last_file(tx, matched, column, last) | {"recorded": True})
        except Refused as refusal:
            raise Refused(f"Nothing was started from {file}. {refusal}") from None
        if matcher.pairs:
            raise NearRows(file, matcher.pairs)
        matcher.known.save()
        return matched

    return await client.db.write(record)


def _as_last_file(
    tx: RunTransaction, entries: list[Entry], column: str | None, last: JsonObject
) -> JsonObject:
    """What the next file is compared with. Refuses new rows while rows that were run are missing.

    No list of spellings is complete, so this catches the rest: a rewritten row looks just like that,
    whatever its file is called. Files that share an id column need no such care.
    """
    ids = {entry.run_id for entry in entries}
    missing = [id for id in last["ids"] if id not in ids]
    gone = next((id for id in missing if tx.get(Run, id)), None)
    told_apart = column and column == last["column"]
    if missing and not (gone or told_apart) and (left := last["until"] - tx.now) > 0:
        raise Refused(
            f"Another command may still be starting rows that it lacks, such as {missing[0]}. Let that "
            f"finish or, if it has stopped, try again in {math.ceil(left)} s."
        )
    if gone is None or told_apart:
        # Of an id column's earlier rows, one is enough to refuse a file that goes by another.
        kept = sorted(ids | {gone} if gone else ids)
        return {"column": column, "ids": kept, "until": tx.now + _STARTING + len(ids) / _ROWS_A_SECOND}
    if new := next((entry for entry in entries if not tx.get(Run, entry.run_id)), None):
        as_before = f"with --id-column {last['column']}" if last["column"] else "with no --id-column"
        raise Refused(
            f"Line {new.line} is new while rows that were run before, such as {gone}, are missing, so it "
            f"may be one of them, rewritten. Add the new rows to the earlier file, and run that {as_before}; "
            "or, if every row here is new work, give it a new --batch NAME."
        )
    return last


async def check_requester(client: Client, agent: str, by: Principal, on_behalf_of: str | None) -> None:
    """Refuse someone who could start no row, before their file is recorded as given."""

    def check(tx: RunTransaction) -> None:
        runs.check_requester(tx, by, on_behalf_of, "start runs")
        runs.check_may_start(tx, agent, by, client.settings.task_queue)

    await client.db.read(check)


async def start(
    client: Client, agent: str, entry: Entry, by: Principal, on_behalf_of: str | None = None
) -> Outcome:
    try:
        run = await client.start(agent, entry.task, by=by, id=entry.run_id, on_behalf_of=on_behalf_of)
    except runs.IdTaken:
        task = await client.db.look(entry.run_id, lambda tx: runs.task_of(tx, entry.run_id))
        if task in (None, entry.task):  # erased, or started by a colleague
            return "existing"
        alike = same_values(task or "", entry.task) or (
            entry.alias and same_but_names(task or "", entry.task)
        )
        return "respelt" if alike else "changed"
    return "started" if run.new else "existing"


async def standing(client: Client, entry: Entry) -> JsonObject:
    """A run completes even if each of its writes was denied, so its status alone says too little."""

    def look(tx: RunTransaction) -> JsonObject:
        unfinished = listing.unfinished_writes(tx)
        missed = sum(call.ended and call.unsuccessful for call in unfinished)
        missed += len(summaries.only_previewed(tx, unfinished))
        missed += sum(call.state is State.REVERSED and bool(call.reports) for call in unfinished)  # returned
        pending = sum(call.state is State.PENDING for call in unfinished)
        return {"status": tx.run.status, "unsuccessful_writes": missed, "pending_writes": pending}

    return await client.db.look(entry.run_id, look)
