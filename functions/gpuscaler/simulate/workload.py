"""The jobs of a trace, and what was left out in reading it."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from gpuscaler.errors import InputError
from gpuscaler.model.formatting import abbreviate, pluralize

DAY = 86_400


@dataclass(frozen=True, slots=True)
class Job:
    start: float
    duration: float
    gpus: float
    """Below 1, a share of one GPU."""
    cpu_milli: int
    memory_mib: int
    namespace: str = "default"
    types: tuple[str, ...] | None = None
    """The instance types that it selects, or None for any."""
    selects: str = field(default="", compare=False)
    """What it selects, in the trace's words."""
    source: str = field(default="", compare=False)
    """Where it stands in the trace, such as `row 3`."""

    def devices(self, slices: int) -> int:
        return max(1, math.ceil(round(self.gpus * slices, 6)))


@dataclass(frozen=True)
class Workload:
    jobs: list[Job]
    """Oldest first."""
    notes: list[str]
    """What the trace holds that the jobs do not."""
    origin: datetime | None = None
    """The time of second 0, if the trace has dates."""


class WorkloadBuilder:
    """Collects jobs, and the entries that are left out by cause. `noun` is the trace's word for an entry."""

    def __init__(self, noun: str) -> None:
        self.notes: list[str] = []
        self._noun = noun
        self._jobs: list[Job] = []
        self._left_out: dict[str, list[str]] = defaultdict(list)

    def add(self, job: Job) -> None:
        if job.gpus and job.duration:
            self._jobs.append(job)
        else:
            self.leave_out(job.source, "with no duration" if job.gpus else "with no GPU")

    def leave_out(self, source: str, cause: str) -> None:
        self._left_out[cause].append(source)

    def build(self, dated: bool) -> Workload:
        """Return the workload. Dated jobs come with Unix times, and then count from midnight UTC before the first."""
        notes = [
            f"Left out: {pluralize(len(sources), self._noun)} {cause} ({abbreviate(sources)})."
            for cause, sources in self._left_out.items()
        ]
        if not (jobs := sorted(self._jobs, key=lambda job: job.start)):
            raise InputError(" ".join(["it has no job that runs on a GPU.", *notes]).removesuffix("."))
        if not dated:
            return Workload(jobs, notes + self.notes)
        midnight = jobs[0].start // DAY * DAY
        jobs = [replace(job, start=job.start - midnight) for job in jobs]
        return Workload(jobs, notes + self.notes, datetime.fromtimestamp(midnight, UTC))


def within(workload: Workload, first_day: int, last_day: int) -> Workload:
    """Keep the part of each job that falls in these days, both included."""
    jobs, begin, end = workload.jobs, first_day * DAY, (last_day + 1) * DAY
    spans = ((job, max(job.start, begin), min(job.start + job.duration, end)) for job in jobs)
    if not (kept := [replace(job, start=start, duration=stop - start) for job, start, stop in spans if start < stop]):
        last = max(job.start + job.duration for job in jobs)
        raise InputError(
            f"no job runs in those days; the trace covers days {jobs[0].start // DAY:.0f} to {last // DAY:.0f}"
        )
    if all(begin <= job.start and job.start + job.duration <= end for job in jobs):
        return workload
    note = (
        f"Left out: all that runs outside days {first_day} to {last_day}, "
        f"with {pluralize(len(jobs) - len(kept), 'whole job')}."
    )
    return replace(workload, jobs=kept, notes=[*workload.notes, note])
