"""How the time of one decision grows with inputs that are hard for it.

    python -m benchmarks.growth [NAME...]

Each input is parsed and decided at sizes that double, each time in a new process.
Times are the least CPU seconds of three runs.
"""

import gc
import random
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from multiprocessing import get_context

from benchmarks.scale import NOW, RUNS, Object, dump, pod
from gpuscaler.decide.pipeline import decide
from gpuscaler.model.actions import Launch
from gpuscaler.model.plan import Plan
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import State
from gpuscaler.offline.dump import ClusterDump

Input = tuple[list[Object], State]
SMALL = {"cpu": "1", "memory": "1Gi", "nvidia.com/gpu": "1"}


def with_pods(pods: list[Object], nodes: int = 0, zones: str = "a") -> list[Object]:
    """Return the scale benchmark's cluster with these pods in place of its pending ones."""
    cluster, groups, templates = dump(nodes)
    cluster["items"] = [item for item in cluster["items"] if item["status"].get("phase") != "Pending"] + pods
    groups["AutoScalingGroups"] += [
        group
        | {"AutoScalingGroupName": f"{group['AutoScalingGroupName']}-{zone}", "AvailabilityZones": [f"us-east-1{zone}"]}
        | {"DesiredCapacity": 0, "Instances": []}
        for zone in zones[1:]
        for group in groups["AutoScalingGroups"][:6]
    ]
    return [cluster, groups, templates]


def avoiding(item: Object, app: str, kind: str = "podAntiAffinity", terms: int = 1) -> Object:
    required = [
        {
            "topologyKey": "kubernetes.io/hostname",
            "labelSelector": {"matchLabels": {"app": app + "x" * bool(index), **({f"k{index}": "v"} if index else {})}},
        }
        for index in range(terms)
    ]
    item["spec"]["affinity"] = {kind: {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    return item


def gang_pods(count: int) -> Iterator[Object]:
    for index in range(count * 4):
        item = pod(f"gang{index // 4}-{index % 4}", f"gang{index // 4}", "Job", SMALL)
        item["metadata"]["annotations"] = {"gpuscaler/gang": f"gang{index // 4}", "gpuscaler/gang-size": "4"}
        yield item


def distinct_pods(count: int) -> list[Object]:
    chance = random.Random(0)
    sizes = ({"cpu": f"{chance.randint(500, 14_000)}m", "memory": f"{1024 + 7 * index}Mi"} for index in range(count))
    return [pod(f"job{index}", f"job{index}", "Job", SMALL | size) for index, size in enumerate(sizes)]


def decided(documents: list[Object], state: State) -> Plan:
    saved = ClusterDump()
    for document in documents:
        saved.add(document)
    snapshot: Snapshot = saved.snapshot(Settings(), datetime.fromisoformat(NOW))
    return decide(replace(snapshot, state=state), Settings())


def launched(documents: list[Object], remembered: bool) -> Input:
    """Carry out the first plan's launches, so that the nodes are on their way."""
    plan = decided(documents, State())
    sizes = {action.group: action.size for action in plan.actions if isinstance(action, Launch)}
    for group in documents[1]["AutoScalingGroups"]:
        group["DesiredCapacity"] = sizes.get(group["AutoScalingGroupName"], group["DesiredCapacity"])
    return documents, State().but(**plan.memory) if remembered else State()


def gangs_in_a_large_cluster(count: int) -> Input:
    return with_pods(list(gang_pods(count)), count * 20 // 3, "ab"), State()


def gangs_and_one_anti_affinity(count: int) -> Input:
    documents, state = gangs_in_a_large_cluster(count)
    documents[0]["items"].append(avoiding(pod("other", "other", "ReplicaSet", {"cpu": "1m"}, f"i-{0:017x}"), "other"))
    return documents, state


def affinity_terms(count: int) -> Input:
    return with_pods([avoiding(pod("odd", "odd", "Job", SMALL), "odd", "podAffinity", count)], 10), State()


def long_image(kilobytes: int) -> Input:
    item = pod("odd", "odd", "DaemonSet", {"cpu": "1m"}, f"i-{0:017x}")
    item["spec"]["containers"][0]["image"] = "habana" * (kilobytes * 1000 // 6)
    return with_pods([item], 10), State()


def sizes_a_fifth_served(count: int) -> Input:
    documents = with_pods(distinct_pods(count))
    for group in documents[1]["AutoScalingGroups"]:
        group["MaxSize"] = count // 90
    return launched(documents, remembered=True)


def sizes_on_their_way(count: int) -> Input:
    return launched(with_pods(distinct_pods(count)), remembered=False)


def pairs_with_anti_affinity(count: int) -> Input:
    apps = [f"pair{index // 2}" for index in range(count)]
    return with_pods([avoiding(pod(f"{app}-{n}", app, "Job", SMALL), app) for n, app in enumerate(apps)]), State()


def pairs_on_their_way(count: int) -> Input:
    return launched(pairs_with_anti_affinity(count)[0], remembered=True)


def gangs_of_four(count: int) -> Input:
    return with_pods(list(gang_pods(count))), State()


def gangs_on_their_way(count: int) -> Input:
    return launched(gangs_of_four(count)[0], remembered=True)


INPUTS: dict[Callable[[int], Input], tuple[int, ...]] = {
    gangs_in_a_large_cluster: (75, 150),
    gangs_and_one_anti_affinity: (75, 150),
    affinity_terms: (1000, 2000),
    long_image: (240, 480),
    sizes_a_fifth_served: (1250, 2500, 5000),
    sizes_on_their_way: (1000, 2000),
    pairs_with_anti_affinity: (500, 1000),
    pairs_on_their_way: (500, 1000),
    gangs_of_four: (250, 500),
    gangs_on_their_way: (250, 500),
}


def seconds(documents: list[Object], state: State) -> float:
    gc.disable()
    decided(*gangs_of_four(1))  # Loads the catalogue.
    began = time.process_time()
    decided(documents, state)
    return time.process_time() - began


def in_a_new_process(given: Input) -> float:
    """Time a decision that finds no parsed pod in any cache."""
    with get_context("spawn").Pool(1) as pool:
        return pool.apply(seconds, given)


def main() -> None:
    for build, sizes in INPUTS.items():
        if sys.argv[1:] and build.__name__ not in sys.argv[1:]:
            continue
        times = [min(in_a_new_process(given) for _ in range(RUNS)) for given in map(build, sizes)]
        figures = ", ".join(f"{size}: {spent:.2f} s" for size, spent in zip(sizes, times, strict=True))
        growth = max(after / before for before, after in pairwise(times))
        print(f"{build.__name__}: {figures}; {growth:.1f} times at twice the size", flush=True)


if __name__ == "__main__":
    main()
