"""A CSV file to jobs. It is our own plain format or Alibaba's cluster-trace-gpu-v2023, told apart by the header."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from gpuscaler.errors import InputError
from gpuscaler.parsing.text import decode, one_line

MAX_TRACE_BYTES = 16 * 1024 * 1024
DAY = 86_400

_PLAIN = ("start", "duration", "gpus", "cpus", "memory_gib")
_ALIBABA = ("creation_time", "scheduled_time", "deletion_time", "num_gpu", "gpu_milli", "cpu_milli", "memory_mib")
_HEADER_WITHIN = 20
_LARGEST = 10**10
_NUMBER = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_MAY_BE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")


@dataclass(frozen=True, slots=True)
class Job:
    start: float
    duration: float
    gpus: float
    """Below 1, a share of one GPU."""
    cpu_milli: int
    memory_mib: int
    namespace: str = "default"

    def devices(self, slices: int) -> int:
        return max(1, math.ceil(round(self.gpus * slices, 6)))


@dataclass(frozen=True, slots=True)
class _Row:
    number: int
    cells: dict[str, str]
    point_is_decimal: bool

    def __getitem__(self, column: str) -> float:
        cell = self.cells[column]
        place = f"row {self.number}: {column} is {one_line(cell, 40)!r}"
        if _MAY_BE_THOUSANDS.fullmatch(cell) and ("," in cell or not self.point_is_decimal):
            raise InputError(f"{place}, which can be read two ways; drop a thousands mark, or add a 0 to a fraction")
        if not _NUMBER.fullmatch(plain := cell.replace(",", ".")) or float(plain) > _LARGEST:
            raise InputError(f"{place}, and should be a plain number from 0 to {_LARGEST:,}")
        return float(plain)


def read_trace(data: bytes) -> list[Job]:
    """Read the jobs, oldest first, leaving out those that want no GPU or that never ran."""
    jobs = [job for row in _rows(decode(data, MAX_TRACE_BYTES)) if (job := _job(row)) and job.gpus and job.duration]
    if not jobs:
        raise InputError("it has no job that runs on a GPU")
    return sorted(jobs, key=lambda job: job.start)


def within(jobs: Sequence[Job], first_day: int, last_day: int | None) -> list[Job]:
    """Return the part of each job that falls in these days, both included."""
    begin, end = first_day * DAY, math.inf if last_day is None else (last_day + 1) * DAY
    spans = ((job, max(job.start, begin), min(job.start + job.duration, end)) for job in jobs)
    if kept := [replace(job, start=start, duration=stop - start) for job, start, stop in spans if start < stop]:
        return kept
    last = max(job.start + job.duration for job in jobs)
    raise InputError(
        f"no job runs in those days; the trace covers days {jobs[0].start // DAY:.0f} to {last // DAY:.0f}"
    )


def _job(row: _Row) -> Job | None:
    if "start" in row.cells:
        if row["gpus"] > 1 and row["gpus"] % 1:
            raise InputError(f"row {row.number}: gpus is {row['gpus']:g}; above 1 it should be a whole number")
        cpu, memory = round(row["cpus"] * 1000), round(row["memory_gib"] * 1024)
        return Job(row["start"], row["duration"], row["gpus"], cpu, memory)
    if not row.cells["scheduled_time"]:
        return None
    if (duration := row["deletion_time"] - row["scheduled_time"]) < 0:
        raise InputError(f"row {row.number}: deletion_time is before scheduled_time")
    gpus = row["num_gpu"] * row["gpu_milli"] / 1000
    return Job(row["creation_time"], duration, gpus, round(row["cpu_milli"]), round(row["memory_mib"]))


def _rows(text: str) -> Iterator[_Row]:
    delimiter, header_row, header, columns = _header(text)
    if twice := [name for name in columns if header.count(name) > 1]:
        raise InputError(f"row {header_row}: the column {twice[0]} is there twice")
    text = re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', text)
    rows = {}
    for number, cells in islice(_records(text, delimiter, strict=True), header_row, None):
        if any(_holds_rows(cell, delimiter) for cell in cells):
            raise InputError(f"row {number}: a quote is not closed, so one cell holds the rows after it")
        if not any(cells) or list(map(_column, cells)) == header:
            continue
        if any(cells[len(header) :]):
            raise InputError(f"row {number}: it has more cells than the header")
        if cells[0].lower() in ("total", "totals", "sum", "grand total"):
            raise InputError(f"row {number}: it looks like a total, which would count as a job; delete or rename it")
        named = dict(zip(header, cells, strict=False))
        rows[number] = {name: named.get(name, "") for name in columns}
    point_is_decimal = _point_is_decimal([cell for row in rows.values() for cell in row.values()], delimiter)
    return (_Row(number, row, point_is_decimal) for number, row in rows.items())


def _holds_rows(cell: str, delimiter: str) -> bool:
    """Return whether a cell of several lines has as many numbers between delimiters as a job has."""
    if "\n" not in cell and "\r" not in cell:
        return False
    pieces = re.split(rf"[{delimiter}\r\n]", cell)
    return sum(bool(_NUMBER.fullmatch(piece.strip().replace(",", "."))) for piece in pieces) >= len(_PLAIN)


def _point_is_decimal(cells: Sequence[str], delimiter: str) -> bool:
    """Return whether the file shows that the point in a number such as 3.600 is not a thousands mark."""
    if any("," in cell for cell in cells):
        return False
    return delimiter == "," or any("." in cell and not _MAY_BE_THOUSANDS.fullmatch(cell) for cell in cells)


def _header(text: str) -> tuple[str, int, list[str], Sequence[str]]:
    """Find the header, which a title or Excel's `sep=` line may precede."""
    top = "".join(islice(io.StringIO(text[:65_536], newline=""), _HEADER_WITHIN))
    missing = list(_PLAIN)
    for delimiter in ",;\t|":
        for number, cells in _records(top, delimiter, strict=False):
            header = list(map(_column, cells))
            for columns in (_PLAIN, _ALIBABA):
                if not (absent := [name for name in columns if name not in header]):
                    return delimiter, number, header, columns
                missing = min(missing, absent, key=len)
    raise InputError(f"its header lacks {', '.join(missing)}; a plain trace has the columns {', '.join(_PLAIN)}")


def _column(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").split())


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
