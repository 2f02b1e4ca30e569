"""Rebuild jobs from how the counts of pods of each shape rise and fall.

The log does not say which pod of a shape has ended. The newest is taken, which keeps a long job whole while short ones
come and go beside it. Any choice gives the same demand at every moment.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from gpuscaler.errors import InputError
from gpuscaler.history.spans import Covered

MAX_JOBS = 1_000_000


class Shape(NamedTuple):
    namespace: str
    gpus: float
    cpus: float
    memory_gib: float
    gpu_model: str


class Job(NamedTuple):
    start: datetime
    end: datetime
    shape: Shape


def jobs(spans: Sequence[Covered]) -> list[Job]:
    """Return the jobs, oldest first. None reaches into a span that is not covered."""
    ended: list[Job] = []
    running: dict[Shape, list[datetime]] = defaultdict(list)

    def settle(counts: dict[Shape, int], time: datetime) -> None:
        if len(ended) + sum(counts.values()) > MAX_JOBS:
            raise InputError(f"the log holds more than {MAX_JOBS:,} jobs; choose less of it with --since and --until")
        for shape in {*running, *counts}:
            starts, count = running.pop(shape, []), counts.get(shape, 0)
            ended.extend(Job(start, time, shape) for start in starts[count:])
            if count:
                running[shape] = starts[:count] + [time] * (count - len(starts))

    last = None
    for span in spans:
        if last and last.end < span.start:
            settle({}, last.end)
        if not last or last.end < span.start or last.sample.pods != span.sample.pods:
            settle({Shape(*row[:5]): row[5] for row in span.sample.pods}, span.start)
        last = span
    if last:
        settle({}, last.end)
    return sorted(ended)
