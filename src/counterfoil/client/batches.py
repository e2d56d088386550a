"""One run for each row of a file. A run's id follows from its row, so the file can be run again."""

import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from string import Formatter
from typing import Literal

from counterfoil.client.client import Client
from counterfoil.client.rows import Row, column_name, read_rows
from counterfoil.core.errors import Refused
from counterfoil.core.principal import Principal
from counterfoil.core.runs import Run
from counterfoil.core.values import JsonObject, compact, digest
from counterfoil.ledger import runs
from counterfoil.store import listing
from counterfoil.store.run_transaction import RunTransaction

# `respelt`: its run exists, with the same values written another way. `changed`: with other values.
Outcome = Literal["started", "existing", "respelt", "changed"]

# How long a command may take to start its rows: these seconds, and then this rate.
_STARTING, _ROWS_A_SECOND = 30, 10

_ROUNDED = re.compile(r"-?\d([.,]\d+)?E\+\d\d+|#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!)|#{4,}")
_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAMED_MONTH = re.compile(
    rf"\b(?:(?P<day>\d\d?)[- ])?(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?[- ]"
    r"(?:(?P<after>\d\d?),? )?(?P<year>\d+)\b"
)
_VALUE = re.compile(
    rf"(?P<date>{_DATE})(?!\d)(?:[t ]0?0:00(?::00)?)?"
    r"|(?P<number>\d{1,3}(?:[ ']\d{3}(?!\d))+(?:[.,]\d+)?|\d+(?:[.,]\d+)*)"
)


@dataclass(frozen=True)
class Entry:
    line: int
    run_id: str
    task: str


def plan(
    agent: str, file: Path, template: str | None, *, id_column: str | None = None, batch: str | None = None
) -> list[Entry]:
    """Check the whole file, and start nothing. Rows of another `batch` are other work, however alike."""
    parts = list(_parts(template or ""))
    used = sorted({column for _, column in parts if column})
    key = id_column and column_name(id_column)
    needed, prefix = [*used, *([key] if key else [])], f"{agent}-{batch}" if batch else agent
    entries: dict[str, Entry] = {}
    try:
        for row in read_rows(file, needed):
            entry = _entry(row, parts, used, key, prefix)
            if (twin := entries.setdefault(entry.run_id, entry)) is not entry:
                fix = "Remove one" if key else "Remove one, or name a column that does with --id-column"
                alike = f"have the same {key}" if key else "have nothing that tells them apart"
                raise Refused(f"Lines {twin.line} and {entry.line} {alike}. {fix}.")
    except Refused as refusal:
        raise Refused(f"Nothing was started from {file}. {refusal}") from None
    return list(entries.values())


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
        identity = _id(_cell(row, key)) if key else digest({n: _unspelt(v) for n, v in cells.items()})[:16]
        runs.check_id(run_id := f"{prefix}-{identity}")
        runs.check_size("task", task)
    except Refused as refusal:
        raise Refused(f"Line {row.line}: {refusal}") from None
    return Entry(row.line, run_id, task)


def _cell(row: Row, column: str) -> str:
    if (cell := row.cells.get(column)) is None:
        raise Refused(f"There is no value for {column!r}. Fill it in, or remove the row.")
    if _ROUNDED.fullmatch(cell):
        raise Refused(f"A spreadsheet has replaced the {column} with {cell}. Store that column as text.")
    return cell


