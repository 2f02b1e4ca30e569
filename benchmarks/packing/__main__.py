"""python -m benchmarks.packing [TRACE]

docs/benchmarks.md gives the method and the figures.
"""

import argparse
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.packing.bursts import burst, read_requests, synthetic
from benchmarks.packing.kube_scheduler import KubeScheduler, kube_scheduler
from benchmarks.packing.peers import bins_of, cluster_autoscaler, karpenter
from benchmarks.packing.settling import Settling, over_join_orders, pending_burst, plain_packing, settle_peer
from benchmarks.packing.solver import solve
from gpuscaler.binpack.problem import Bin
from gpuscaler.simulate.offers import DEFAULT_TYPES, Size, offers_of
from gpuscaler.simulate.workload import Job
from gpuscaler.simulate.world import TraceWorld
from rig.control_plane import NoControlPlaneError

Row = dict[str, float]
_MIN_GAIN, _MAX_ON_THE_MODEL, _MAX_SECONDS = 0.25, 1.20, 2


def measure(pods: Sequence[Job], slices: int, scheduler: KubeScheduler | None, solver_seconds: float) -> Row:
    """Return the facts of one burst, and its costs as multiples of the solver's best."""
    offers = offers_of(DEFAULT_TYPES, slices)
    bins, fresh = list(bins_of(offers)), partial(pending_burst, pods, offers, slices)
    if not (sizes := [pod.size for pod in fresh().waiting]):
        sys.exit("no instance type can hold any pod of a burst")
    best, bound = solve(sizes, bins, solver_seconds)
    row: Row = {"pods": len(sizes), "slices": slices, "shapes": len(set(sizes)), "USD/h": best, "bound": bound / best}
    row |= _under_gpuscaler(fresh(), scheduler, best)
    with plain_packing():
        row |= {f"p.{name}": value for name, value in _under_gpuscaler(fresh(), scheduler, best).items()}
    one_gpu, rng = list(bins_of([offer for offer in offers if offer.gpus == 1])), random.Random(len(pods))
    peers: dict[str, Callable[[Sequence[Size]], list[Bin]]] = {
        "Karp.": lambda waiting: karpenter(waiting, bins),
        "1-GPU": lambda waiting: karpenter(waiting, one_gpu, bins),
        "CA": lambda waiting: cluster_autoscaler(waiting, bins, rng),
    }
    for name, plan in peers.items():
        row[name] = sum(chosen.price for chosen in plan(sizes)) / best
        row[f"{name} h."] = settle_peer(fresh(), plan, seed=len(pods)) / best
    return row


def _under_gpuscaler(world: TraceWorld, scheduler: KubeScheduler | None, best: float) -> Row:
    settling, began = Settling(world), time.process_time()
    planned = settling.reconcile()
    seconds = time.process_time() - began
    modelled, share = over_join_orders(world)
    settled = settling.settle(sum(pod.size[1] for pod in world.waiting), scheduler)
    costs = {"planned": planned, "holding": settled.holding, "launched": settled.launched, "model": modelled}
    rest = {"2nd": float(settled.rounds > 1), "mod.2nd": share, "seconds": seconds}
    return {name: cost / best for name, cost in costs.items()} | rest


def _missed_targets(columns: dict[str, list[float]]) -> Iterator[str]:
    if fmean(columns["launched"]) - 1 > (1 - _MIN_GAIN) * (fmean(columns["p.launched"]) - 1) + 1e-9:
        yield f"the excess of every node launched is not {_MIN_GAIN:.0%} under that of the plain packing"
    if max(columns["model"]) > _MAX_ON_THE_MODEL:
        yield f"a burst passes {_MAX_ON_THE_MODEL:.2f} on the model"
    if max(columns["seconds"]) > _MAX_SECONDS:
        yield f"a first decision took over {_MAX_SECONDS} s"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.packing", description="What bursts of pods cost.")
    parser.add_argument("trace", nargs="?", type=Path, help="openb_pod_list_default.csv (default: synthetic pods)")
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 50, 100], help="pods in a burst")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3], help="each picks a burst of every size")
    parser.add_argument("--solver-seconds", type=float, default=1, help="for the solver's last step (default: 1)")
    parser.add_argument("--model", action="store_true", help="settle on a model of the scheduler, not the real one")
    options = parser.parse_args()
    if min(options.sizes) < 1 or not options.solver_seconds > 0:
        parser.error("--sizes and --solver-seconds must be above 0")
    return options


def main() -> None:
    options, rows = parse(), list[Row]()
    trace = read_requests(options.trace) if options.trace else synthetic()
    bursts = [burst(trace, size, seed) for seed in options.seeds for size in options.sizes]
    with ExitStack() as running:
        try:
            scheduler = None if options.model else running.enter_context(kube_scheduler())
        except NoControlPlaneError as error:
            sys.exit(f"{error}, or pass --model")
        for pods, slices in ((pods, slices) for pods in bursts for slices in (1, 4)):
            rows.append(measure(pods, slices, scheduler, options.solver_seconds))
            if len(rows) == 1:
                print(*(f"{name:>10}" for name in rows[0]))
            print(*(f"{x:10}" if isinstance(x, int) else f"{x:10.3f}" for x in rows[-1].values()), flush=True)
    columns = {name: [row[name] for row in rows] for name in list(rows[0])[4:]}
    print(f"{'mean':>43}", *(f"{fmean(column):10.3f}" for column in columns.values()))
    print(f"{'worst':>43}", *(f"{(min if name == 'bound' else max)(column):10.3f}" for name, column in columns.items()))
    if missed := list(_missed_targets(columns)):
        sys.exit(f"Missed: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
