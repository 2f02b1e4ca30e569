"""python -m benchmarks.packing [TRACE]

docs/benchmarks.md gives the method and the figures.
"""

import argparse
import random
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

from benchmarks.packing.bursts import burst, read_requests, synthetic
from benchmarks.packing.kube_scheduler import KubeScheduler, kube_scheduler
from benchmarks.packing.peers import bins_of, cluster_autoscaler, karpenter
from benchmarks.packing.settling import Settling, pending_burst, settle_peer
from benchmarks.packing.solver import solve
from gpuscaler.binpack.problem import Bin
from gpuscaler.simulate.offers import DEFAULT_TYPES, Size, offers_of
from gpuscaler.simulate.workload import Job
from rig.control_plane import NoControlPlaneError

TARGETS = {"planned": (1.03, 1.05), "holding": (1.10, 1.10)}
"""The most that the mean and the worst may be."""


def measure(
    pods: Sequence[Job], slices: int, scheduler: KubeScheduler | None, solver_seconds: float
) -> dict[str, float]:
    """Return the facts of one burst, and its costs as multiples of the solver's best."""
    offers = offers_of(DEFAULT_TYPES, slices)
    world, bins = pending_burst(pods, offers, slices), list(bins_of(offers))
    if not (sizes := [pod.size for pod in world.waiting]):
        sys.exit("no instance type can hold any pod of a burst")
    settling, began = Settling(world), time.process_time()
    planned = settling.reconcile()
    seconds = time.process_time() - began
    solved, settled = solve(sizes, bins, solver_seconds), settling.settle(len(pods), scheduler)
    one_gpu = list(bins_of([offer for offer in offers if offer.gpus == 1]))
    costs = {
        "bound": solved.bound,
        "planned": planned,
        "holding": settled.holding,
        "launched": settled.launched,
    }
    peers: dict[str, Callable[[Sequence[Size]], list[Bin]]] = {
        "Karp.": lambda waiting: karpenter(waiting, bins),
        "1-GPU": lambda waiting: karpenter(waiting, one_gpu, bins),
        "CA": lambda waiting: cluster_autoscaler(waiting, bins, random.Random(len(waiting))),
    }
    for name, plan in peers.items():
        costs[name] = sum(chosen.price for chosen in plan(sizes))
        costs[f"{name} h."] = settle_peer(pending_burst(pods, offers, slices), plan, seed=len(pods))
    facts = {"pods": len(sizes), "slices": slices, "shapes": len(set(sizes)), "rounds": settled.rounds}
    return facts | {"seconds": seconds, "USD/h": solved.best} | {k: cost / solved.best for k, cost in costs.items()}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.packing", description="What bursts of pods cost.")
    parser.add_argument("trace", nargs="?", type=Path, help="openb_pod_list_default.csv (default: synthetic pods)")
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 50, 100, 200, 500], help="pods in a burst")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="each picks a burst of every size")
    parser.add_argument("--solver-seconds", type=float, default=3, help="for the solver's last step (default: 3)")
    parser.add_argument("--model", action="store_true", help="settle on a model of the scheduler, not the real one")
    options = parser.parse_args()
    if min(options.sizes) < 1 or not options.solver_seconds > 0:
        parser.error("--sizes and --solver-seconds must be above 0")
    return options


def main() -> None:
    options, rows = parse(), list[dict[str, float]]()
    trace = read_requests(options.trace) if options.trace else synthetic()
    bursts = [burst(trace, size, seed) for size in options.sizes for seed in options.seeds]
    with ExitStack() as running:
        try:
            scheduler = None if options.model else running.enter_context(kube_scheduler())
        except NoControlPlaneError as error:
            sys.exit(f"{error}, or pass --model")
        for pods, slices in ((pods, slices) for pods in bursts for slices in (1, 4)):
            rows.append(measure(pods, slices, scheduler, options.solver_seconds))
            if len(rows) == 1:
                print(*(f"{name:>9}" for name in rows[0]))
            print(*(f"{x:9}" if isinstance(x, int) else f"{x:9.3f}" for x in rows[-1].values()), flush=True)
    columns = {name: [row[name] for row in rows] for name in list(rows[0])[6:]}
    print(f"{'mean':>59}", *(f"{fmean(column):9.3f}" for column in columns.values()))
    print(f"{'worst':>59}", *(f"{(min if name == 'bound' else max)(column):9.3f}" for name, column in columns.items()))
    if missed := [n for n, (mean, worst) in TARGETS.items() if fmean(columns[n]) > mean or max(columns[n]) > worst]:
        sys.exit(f"Over its target: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
