"""What a policy scored from some time on, and whether the scores meet the targets."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from gpuscaler.simulate.world import HOUR, TraceWorld

MOST_WHOLE, MOST_SLICED = 1.02, 1.05
"""The most that gpuscaler's bill may be with `consolidate: all`, over that of the consolidating Karpenter model."""
MOST_EVICTIONS = 0.1


class Score(NamedTuple):
    bill: float
    mean_wait: float
    p95_wait: float
    evictions: float
    most_moves: float
    """The evictions of the job that had most."""


def score(world: TraceWorld, since: float) -> Score:
    """Score the node-hours and evictions from this time on, and the waits of the jobs that start from then."""
    spans = ((each.offer.price, (each.ended or world.now) - max(each.launched, since)) for each in world.history)
    waits = sorted(pod.waited for pod in world.pods if pod.job.start >= since) or [0]
    moves = [sum(time >= since for time in pod.evictions) for pod in world.pods]
    bill = sum(price * max(0, seconds) / HOUR for price, seconds in spans)
    return Score(bill, fmean(waits), waits[math.ceil(0.95 * len(waits)) - 1], sum(moves), max(moves))


def mean(scores: Sequence[Score]) -> Score:
    return Score(*map(fmean, zip(*scores, strict=True)))


def missed_targets(ours: Score, karpenter: Score, slices: int) -> Iterator[str]:
    """Name each target that `consolidate: all` misses against the consolidating Karpenter model."""
    most = MOST_WHOLE if slices == 1 else MOST_SLICED
    if ours.bill > most * karpenter.bill:
        yield f"the bill is over {most} times the model's"
    if ours.evictions > MOST_EVICTIONS * karpenter.evictions:
        yield f"the evictions are over {MOST_EVICTIONS} times the model's"
    if ours.mean_wait > karpenter.mean_wait:
        yield "the mean wait is longer than the model's"
    if round(ours.p95_wait) > round(karpenter.p95_wait):
        yield "the 95th-percentile wait is longer than the model's"
