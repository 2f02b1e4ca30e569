"""Our fit against the real kube-scheduler's, pod by pod and node by node.

Pinning a pod to a node would change how its spread counts domains, and binding it would change the next answer. So
the scheduler is given an extender, which is shown the nodes that passed every filter and refuses each by name. No pod
is ever bound, and its PodScheduled condition lists exactly the nodes that the scheduler would have taken.
"""

import json
import random
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

from gpuscaler.kube.cluster import ClusterBuilder
from gpuscaler.kube.kinds import KINDS
from gpuscaler.model.why import Why
from gpuscaler.schedule.scheduler_state import SchedulerState
from rig.cluster import NAMESPACES, NODES
from rig.processes import LOOPBACK, Process
from tests.e2e import pairings

pytestmark = pytest.mark.xdist_group("e2e")

SEEDS = range(4)
TRIALS_EACH = 3
FAIR_NUMBER = 5
RUNTIME_CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"
LISTS = {
    "Pod": "/api/v1/pods",
    "Node": NODES,
    "Namespace": NAMESPACES,
    "PersistentVolume": "/api/v1/persistentvolumes",
    "PersistentVolumeClaim": "/api/v1/persistentvolumeclaims",
    "StorageClass": "/apis/storage.k8s.io/v1/storageclasses",
}


class Answers(NamedTuple):
    """The nodes that would take each pod of one cluster, by the pod's name."""

    seed: int
    trials: list
    theirs: dict
    ours: dict


class Extender(BaseHTTPRequestHandler):
    def do_POST(self):
        passed = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["NodeNames"]
        reply = {"NodeNames": [], "FailedAndUnresolvableNodes": {name: f"passed {name}" for name in passed}}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@contextmanager
def scheduler_config(plane, folder):
    with ThreadingHTTPServer((LOOPBACK, 0), Extender) as server:
        extender = {"urlPrefix": f"http://{LOOPBACK}:{server.server_port}", "filterVerb": "filter"}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(folder / "kubeconfig"), "qps": 1000, "burst": 1000},
            "leaderElection": {"leaderElect": False},
            "profiles": [{"schedulerName": pairings.SCHEDULER}],
            "extenders": [extender | {"nodeCacheCapable": True}],
        }
        (folder / "kubeconfig").write_text(plane.kubeconfig())
        (folder / "scheduler.json").write_text(json.dumps(config))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield folder / "scheduler.json"
        finally:
            server.shutdown()


def create(cluster, item):
    metadata = item["metadata"]
    if item["kind"] == "Node":
        cluster.create(NODES, item)
    elif item["kind"] != "Pod":
        cluster.apply(item)
    else:
        pods = f"{NAMESPACES}/{metadata['namespace']}/pods"
        cluster.create(pods, item)
        if metadata["labels"].get("state") == "leaving":
            cluster.send("DELETE", f"{pods}/{metadata['name']}")  # With no kubelet, it terminates for ever.
        elif metadata["labels"].get("state") == "finished":
            cluster.patch(f"{pods}/{metadata['name']}/status", {"status": {"phase": "Succeeded"}})


def ask_the_scheduler(cluster, binaries, config, count):
    """It is started last and reads everything before it tries a pod, so no answer rests on a stale cache."""
    answers = {}
    command = [binaries / "kube-scheduler", f"--config={config}", "--secure-port=0"]
    with cluster.watch(LISTS["Pod"]) as changes, Process(command, config.with_suffix(".log"), {}):
        for pod in changes:
            for condition in pod["status"]["conditions"]:
                assert condition["reason"] == "Unschedulable", condition
                answers[name_of(pod)] = set(re.findall(r"passed (node-[0-9]+)", condition["message"]))
            if len(answers) == count:
                break
    return answers


def ask_gpuscaler(cluster):
    builder = ClusterBuilder()
    for kind, path in LISTS.items():
        builder.add(next(row for row in KINDS if row.name == kind), cluster.items(path))
    view = builder.build()
    assert not view.unreadable
    layout = SchedulerState(view)
    waiting = {pod.name: layout.resolved(pod) for pod in view.pods if not pod.node}
    return {
        name: {node for node, host in layout.nodes.items() if not isinstance(pod, Why) and layout.admits(pod, host)}
        for name, pod in waiting.items()
    }


@pytest.fixture(scope="module")
def rounds(plane, binaries, tmp_path_factory):
    cluster, found = plane.connect(), []
    with scheduler_config(plane, tmp_path_factory.mktemp("differential")) as config, ThreadPoolExecutor(4) as workers:
        for seed in SEEDS:
            rng = random.Random(seed)
            try:
                for item in pairings.surroundings(rng):
                    create(cluster, item)
                trials = list(pairings.trials(rng, TRIALS_EACH))
                pods = [pod for trial in trials for pod in (trial.pod, trial.control) if pod]
                list(workers.map(lambda pod: create(cluster, pod), pods))
                theirs = ask_the_scheduler(cluster, binaries, config, len(pods))
                found.append(Answers(seed, trials, theirs, ask_gpuscaler(cluster)))
            finally:
                cluster.empty()
                cluster.delete(RUNTIME_CLASSES)
    return found


def name_of(pod):
    return pod["metadata"]["name"]


def test_we_admit_a_pod_to_exactly_the_nodes_that_the_scheduler_does(rounds):
    disagreements = [
        f"seed {seed}, {trial.constraint}: only we admit {sorted(ours[name] - theirs[name])}, "
        f"only the scheduler {sorted(theirs[name] - ours[name])}: {json.dumps(pod)}"
        for seed, trials, theirs, ours in rounds
        for trial in trials
        for pod in filter(None, (trial.pod, trial.control))
        if ours[name := name_of(pod)] != theirs[name]
    ]

    assert sum(len(each.theirs) for each in rounds) * len(pairings.NODES) >= 500
    assert not disagreements, "\n".join(disagreements[:10])


def test_every_constraint_both_overturns_the_schedulers_answer_and_lets_pods_through(rounds):
    overturned, let_through = Counter(), Counter()
    for _, trials, theirs, _ in rounds:
        for constraint, pod, control in trials:
            without = theirs[name_of(control)] if control else set(pairings.NODES)
            overturned[constraint] += len(theirs[name_of(pod)] ^ without)
            let_through[constraint] += len(theirs[name_of(pod)])

    counts = {each: (overturned[each], let_through[each]) for each in pairings.CONSTRAINTS}
    assert not {each: both for each, both in counts.items() if min(both) < FAIR_NUMBER}
