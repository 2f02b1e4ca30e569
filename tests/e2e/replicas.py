"""A Deployment under a PDB, and a count of its replicas that serve."""

import threading
from contextlib import contextmanager

from rig.cluster import PODS, gpu_pod, is_running

SELECTOR = {"matchLabels": {"app": "web"}}


def deploy_with_pdb(cluster, replicas, gpus):
    template = {"metadata": {"labels": {"app": "web"}}, "spec": gpu_pod("web", gpus=gpus)["spec"]}
    deployment = {"replicas": replicas, "selector": SELECTOR, "template": template}
    cluster.create("/apis/apps/v1/namespaces/default/deployments", {"metadata": {"name": "web"}, "spec": deployment})
    cluster.create(
        "/apis/policy/v1/namespaces/default/poddisruptionbudgets",
        {"metadata": {"name": "web"}, "spec": {"maxUnavailable": 1, "selector": SELECTOR}},
    )


def serving(cluster):
    pods = cluster.items(f"{PODS}?labelSelector=app=web")
    return [pod for pod in pods if is_running(pod) and "deletionTimestamp" not in pod["metadata"]]


@contextmanager
def counting(cluster):
    """Collect each number of serving replicas that there is."""
    counts, done = set(), threading.Event()

    def count():
        while not done.wait(0.1):
            counts.add(len(serving(cluster)))

    (thread := threading.Thread(target=count)).start()
    try:
        yield counts
    finally:
        done.set()
        thread.join()
