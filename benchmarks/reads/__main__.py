"""What a reconcile costs on a large cluster: python -m benchmarks.reads [--nodes N] [--earlier CHECKOUT]

docs/benchmarks.md gives the method and the figures.
"""

import argparse
import gc
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import urllib3

from benchmarks.reads.cluster import PODS_PER_NODE, LargeCluster, large_cluster
from gpuscaler.handlers.messages import wake_message
from rig.cluster import NODES, PODS, gpu_pod, is_unschedulable
from rig.control_plane import ControlPlane
from rig.processes import eventually

ROOT = Path(__file__).parents[2]
TICK = json.dumps({"source": "aws.events", "detail-type": "Scheduled Event"})
POD_MESSAGE = wake_message("unschedulable-pod", ["default/too-big"])
QUIET_TARGET, WHOLE_TARGET = 0.25, 1.5
TARGET_NODES = 1000


class Cost(NamedTuple):
    cpu: float
    wall: float
    api_server_cpu: float


@contextmanager
def function(large: LargeCluster, checkout: Path) -> Iterator[Callable[[str], Cost]]:
    """Start a checkout's reconcile function and let it settle. Yield what hands it a message."""
    environment = large.environment | {
        "PYTHONPATH": f"{checkout / 'functions'}:{ROOT}",
        "POWERTOOLS_LOG_LEVEL": "ERROR",
    }
    command, api_server = [sys.executable, "-m", "benchmarks.reads.function"], large.plane.api_server
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

        def handle(message: str) -> Cost:
            assert child.stdin and child.stdout and api_server  # noqa: PT018
            before = api_server.cpu_seconds()
            print(message, file=child.stdin, flush=True)
            cpu, wall = json.loads(next(line for line in child.stdout if line.startswith("took ")).removeprefix("took"))
            return Cost(cpu, wall, api_server.cpu_seconds() - before)

        for _ in range(2):
            handle(TICK)
        yield handle


def json_loads(plane: ControlPlane) -> tuple[float, int]:
    """Return the CPU time of `json.loads` on every page of pods, with the garbage collector off, and their bytes."""
    pool = urllib3.PoolManager(ca_certs=str(plane.authority), headers={"Authorization": f"Bearer {plane.token}"})
    pages, token = [], ""
    while True:
        pages.append(pool.request("GET", f"{plane.server}/api/v1/pods?limit=500&continue={token}").data)
        if not (token := json.loads(pages[-1])["metadata"].get("continue")):
            break

    def once() -> float:
        began = time.process_time()
        for page in pages:
            json.loads(page)
        return time.process_time() - began

    gc.disable()
    seconds = median(once() for _ in range(3))
    gc.enable()
    return seconds, sum(map(len, pages))


def typical(run: Callable[[int], Cost], runs: int) -> Cost:
    return Cost(*map(median, zip(*map(run, range(runs)), strict=True)))


def measure(large: LargeCluster, nodes: int, earlier: Path | None) -> tuple[dict[str, Cost], dict[str, Cost]]:
    """Fill the other nodes with pods, and return the costs of the quiet reconciles and of the whole ones."""
    cluster, others, few = large.plane.connect(), range(nodes // 10, nodes), PODS_PER_NODE // 10
    quiet, whole = {}, {}
    large.add_pods(others, range(few))
    with function(large, ROOT) as handle:

        def after_a_new_pod(run: int) -> Cost:
            cluster.create(PODS, gpu_pod(f"too-big-{run}", gpus=64))
            eventually("the scheduler refuses it", lambda: is_unschedulable(cluster.get(f"{PODS}/too-big-{run}")))
            return handle(POD_MESSAGE)

        def after_a_cordon(run: int) -> Cost:
            cluster.patch(f"{NODES}/node-{run:05}", {"spec": {"unschedulable": True}})
            return handle(TICK)

        quiet["quiet, a tenth of the pods on other nodes"] = typical(lambda _: handle(TICK), 7)
        large.add_pods(others, range(few, PODS_PER_NODE))
        quiet["quiet"] = typical(lambda _: handle(TICK), 7)
        whole["whole, for a new pod"] = typical(after_a_new_pod, 3)
        quiet["quiet, on a blocked pod's message"] = typical(lambda _: handle(POD_MESSAGE), 3)
        whole["whole, after a partial read found a change"] = typical(after_a_cordon, 3)
    if earlier:
        with function(large, earlier) as handle:
            print(f"The earlier checkout, with nothing to do: {typical(lambda _: handle(TICK), 3)}")
    return quiet, whole


def main() -> int:
    parser = argparse.ArgumentParser(description="The cost of a reconcile on a large cluster.")
    parser.add_argument("--nodes", type=int, default=TARGET_NODES, help="a tenth are ours, and each has 30 pods")
    parser.add_argument("--earlier", type=Path, help="a checkout of another commit, to measure as well")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch, large_cluster(Path(scratch), arguments.nodes) as large:
        quiet, whole = measure(large, arguments.nodes, arguments.earlier)
        baseline, size = json_loads(large.plane)
        node_size = len(json.dumps(large.plane.connect().get(f"{NODES}/node-00000"), separators=(",", ":")))
    pods = arguments.nodes * PODS_PER_NODE
    print(f"{arguments.nodes} nodes of {node_size / 1000:.1f} KB, {pods} pods of {size / pods / 1000:.1f} KB")
    print(f"json.loads on the pods: {baseline:.2f} s")
    print(f"{'Seconds':44}   CPU  ratio   wall  API server's CPU")
    for name, cost in (quiet | whole).items():
        print(f"{name:44} {cost.cpu:5.2f}  {cost.cpu / baseline:5.2f} {cost.wall:6.2f} {cost.api_server_cpu:6.2f}")
    targets = dict.fromkeys(quiet, QUIET_TARGET) | dict.fromkeys(whole, WHOLE_TARGET)
    missed = [name for name, cost in (quiet | whole).items() if cost.cpu > targets[name] * baseline]
    if missed and arguments.nodes >= TARGET_NODES:
        print(f"Over the target: {'; '.join(missed)}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
