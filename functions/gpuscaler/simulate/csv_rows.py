"""A CSV file to rows of named cells, however a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from gpuscaler.errors import InputError
from gpuscaler.parsing.text import one_line
from gpuscaler.simulate.job_rows import ALIBABA, MAY_BE_THOUSANDS, NUMBER, OPTIONAL, PLAIN, Row, find_columns, spelling

MAX_CSV_BYTES = 16 * 1024 * 1024
_HEADER_WITHIN = 20
_AMOUNT = re.compile(r"\+?[.,]?[0-9][-+0-9.,:eETZ ]*([hms]|[KMGT]i?)?")


class NoHeaderError(InputError):
    """The text has no header of a trace, and may be something other than CSV."""


def csv_rows(text: str) -> list[Row]:
    """Return the rows under the header, without blank ones and repeats of the header."""
    delimiter, header_row, header, columns = _header(text)
    if len(text) > MAX_CSV_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_CSV_BYTES // 1024:,} KiB")
    spelled = list(map(spelling, header))
    if twice := [name for name in columns.values() if spelled.count(spelling(name)) > 1]:
        raise InputError(f"row {header_row}: the column {twice[0]} is there twice")
    names = [name or f"column {place}" for place, name in enumerate(header, 1)]
    text = re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', text)
    rows = {}
    for number, cells in islice(_records(text, delimiter, strict=True), header_row, None):
        if any(_holds_rows(cell, delimiter) for cell in cells):
            raise InputError(f"row {number}: a quote is not closed, so one cell holds the rows after it")
        if not any(cells) or list(map(spelling, cells)) == spelled:
            continue
        if any(cells[len(header) :]):
            raise InputError(f"row {number}: it has more cells than the header")
        if cells[0].lower() in ("total", "totals", "sum", "grand total"):
            raise InputError(f"row {number}: it looks like a total, which would count as a job; delete or rename it")
        rows[number] = dict(zip(names, cells, strict=False))
    amounts = [name for column, name in columns.items() if column not in OPTIONAL]
    numbers = [cell for row in rows.values() for name in amounts if _is_number(cell := row.get(name, ""))]
    point_is_decimal = _point_is_decimal(numbers, delimiter)
    return [Row(f"row {number}", row, columns, point_is_decimal) for number, row in rows.items()]


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.replace(",", ".")))


def _holds_rows(cell: str, delimiter: str) -> bool:
    """Return whether a cell of several lines has as many amounts and times between delimiters as a job has."""
    if "\n" not in cell and "\r" not in cell:
        return False
    pieces = re.split(rf"[{delimiter}\r\n]", cell)
    return sum(bool(_AMOUNT.fullmatch(piece.strip())) for piece in pieces) >= len(PLAIN)


def _point_is_decimal(cells: Sequence[str], delimiter: str) -> bool:
    """Return whether the file shows that the point in a number such as 3.600 is not a thousands mark."""
    if any("," in cell for cell in cells):
        return False
    return delimiter == "," or any("." in cell and not MAY_BE_THOUSANDS.fullmatch(cell) for cell in cells)


def _header(text: str) -> tuple[str, int, list[str], dict[str, str]]:
    """Find the header, which a title or Excel's `sep=` line may precede."""
    top = "".join(islice(io.StringIO(text[:65_536], newline=""), _HEADER_WITHIN))
    missing = list(PLAIN)
    for delimiter in ",;\t|":
        for number, header in _records(top, delimiter, strict=False):
            for needed in (PLAIN, ALIBABA):
                columns = find_columns(header, {**needed, **OPTIONAL})
                if not (absent := [name for name in needed if name not in columns]):
                    return delimiter, number, header, columns
                missing = min(missing, absent, key=len)
    raise NoHeaderError(
        f"its header lacks {', '.join(missing)}; a trace has the columns start, duration or end, gpus, cpus and "
        "memory_gib or memory, or is the JSON of kubectl get pods or gpuscaler history"
    )


def _records(text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows, numbered as a spreadsheet numbers them."""
    number = 0
    try:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
        for number, cells in enumerate(reader, 1):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(
            f"row {number + 1}: a quote is not closed, or it is not CSV ({one_line(str(error), 80)})"
        ) from None
