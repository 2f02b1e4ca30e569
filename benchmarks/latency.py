"""How long `gpuscaler run` takes from a pod marked unschedulable by the real scheduler to the resize call.

    python -m benchmarks.latency [--runs N]

docs/benchmarks.md gives the method and the figures.
"""

import argparse
import statistics
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from rig.account import Account, moto_account
from rig.cluster import NAMESPACES, PODS, Cluster, gpu_pod, is_running, is_unschedulable
from rig.control_plane import NoControlPlaneError, control_plane, find_binaries
from rig.kubelet import Kubelet
from rig.processes import Process
from rig.product import GPUSCALER, environment

TARGET_SECONDS = 1.0
WARM_UP_RUNS = 2
QUIET_SECONDS = 2.0
GROUPS = {"t4": "g4dn.xlarge", "l4": "g6.xlarge", "a10g": "g5.xlarge"}


@dataclass(frozen=True)
class Run:
    """Seconds since the pod was marked."""

    first_read: float
    resize: float


def measure(cluster: Cluster, account: Account, scaler: Process, name: str) -> Run:
    """Submit one pod, and leave it running on its new node."""
    time.sleep(QUIET_SECONDS)
    resizes = len(account.resizes())
    with cluster.watch(PODS) as pods:
        cluster.create(PODS, gpu_pod(name))
        next(pod for pod in pods if pod["metadata"]["name"] == name and is_unschedulable(pod))
        marked = time.time()
    scaler.wait_until(f"{name} runs", lambda: is_running(cluster.get(f"{PODS}/{name}")))
    if len(account.resizes()) != resizes + 1:
        raise SystemExit(f"{name} should have cost one resize, not {account.resizes()[resizes:]}")
    calls = [call for call in account.calls() if call.arrived > marked]
    resize = next(call for call in calls if call.action == "SetDesiredCapacity")
    return Run(calls[0].arrived - marked, resize.arrived - marked)


def measure_all(count: int, folder: Path) -> list[Run]:
    with ExitStack() as running:
        plane = running.enter_context(control_plane(find_binaries(), folder))
        account = running.enter_context(moto_account(folder))
        cluster = plane.connect()
        cluster.create(NAMESPACES, {"metadata": {"name": "gpuscaler"}})
        for group, instance_type in GROUPS.items():
            account.add_group(group, instance_type, maximum=WARM_UP_RUNS + count)
        running.enter_context(Kubelet(cluster, account))
        variables = environment(account, plane.kubeconfig(), folder)
        scaler = running.enter_context(Process([GPUSCALER, "run"], folder / "run.log", variables))
        return [measure(cluster, account, scaler, f"pod-{n}") for n in range(WARM_UP_RUNS + count)][WARM_UP_RUNS:]


def main() -> None:
    parser = argparse.ArgumentParser(description="From a pod marked unschedulable to the resize call.")
    parser.add_argument("--runs", type=int, default=20, help="measured pods; each adds a node (default: 20)")
    count = parser.parse_args().runs
    if count < 1:
        parser.error("--runs must be at least 1")
    try:
        with TemporaryDirectory() as folder:
            runs = measure_all(count, Path(folder))
    except NoControlPlaneError as error:
        sys.exit(str(error))

    print(f"{count} runs, seconds from the mark     min  median     max")
    for label, times in (
        ("to the first AWS call", [run.first_read for run in runs]),
        ("to SetDesiredCapacity", [run.resize for run in runs]),
    ):
        print(f"{label:30}{min(times):8.3f}{statistics.median(times):8.3f}{max(times):8.3f}")
    if statistics.median(run.resize for run in runs) > TARGET_SECONDS:
        sys.exit(f"The median misses the target of {TARGET_SECONDS:g} s.")


if __name__ == "__main__":
    main()
