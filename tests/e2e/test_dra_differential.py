"""Our allocation of devices against the real kube-scheduler's.

Each pairing has a node of its own, so one scheduler answers them all at once. It really binds the pods, and so the
claims show which devices it chose. gpuscaler is given the objects as they were before the scheduler started.
"""

import json
import random
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from gpuscaler.kube.cluster import ClusterBuilder
from gpuscaler.kube.kinds import KINDS
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why
from gpuscaler.schedule.devices import allocation
from gpuscaler.schedule.scheduler_state import SchedulerState
from rig.cluster import DRA, NAMESPACES, NODES
from rig.control_plane import control_plane
from rig.kubelet import GPU
from rig.processes import Process
from tests.e2e import dra_pairings

pytestmark = pytest.mark.xdist_group("e2e")

SEED, EACH, FAIR_NUMBER = 0, 14, 3
GATES = "DRAExtendedResource=true"
EITHER_REFUSAL = {"incomplete pool", "shared and allocated", "extended resource"}
"""Here an error is not told from a refusal: it passes by itself, or another filter may refuse the pod first."""
LISTS = {
    "Node": NODES,
    "DeviceClass": f"{DRA}/deviceclasses",
    "ResourceSlice": f"{DRA}/resourceslices",
    "ResourceClaim": f"{DRA}/namespaces/ml/resourceclaims",
    "Pod": f"{NAMESPACES}/ml/pods",
}


class Answer(NamedTuple):
    """What the scheduler did with one pod."""

    pairing: dra_pairings.Pairing
    pod: str
    verdict: str
    """Bound, Unschedulable or SchedulerError."""
    message: str
    results: list
    """The devices of the claims that were allocated for it."""


def name_of(item):
    return item["metadata"]["name"]


def is_plain(result):
    """Tell whether the device is for a claim that the scheduler made from a container's request."""
    return result["request"].startswith("container-")


def create(cluster, item):
    path = LISTS[item["kind"]]
    created = cluster.create(path, item)
    if "allocation" in item.get("status", ()):
        cluster.patch(f"{path}/{name_of(item)}/status", {"status": item["status"]})
    return created


def scheduler(plane, binaries, folder):
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(folder / "kubeconfig"), "qps": 1000, "burst": 1000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": dra_pairings.SCHEDULER}],
        "podInitialBackoffSeconds": 600,
        "podMaxBackoffSeconds": 600,
    }
    (folder / "claims.json").write_text(json.dumps(config))
    gates = f"--feature-gates={GATES},SchedulerPopFromBackoffQ=false"  # Each pod is tried once.
    command = [binaries / "kube-scheduler", f"--config={folder / 'claims.json'}", "--secure-port=0", gates]
    return Process(command, folder / "claims.log", {})


def first_answers(cluster, changes, asked, allocated):
    """Wait for the answer to each of the pods `asked`. `allocated` collects the claims that are accounted for."""
    answered = {}
    for pod in changes:
        if name_of(pod) in asked and pod["status"].get("conditions"):
            answered.setdefault(name_of(pod), pod)
        if len(answered) == len(asked):
            break
    results = defaultdict(list)
    for claim in cluster.items(LISTS["ResourceClaim"]):
        if "allocation" in claim["status"] and name_of(claim) not in allocated:
            allocated.add(name_of(claim))
            results[claim["status"]["reservedFor"][0]["name"]] += claim["status"]["allocation"]["devices"]["results"]
    for name, pod in answered.items():
        (condition,) = pod["status"]["conditions"]
        yield Answer(asked[name], name, condition.get("reason", "Bound"), condition.get("message", ""), results[name])


