"""Split a range of time into the spans that a line of usage stands for, and those that none does.

A line stands for half of the time to each neighbour. Pods come and go unseen between two reconciles, and any other
split would favour their starts or their ends, since reconciles are closer together while a node starts.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

from gpuscaler.history.log import Log, Sample
from gpuscaler.model.usage_line import LONGEST_GAP


class Cause(StrEnum):
    """Why a span is not covered."""

    NO_LINES = "NoLines"
    BEFORE = "BeforeFirstLine"
    NO_RECONCILE = "NoReconcile"
    AFTER = "AfterLastLine"
    NOT_READ = "NotRead"


class Covered(NamedTuple):
    start: datetime
    end: datetime
    sample: Sample

    @property
    def hours(self) -> float:
        return (self.end - self.start) / timedelta(hours=1)


class Uncovered(NamedTuple):
    start: datetime
    end: datetime
    cause: Cause


def split(log: Log, since: datetime, until: datetime) -> tuple[list[Covered], list[Uncovered]]:
    """Return both kinds of span in order. Together they make up the whole range."""
    covered, uncovered = [], []
    for span in _spans(log, since, until):
        start, end = max(span.start, since), min(span.end, until)
        if start < end and isinstance(span, Covered):
            covered.append(Covered(start, end, span.sample))
        elif start < end and isinstance(span, Uncovered):
            uncovered.append(Uncovered(start, end, span.cause))
    return covered, uncovered


def _spans(log: Log, since: datetime, until: datetime) -> Iterator[Covered | Uncovered]:
    samples = [log.samples[time] for time in sorted(log.samples)]
    if not samples:
        yield Uncovered(since, min(log.cut_at or until, until), Cause.NO_LINES)
        yield Uncovered(log.cut_at or until, until, Cause.NOT_READ)
        return
    yield Uncovered(since, samples[0].at, Cause.BEFORE)
    for earlier, later in pairwise(samples):
        if later.at - earlier.at > LONGEST_GAP:
            yield Uncovered(earlier.at, later.at, Cause.NO_RECONCILE)
        else:
            middle = earlier.at + (later.at - earlier.at) / 2
            yield Covered(earlier.at, middle, earlier)
            yield Covered(middle, later.at, later)
    yield Uncovered(samples[-1].at, until, Cause.NOT_READ if log.cut_at else Cause.AFTER)
