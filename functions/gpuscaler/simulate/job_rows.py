"""Rows of named cells to jobs. The columns are our own, in several spellings, or Alibaba's cluster-trace-gpu-v2023."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from gpuscaler.errors import InputError
from gpuscaler.model.formatting import abbreviate, parse_duration
from gpuscaler.model.resources import CPU, MEMORY, MIB, parse_quantity
from gpuscaler.parsing.text import one_line
from gpuscaler.simulate.gpu_models import types_with
from gpuscaler.simulate.workload import Job, Workload, WorkloadBuilder

PLAIN = {
    "start": ("start", "start_time", "started", "started_at"),
    "duration": ("duration", "end", "end_time", "ended", "ended_at", "finished", "finished_at"),
    "gpus": ("gpus", "gpu_count", "num_gpus", "nvidia.com/gpu", "gpu"),
    "cpus": ("cpus", "cpu", "vcpus"),
    "memory_gib": ("memory_gib", "memory", "mem"),
}
"""Each column that a job needs, and the names that may stand for it. The first that a file has is read."""
ALIBABA = {
    name: (name,)
    for name in ("creation_time", "scheduled_time", "deletion_time", "num_gpu", "gpu_milli", "cpu_milli", "memory_mib")
}
OPTIONAL = {
    "namespace": ("namespace", "ns"),
    "gpu_model": ("gpu_model", "gpu_type", "gpu_name", "gpu_product", "gpu_kind", "accelerator", "accelerator_type"),
}
NUMBER = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
MAY_BE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_LARGEST = 10**10
_TIME = "seconds or a time such as 2026-03-01T09:00:00Z"


def spelling(name: str) -> str:
    """Reduce a column's name to its letters and digits, so that `Memory (GiB)` is `memory_gib`."""
    return re.sub(r"[\W_]", "", name.lower())


