"""Put a log's timeline, totals and gaps together for a range of time, and write them as JSON."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from gpuscaler.errors import InputError
from gpuscaler.history.jobs import Job, jobs
from gpuscaler.history.log import Log
from gpuscaler.history.spans import Cause, Covered, Uncovered, split
from gpuscaler.history.timeline import Happening, Subject, timeline
from gpuscaler.history.totals import Total, totals
from gpuscaler.model.formatting import abbreviate, pluralize
from gpuscaler.model.usage_line import MAX_NAMESPACES, MAX_SHAPES, OTHERS, UNALLOCATED
from gpuscaler.parsing.fields import rfc3339

CAUSES = {
    Cause.NO_LINES: "no line of usage: expired, or no reconcile logged one",
    Cause.BEFORE: "before the first line: expired, or no reconcile yet",
    Cause.NO_RECONCILE: "no reconcile finished",
    Cause.AFTER: "after the last line",
    Cause.NOT_READ: "past the limit of one read; ask again with --since",
}


@dataclass(frozen=True)
class History:
    cluster: str
    since: datetime
    until: datetime
    subject: Subject
    covered: list[Covered]
    uncovered: list[Uncovered]
    timeline: list[Happening]
    totals: dict[str, Total]
    notes: list[str]
    """What the figures leave out, other than the spans that are not covered."""

    @property
    def covered_hours(self) -> float:
        return sum(span.hours for span in self.covered)


def history_of(log: Log, subject: Subject, since: datetime | None = None, until: datetime | None = None) -> History:
    """Report on the range, which by default is from the log's first line to its last."""
    if len(log.clusters) > 1:
        raise InputError(f"the logs are of several clusters, {abbreviate(sorted(log.clusters))}; give those of one")
    if not (since and until):
        times = [*log.samples, *(entry.timestamp for entry in log.entries)]
        if not times:
            left = " ".join(_notes(log, [], {}))
            raise InputError(f"the log has no line of usage and no event. {left}".strip())
        since, until = since or min(times), until or max(times)
        if since > until:
            raise InputError(f"the log runs from {rfc3339(min(times))} to {rfc3339(max(times))}, outside that range")
    covered, uncovered = split(log, since, until)
    sums = totals(covered) if subject.has_totals else {}
    notes = _notes(log, covered if subject.has_totals else [], sums)
    if subject.namespace and subject.has_totals:
        sums = {name: total for name, total in sums.items() if name == subject.namespace}
    happenings = timeline(log.entries, subject, since, until)
    return History(min(log.clusters, default=""), since, until, subject, covered, uncovered, happenings, sums, notes)


def _notes(log: Log, covered: list[Covered], sums: dict[str, Total]) -> list[str]:
    unpriced = sum(span.sample.unpriced * span.hours for span in covered)
    more = sum(span.sample.more_pods * span.hours for span in covered)
    notes = {
        f"Passed over {pluralize(log.damaged, 'line')} cut short or damaged.": log.damaged,
        f"Passed over {pluralize(log.newer, 'line')} of usage from a newer release; upgrade this command.": log.newer,
        f"The costs leave out {unpriced:,.2f} node-hours of unknown price; tag their groups with one.": unpriced,
        f"A line names the {MAX_NAMESPACES} dearest namespaces, and the rest count as {OTHERS} for that time.": (
            OTHERS in sums
        ),
        f"A line holds {MAX_SHAPES} shapes of pod, so the jobs leave out {more:,.2f} pod-hours.": more,
    }
    return [note for note, applies in notes.items() if applies]


def history_json(history: History) -> str:
    subject = history.subject
    document: dict[str, Any] = {
        "version": 1,
        "cluster": history.cluster,
        "since": rfc3339(history.since),
        "until": rfc3339(history.until),
        "coveredHours": round(history.covered_hours, 4),
        "uncovered": [
            {"start": rfc3339(start), "end": rfc3339(end), "reason": cause, "message": CAUSES[cause]}
            for start, end, cause in history.uncovered
        ],
        "notes": history.notes,
        "timeline": list(map(_happening, history.timeline)),
    }
    if subject.has_totals:
        rows = {name: _total(total) for name, total in history.totals.items()}
        if not subject.namespace:
            document["cost"] = round(sum(total.cost for total in history.totals.values()), 4)
            document |= {name.strip("()"): rows.pop(name, _total(Total())) for name in (UNALLOCATED, OTHERS)}
        chosen = (job for job in jobs(history.covered) if subject.namespace in (None, job.shape.namespace))
        document |= {"namespaces": rows, "jobs": [job for job in map(_job, chosen) if job["start"] < job["end"]]}
    return json.dumps(document, indent=2)


def _total(total: Total) -> dict[str, float]:
    return {"cost": round(total.cost, 4), "gpuHours": round(total.gpu_hours, 4)}


def _happening(happening: Happening) -> dict[str, Any]:
    entry = happening.entry
    fields = entry.model_dump(by_alias=True, exclude_defaults=True, exclude={"timestamp"})
    repeats = {"times": happening.times, "last": rfc3339(happening.last)} if happening.times > 1 else {}
    return {"time": rfc3339(entry.timestamp), "what": entry.what, **fields, **repeats}


def _job(job: Job) -> dict[str, Any]:
    shape = {name: value for name, value in job.shape._asdict().items() if value != ""}
    return {"start": rfc3339(job.start), "end": rfc3339(job.end), **shape}
