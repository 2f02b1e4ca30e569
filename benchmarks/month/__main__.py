"""The busy month of Alibaba's trace under gpuscaler, and under models of Karpenter and Cluster Autoscaler.

    python -m benchmarks.month openb_pod_list_default.csv

All run in the same simulated world, once for each seed. It exits 1 if a target is missed.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks.month.bound import lower_bound
from benchmarks.month.models import MODELS
from benchmarks.month.scores import Score, mean, missed_targets, score
from gpuscaler.cli.simulate import read_workload
from gpuscaler.errors import InputError
from gpuscaler.model.settings import parse_settings
from gpuscaler.simulate.offers import DEFAULT_TYPES, offers_of
from gpuscaler.simulate.scaler import Scaler
from gpuscaler.simulate.workload import Job
from gpuscaler.simulate.world import Conditions, Policy, TraceWorld

BOOT_SPREAD = 10
CONSOLIDATING, KARPENTER = "gpuscaler, consolidate: all", "Karpenter, consolidating"


def _ours(settings: bytes, world: TraceWorld) -> Policy:
    return Scaler(world, parse_settings(settings))


POLICIES: dict[str, Callable[[TraceWorld], Policy]] = {
    CONSOLIDATING: partial(_ours, b"consolidate: all"),
    "gpuscaler, defaults": partial(_ours, b"{}"),
    "gpuscaler, steerPods: false": partial(_ours, b"steerPods: false"),
    **MODELS,
}


def measure(name: str, jobs: Sequence[Job], slices: int, runs: int) -> tuple[Score, Score]:
    """Run a policy once for each seed, print its row, and return its means over all days and over the second half."""
    first, last = jobs[0].start, max(job.start + job.duration for job in jobs)
    offers, whole, late, began = offers_of(DEFAULT_TYPES, slices), [], [], time.process_time()
    for seed in range(runs):
        world = TraceWorld(jobs, offers, Conditions(slices, seed=seed, boot_spread=BOOT_SPREAD))
        world.run(POLICIES[name](world))
        if world.finished < len(world.pods):
            raise SystemExit(f"{name} left {len(world.pods) - world.finished} pods unfinished with seed {seed}")
        whole.append(score(world, first))
        late.append(score(world, (first + last) / 2))
    bills = sorted(each.bill for each in whole)
    print(
        f"| {name} | {_cells(mean(whole))} | ${bills[0]:,.0f} to ${bills[-1]:,.0f} | {_cells(mean(late))} "
        f"| {(time.process_time() - began) / runs:.0f} |",
        flush=True,
    )
    return mean(whole), mean(late)


def _cells(means: Score) -> str:
    return "${:,.0f} | {:.0f} s | {:.0f} s | {:,.0f} | {:.0f}".format(*means)


def main() -> None:
    parser = argparse.ArgumentParser(description="The busy month under gpuscaler and models of its peers.")
    parser.add_argument("trace", type=Path)
    parser.add_argument("--days", default="116-149")
    parser.add_argument("--slices", type=int, nargs="+", default=[1, 4], choices=range(1, 101), metavar="N")
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 101), metavar="N")
    parser.add_argument("--only", nargs="+", default=POLICIES, choices=POLICIES, metavar="POLICY")
    given = parser.parse_args()
    try:
        jobs = read_workload(given.trace, given.days).jobs
    except InputError as error:
        raise SystemExit(str(error)) from None
    missed: list[str] = []
    columns = "Bill | Wait, mean | Wait, p95 | Evictions | Most of one job"
    for slices in given.slices:
        print(f"\n{slices} to a GPU, means of {given.runs} runs")
        print(f"| | {columns} | Bills | Second half: {columns} | CPU seconds a run |")
        means = {name: measure(name, jobs, slices, given.runs) for name in given.only}
        world = TraceWorld(jobs, offers_of(DEFAULT_TYPES, slices), Conditions(slices))
        bound = lower_bound(world.pods, world.offers)
        print(f"{len(world.pods):,} pods, and {len(world.unfit)} that fit no type. Lower bound ${bound:,.0f}")
        if CONSOLIDATING in means and KARPENTER in means:
            parts = zip(("all days", "second half"), means[CONSOLIDATING], means[KARPENTER], strict=True)
            for part, ours, theirs in parts:
                print(f"{part}: {CONSOLIDATING} bills {ours.bill / theirs.bill:.3f} times the model of {KARPENTER}")
                missed += (f"{slices} to a GPU, {part}: {why}" for why in missed_targets(ours, theirs, slices))
    raise SystemExit("\n".join(missed) or 0)


if __name__ == "__main__":
    main()