def find_columns(header: Iterable[str], wanted: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Return the header's name for each wanted column that it has."""
    given = {spelling(name): name for name in header}
    return {
        column: given[found]
        for column, names in wanted.items()
        if (found := next((each for each in map(spelling, names) if each in given), None))
    }


@dataclass(frozen=True, slots=True)
class Row:
    source: str
    cells: Mapping[str, str]
    """By the file's names."""
    columns: Mapping[str, str]
    """The file's name for each column that is read."""
    point_is_decimal: bool = True

    def text(self, column: str) -> str:
        return self.cells.get(self.columns[column], "") if column in self.columns else ""

    def is_named(self, column: str) -> bool:
        """Return whether the column has its own name, and not one that stands for it."""
        return spelling(self.columns[column]) == spelling(column)

    def is_number(self, column: str) -> bool:
        return bool(NUMBER.fullmatch(self.text(column).replace(",", ".")))

    def fault(self, column: str, why: str) -> InputError:
        return InputError(f"{self.source}: {self.columns[column]} is {one_line(self.text(column), 40)!r}, {why}")

    def number(self, column: str, expected: str = "") -> float:
        cell = self.text(column)
        if MAY_BE_THOUSANDS.fullmatch(cell) and ("," in cell or not self.point_is_decimal):
            raise self.fault(column, "which can be read two ways; drop a thousands mark, or add a 0 to a fraction")
        if not self.is_number(column) and expected:
            raise self.fault(column, f"and should be {expected}")
        if not self.is_number(column) or float(cell.replace(",", ".")) > _LARGEST:
            raise self.fault(column, f"and should be a plain number from 0 to {_LARGEST:,}")
        return float(cell.replace(",", "."))


def read_rows(rows: Sequence[Row], noun: str) -> Workload:
    """Read a job from each row, and note the rows and the columns that are not used."""
    workload, clock = WorkloadBuilder(noun), _Clock()
    for row in rows:
        if "start" not in row.columns and not row.text("scheduled_time"):
            workload.leave_out(row.source, "that never ran")
        elif "start" not in row.columns:
            workload.add(_alibabas_job(row))
        elif not row.is_named("duration") and not row.text("duration"):
            workload.leave_out(row.source, "with no end")
        else:
            workload.add(_plain_job(row, clock))
    unread = {
        name: None for row in rows for name, cell in row.cells.items() if cell and name not in row.columns.values()
    }
    if unread:
        workload.notes.append(f"Columns not read: {abbreviate([one_line(name, 40) for name in unread], 20)}.")
    return workload.build(clock.dated)


class _Clock:
    """Reads the times of one file as seconds. They must all be of one form, or their order would be a guess."""

    def __init__(self) -> None:
        self._form = ""

    @property
    def dated(self) -> bool:
        return self._form not in ("", "seconds")

    def read(self, row: Row, column: str) -> float:
        if time := _date(row, column):
            form = "a time with a zone" if time.tzinfo else "a time with no zone"
            seconds = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
        else:
            form, seconds = "seconds", row.number(column, _TIME)
        self._form = self._form or form
        if form != self._form:
            raise row.fault(column, f"and should be {self._form}, as the first start is")
        return seconds


def _date(row: Row, column: str) -> datetime | None:
    if not row.is_number(column):
        with suppress(ValueError):
            time = datetime.fromisoformat(re.sub(r" ?(\+00:?00 )?UTC$", "Z", row.text(column).upper()))
            return time if 1970 < time.year < 9000 else None
    return None


def _plain_job(row: Row, clock: _Clock) -> Job:
    start, gpus = clock.read(row, "start"), row.number("gpus")
    if gpus > 1 and gpus % 1:
        raise InputError(f"{row.source}: gpus is {gpus:g}; above 1 it should be a whole number")
    duration = _duration(row) if row.is_named("duration") else clock.read(row, "duration") - start
    if duration < 0:
        raise row.fault("duration", "which is before its start")
    return _job(row, start, duration, gpus, _cpu_milli(row), _memory_mib(row))


def _alibabas_job(row: Row) -> Job:
    if (duration := row.number("deletion_time") - row.number("scheduled_time")) < 0:
        raise InputError(f"{row.source}: deletion_time is before scheduled_time")
    gpus = row.number("num_gpu") * row.number("gpu_milli") / 1000
    cpu, memory = round(row.number("cpu_milli")), round(row.number("memory_mib"))
    return _job(row, row.number("creation_time"), duration, gpus, cpu, memory)


def _job(row: Row, start: float, duration: float, gpus: float, cpu: int, memory: int) -> Job:
    namespace, model = one_line(row.text("namespace")) or "default", one_line(row.text("gpu_model"))
    return Job(start, duration, gpus, cpu, memory, namespace, types_with(model), model, row.source)


def _duration(row: Row) -> float:
    with suppress(ValueError, OverflowError):
        if (seconds := parse_duration(row.text("duration")).total_seconds()) <= _LARGEST:
            return seconds
    return row.number("duration", "seconds or a duration such as 1h30m")


def _cpu_milli(row: Row) -> int:
    if re.fullmatch(r"[0-9]{1,10}m", cell := row.text("cpus")):
        return parse_quantity(CPU, cell)
    return round(row.number("cpus", "a number or a quantity such as 500m") * 1000)


def _memory_mib(row: Row) -> int:
    """Read memory. A bare number is GiB under `memory_gib`, and elsewhere bytes, as it is in Kubernetes."""
    if row.is_named("memory_gib") and row.is_number("memory_gib"):
        return round(row.number("memory_gib") * 1024)
    try:
        size = parse_quantity(MEMORY, row.text("memory_gib"))
    except InputError:
        raise row.fault("memory_gib", "and should be a quantity such as 512Mi or 16Gi") from None
    if 0 < size < 4 * MIB:
        raise row.fault("memory_gib", "which Kubernetes reads as under 4Mi; give it a unit such as Mi or Gi")
    return math.ceil(size / MIB)
