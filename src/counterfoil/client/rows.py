"""The rows of a CSV or JSON Lines file, as spreadsheets and people save them. Every cell is text."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from counterfoil.core.errors import Refused
from counterfoil.core.values import Json, JsonObject, compact, loads, without_repeats

MOST_BYTES = 100_000_000
MOST_ROWS = 100_000

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20  # rows; a title may stand above it
_NUMBER = re.compile(r"\W*\d")
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]  # by `column_name`; empty cells are left out


def column_name(heading: str) -> str:
    """`Invoice No`, `invoice_no ` and the like name one column."""
    return re.sub(r"[\s_-]+", "_", heading.strip().casefold())


def read_rows(file: Path, needed: Collection[str]) -> list[Row]:
    """`needed` are the columns that the caller will use, by which the header is told from a title."""
    text = _text(file)
    is_json = file.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{")
    rows = list(islice(_json_rows(text) if is_json else _table_rows(text, needed), MOST_ROWS + 1))
    if not rows:
        raise Refused("It has no rows. A CSV file needs a header, and then a row for each run.")
    if len(rows) > MOST_ROWS:
        raise Refused(f"It has over {MOST_ROWS:,} rows. Split it.")
    if not is_json and _holds_units(rows[0], rows[1:]):
        raise Refused(
            f"Line {rows[0].line} looks like units, or more headings: it has words where the other rows have "
            "numbers. Remove it or, if it is work, move it down."
        )
    return rows


def _holds_units(first: Row, rest: list[Row]) -> bool:
    def numeric(column: str) -> bool:
        cells = [row.cells[column] for row in rest if column in row.cells]
        return bool(cells) and all(map(_NUMBER.match, cells))

    return not any(map(_NUMBER.match, first.cells.values())) and any(map(numeric, first.cells))


def _text(file: Path) -> str:
    try:
        with file.open("rb") as opened:
            content = opened.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise Refused(f"It is over {MOST_BYTES:,} bytes. Split it.")
        if "\0" not in (text := content.decode("utf-8-sig")):
            return text
    except OSError as error:
        raise Refused(f"It cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        pass
    raise Refused('It is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".')


def _json_rows(text: str) -> Iterator[Row]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            value = loads(line, object_pairs_hook=_object)
            if not isinstance(value, dict):
                raise ValueError("it is another kind of value")
            cells = {key: _cell(item) for key, item in value.items()}
            compact(cells).encode()
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else error
            raise Refused(f"Line {number} is not a JSON object ({cause}). Write one on each line.") from None
        yield _row(number, _columns(number, list(cells)), list(cells.values()))


def _object(pairs: list[tuple[str, Json]]) -> JsonObject:
    return without_repeats(sorted(pairs, key=lambda pair: pair[0]))


def _cell(value: Json) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else compact(value)


def _table_rows(text: str, needed: Collection[str]) -> Iterator[Row]:
    if stated := re.match(r'"?sep=(.)"?[\r\n]', text):  # Excel's own way of saying so
        delimiter, text = stated[1], text[stated.end() - 1 :]
    else:
        delimiter = max(_DELIMITERS, key=lambda each: _fit(text, each, needed))
    top = list(islice(_records(text, delimiter), _HEADER_WITHIN))
    if not top:
        return
    header_line, headings = _header(top, needed)
    columns = _columns(header_line, headings)
    if missing := [name for name in needed if name not in columns]:
        raise Refused(
            f"It has no column {missing[0]!r}. Line {header_line} names: {', '.join(columns)[:300]}."
        )
    for line, cells in _records(text, delimiter):
        if line <= header_line or cells == headings:
            continue
        if any(cell for place, cell in enumerate(cells) if place >= len(columns) or not columns[place]):
            raise Refused(
                f"Line {line} has a value under no heading. Name its column, or put quotes around a value "
                f"that holds {delimiter!r}."
            )
        if len(cells) == 1 and sum(map(bool, columns)) > 1:
            raise Refused(f"Line {line} is not split into columns like the rest. Complete it, or remove it.")
        if _TOTAL.fullmatch(first := next(filter(None, cells))):
            raise Refused(f"Line {line} looks like a row of totals ({first!r}). Remove it.")
        yield _row(line, columns, cells)


def _records(text: str, delimiter: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, each with the line on which it starts."""
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise Refused(f"Line {line} is not valid CSV ({error}). Check its quotes.") from None


def _fit(text: str, delimiter: str, needed: Collection[str]) -> tuple[int, int, int]:
    """How well a delimiter explains the top of the file: columns found, then rows as wide as the header."""
    top = list(islice(_records(text[:100_000], delimiter, strict=False), _HEADER_WITHIN))
    headings = _header(top, needed)[1] if top else []
    alike = sum(len(cells) == len(headings) > 1 for _, cells in top)
    return _found(headings, needed), alike, len(headings)


def _found(cells: list[str], needed: Collection[str]) -> int:
    return len(set(map(column_name, cells)).intersection(needed))


def _header(top: list[tuple[int, list[str]]], needed: Collection[str]) -> tuple[int, list[str]]:
    """The first of the rows that name the most needed columns; failing that, the first of the fullest."""
    if any(_found(cells, needed) for _, cells in top):
        return max(top, key=lambda record: _found(record[1], needed))
    widest = max(sum(map(bool, cells)) for _, cells in top)
    # A title is one cell. A row with more is taken for the header, so that no row of data is passed over.
    return next(record for record in top if sum(map(bool, record[1])) >= min(widest, 2))


def _columns(line: int, headings: list[str]) -> list[str]:
    columns = [column_name(heading) for heading in headings]
    if twice := [name for name, count in Counter(columns).items() if name and count > 1]:
        raise Refused(f"Line {line} names the column {twice[0]!r} twice. Rename one.")
    return columns


def _row(line: int, columns: list[str], cells: list[str]) -> Row:
    return Row(line, {name: cell for name, cell in zip(columns, cells, strict=False) if cell})