@pytest.fixture(scope="module")
def experiment(binaries, tmp_path_factory):
    """The objects that the scheduler was given, by kind, and its answers in order."""
    folder = tmp_path_factory.mktemp("claims")
    pairings = list(dra_pairings.pairings(random.Random(SEED), EACH))
    with control_plane(binaries, folder, gates=GATES) as plane, ThreadPoolExecutor(3) as workers:
        cluster = plane.connect()

        def create_all(items):
            return list(workers.map(lambda item: create(cluster, item), items))

        cluster.apply(dra_pairings.NAMESPACE)
        create_all(dra_pairings.CLASSES + [item for each in pairings for item in (*each.objects, each.pods[0])])
        given = {kind: cluster.items(path) for kind, path in LISTS.items()}
        allocated = {name_of(claim) for claim in given["ResourceClaim"] if claim["status"]}
        with cluster.watch(LISTS["Pod"]) as changes, scheduler(plane, binaries, folder):
            answers = list(first_answers(cluster, changes, {name_of(p.pods[0]): p for p in pairings}, allocated))
            going_on = [each.pairing for each in answers if each.verdict == "Bound" and each.pairing.pods[1:]]
            given["Pod"] += create_all(each.pods[1] for each in going_on)
            answers += first_answers(cluster, changes, {name_of(p.pods[1]): p for p in going_on}, allocated)
    return given, answers


def ask_gpuscaler(given, answers):
    """Yield for each answer, in order, our verdict and the devices that we give each request."""
    builder = ClusterBuilder()
    for kind, items in given.items():
        builder.add(next(row for row in KINDS if row.name == kind), items)
    view = builder.build()
    assert not view.unreadable
    state, pods, allocated = SchedulerState(view), {pod.name: pod for pod in view.pods}, set()
    for answer in answers:
        node, pod = state.nodes[answer.pairing.name], state.resolved(pods[answer.pod])
        if isinstance(pod, Why):
            yield "Blocked", pod.message
            continue
        why = state.why_not(pod, node)
        assert state.admits(pod, node) == (why is None), answer.pod
        if why:
            yield "SchedulerError" if why.reason is Reason.SELECTOR_ERROR else "Unschedulable", why.message
            continue
        choices = allocation(pod.requirements, node.devices, state.taken(node), allocated).choices
        allocated |= {claim.key for claim in pod.requirements.device_claims if claim.key}
        state.place(pod, node)
        yield "Bound", sorted((one.request.name, node.devices.devices[n].name) for one in choices for n in one.devices)


def test_we_give_each_pod_the_verdict_and_the_devices_that_the_scheduler_does(experiment):
    given, answers = experiment
    disagreements = []
    for answer, (verdict, ours) in zip(answers, ask_gpuscaler(given, answers), strict=True):
        kinds = answer.pairing.kinds
        theirs = sorted((GPU if is_plain(each) else each["request"], each["device"]) for each in answer.results)
        if verdict == answer.verdict == "Bound":
            agree = ours == theirs or not answer.pairing.is_ordered
        elif verdict == "Blocked" or kinds & EITHER_REFUSAL:
            agree = "Bound" not in (verdict, answer.verdict)
        else:
            agree = verdict == answer.verdict
        if not agree:
            disagreements.append(
                f"{answer.pod} {sorted(kinds)}: we say {verdict}, {ours}; it, {answer.verdict}, "
                f"{theirs or answer.message}"
            )

    assert not disagreements, "\n".join(disagreements)


def test_every_kind_of_pairing_is_both_bound_and_refused(experiment):
    _, answers = experiment
    seen = Counter((kind, each.verdict == "Bound") for each in answers for kind in each.pairing.kinds)
    expected = {(kind, bound) for kind in dra_pairings.KINDS for bound in (True, False)} - {("missing class", True)}

    assert len({each.pairing.name for each in answers}) >= 300
    assert not {each: seen[each] for each in expected if seen[each] < FAIR_NUMBER}


def test_the_scheduler_meets_the_cases_that_the_pairings_are_meant_to_cause(experiment):
    _, answers = experiment
    seen = Counter()
    for pairing, pod, verdict, _, results in answers:
        kinds, devices = pairing.kinds, [result["device"] for result in results]
        seen["error"] += verdict == "SchedulerError"
        seen["failing selector never reached"] += verdict == "Bound" and "failing request selector" in kinds
        seen["later alternative"] += any(result["request"].endswith(("/a1", "/a2")) for result in results)
        seen["backtracked"] += kinds == {"backtracking"} and pod.endswith("first") and devices[:1] == ["gpu-1"]
        seen["two drivers"] += len({result["driver"] for result in results}) == 2
        seen["admin access"] += any(result.get("adminAccess") for result in results)
        seen["extended resource"] += any(map(is_plain, results))
        seen["second pod shares"] += verdict == "Bound" and "shared" in kinds and pod.endswith("second")

    assert min(seen.values()) >= FAIR_NUMBER, seen