def _id(cell: str) -> str:
    """Spreadsheets drop leading zeros, add decimals and group digits, so `007` and `7.00` are one id."""
    if re.fullmatch(_DATE, cell) and not re.fullmatch(r"\d{4}-\d\d-\d\d", cell):
        raise Refused(
            f"The id {cell} is a date that a spreadsheet may have rewritten. Write it as YYYY-MM-DD."
        )
    whole = re.fullmatch(r"'?0*(\d+|[1-9]\d?\d?(?:[ ,.'\u2019]\d{3})+)(?:[.,]00?)?", _folded(cell))
    return re.sub(r"\D", "", whole[1]) if whole else _folded(cell)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _unspelt(text: str) -> str:
    """The text without what a spreadsheet changes when it saves: the spelling of numbers and dates."""

    def numbered(date: re.Match[str]) -> str:
        day = date["day"] or date["after"]
        return f"{day}/{_MONTHS.index(date['month']) + 1}/{date['year']}" if day else date[0]

    def value(found: re.Match[str]) -> str:
        if found["date"]:  # in any order, as nothing says whether 01/02 is in January
            return "/".join(sorted(str(int(part) % 100) for part in re.split(r"[-/.]", found["date"])))
        whole, mark, fraction = re.fullmatch(r"(.*?)(?:([.,])(\d+))?", found["number"]).groups("")  # type: ignore[union-attr]
        if mark and (mark in whole or (mark == "," and len(fraction) == 3 and "." not in whole)):
            whole, fraction = whole + fraction, ""
        return f"{re.sub(r'[^0-9]', '', whole).lstrip('0')}.{fraction.rstrip('0')}"

    return _VALUE.sub(value, _NAMED_MONTH.sub(numbered, _folded(text)))


async def admit(
    client: Client, agent: str, file: Path, entries: list[Entry], *, id_column: str | None, batch: str | None
) -> None:
    """Refuse new rows while rows that the batch has run are missing, unless one id column tells them apart.

    No list of spellings is complete, so this catches the rest: a rewritten row looks just like that,
    whatever its file is called.
    """
    name = f"batch:{digest([agent, batch])}"
    column, ids = id_column and column_name(id_column), {entry.run_id for entry in entries}

    def check(tx: RunTransaction) -> None:
        runs.check_agent(tx, agent, client.settings.task_queue)
        tx.lock(name)
        last = tx.setting(name, {"column": column, "ids": [], "until": 0})
        missing = [id for id in last["ids"] if id not in ids]
        gone = next((id for id in missing if tx.get(Run, id)), None)
        told_apart = column and column == last["column"]
        if missing and not (gone or told_apart) and (left := last["until"] - tx.now) > 0:
            raise Refused(
                f"Nothing was started from {file}. Another command may still be starting rows that it "
                f"lacks, such as {missing[0]}. Let that finish or, if it has stopped, try again in "
                f"{math.ceil(left)} s."
            )
        if gone is None or told_apart:
            # Of an id column's earlier rows, one is enough to refuse a file that goes by another.
            kept = sorted(ids | {gone} if gone else ids)
            until = tx.now + _STARTING + len(ids) / _ROWS_A_SECOND
            tx.put_setting(name, {"column": column, "ids": kept, "until": until})
        elif new := next((entry for entry in entries if not tx.get(Run, entry.run_id)), None):
            as_before = f"with --id-column {last['column']}" if last["column"] else "with no --id-column"
            raise Refused(
                f"Nothing was started from {file}. Line {new.line} is new while rows that were run before, "
                f"such as {gone}, are missing, so it may be one of them, rewritten. Add the new rows to the "
                f"earlier file, and run that {as_before}; or, if every row here is new work, give it a "
                "new --batch NAME."
            )

    await client.db.write(check)


async def start(client: Client, agent: str, entry: Entry, by: Principal) -> Outcome:
    try:
        run = await client.start(agent, entry.task, by=by, id=entry.run_id)
    except runs.IdTaken:
        task = await client.db.look(entry.run_id, lambda tx: runs.task_of(tx, entry.run_id))
        if task in (None, entry.task):  # erased, or started by a colleague
            return "existing"
        return "respelt" if _same_values(task or "", entry.task) else "changed"
    return "started" if run.new else "existing"


def _same_values(task: str, other: str) -> bool:
    """2026-03-04 and 2026-04-03 have one run id, but neither is a spelling of the other."""
    swapped = any(
        one != two and sorted(one) == sorted(two) and one[:4].isdigit() == two[:4].isdigit()
        for one, two in zip(re.findall(_DATE, task), re.findall(_DATE, other), strict=False)
    )
    return not swapped and _unspelt(task) == _unspelt(other)


async def standing(client: Client, entry: Entry) -> JsonObject:
    """A run completes even if each of its writes was denied, so its status alone says too little."""

    def look(tx: RunTransaction) -> JsonObject:
        missed = sum(call.ended for call in listing.unsuccessful_writes(tx))
        return {"status": tx.run.status, "unsuccessful_writes": missed}

    return await client.db.look(entry.run_id, look)
