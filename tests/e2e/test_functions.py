"""The Lambda entry points, joined by moto's SQS. Each has only what the generated RBAC manifest grants it."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from rig.account import CLUSTER
from rig.cluster import NODES, PODS, gpu_pod, is_running
from rig.kubelet import Boot, Kubelet
from rig.processes import Process
from rig.product import reconcile_again

pytestmark = [pytest.mark.xdist_group("e2e"), pytest.mark.usefixtures("groups")]

ROOT = Path(__file__).parents[2]


@pytest.fixture
def queues(account):
    return [account.sqs.create_queue(QueueName=name)["QueueUrl"] for name in ("events", "dead-letters")]


@pytest.fixture(params=["eks", "secret"])
def functions(request, plane, rbac, account, queues, tmp_path):
    def start(name, *source):
        role, settings, variables = f"gpuscaler:{name}", {"cluster": CLUSTER}, account.environment()
        if request.param == "eks":
            variables |= plane.environment_of(role)
        else:
            settings["kubeconfigSecret"] = name
            account.secrets.create_secret(Name=name, SecretString=plane.kubeconfig({"token": plane.token_of(role)}))
        variables |= {
            "GPUSCALER_SETTINGS": json.dumps(settings),
            "GPUSCALER_QUEUE_URL": queues[0],
            "GPUSCALER_DEAD_LETTER_URL": queues[1],
            "PYTHONPATH": str(ROOT),
        }
        command = [sys.executable, "-m", "rig.function", f"gpuscaler.handlers.{name}.handler", *source]
        return running.enter_context(Process(command, tmp_path / f"{name}.log", variables))

    with ExitStack() as running:
        yield start("watch"), start("reconcile", queues[0])


def is_empty(account, queue):
    counts = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
    return set(account.sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=counts)["Attributes"].values()) == {"0"}


def test_a_pod_whose_plugin_is_late_reaches_the_queue_and_gets_one_node(functions, queues, cluster, account):
    watch, reconcile = functions
    events, dead_letters = queues

    with Kubelet(cluster, account, lambda group: Boot(advertises_after=None)) as kubelet:
        cluster.create(PODS, gpu_pod("asr"))
        watch.wait_until("it sends a message", lambda: any(call.action == "SendMessage" for call in account.calls()))
        (node,) = reconcile.wait_until("a node joins", lambda: cluster.items(NODES))

        reconcile_again(cluster, reconcile)
        assert not is_running(cluster.get(f"{PODS}/asr"))
        kubelet.advertise(node["metadata"]["name"])
        reconcile.wait_until("the pod runs", lambda: is_running(cluster.get(f"{PODS}/asr")))
        reconcile.wait_until("every message is acknowledged", lambda: is_empty(account, events))

    assert account.resizes() == [("t4", 1)]
    assert account.launched() == ["g4dn.xlarge"]
    assert is_empty(account, dead_letters)
    for unwanted in ("k8s-aws-v1.", "answered 401", "answered 403"):
        assert unwanted not in watch.output() + reconcile.output()
