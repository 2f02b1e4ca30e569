"""Replacing a broken node, on a real control plane and plain moto, under the generated RBAC manifest."""

import json

import pytest

from gpuscaler.aws.clients import Aws
from gpuscaler.clock import Clock
from gpuscaler.kube.client import KubeClient
from gpuscaler.kube.kubeconfig import from_secret
from gpuscaler.kube.transport import HttpTransport
from gpuscaler.model.settings import parse_settings
from gpuscaler.reconcile.clients import Clients
from gpuscaler.reconcile.run import reconcile_since
from rig.account import CLUSTER
from rig.cluster import NAMESPACES, NODES, PODS, gpu_pod, is_running
from rig.kubelet import Boot, Kubelet
from rig.processes import eventually

pytestmark = pytest.mark.xdist_group("e2e")


@pytest.fixture
def reconcile_until(plane, cluster, account, rbac, monkeypatch):
    for name, value in account.environment().items():
        monkeypatch.setenv(name, value)
    clock = Clock()
    kubeconfig = plane.kubeconfig(user={"token": plane.token_of("gpuscaler:reconcile")})
    # The replacement has the same deadline, and must meet it on a busy machine.
    settings = parse_settings(json.dumps({"cluster": CLUSTER, "startupTimeout": "8s"}).encode())
    system = Clients(
        settings, KubeClient(HttpTransport(from_secret("rig", kubeconfig.encode(), clock)), clock), Aws(), clock
    )

    def until(what, probe):
        def after_a_reconcile():
            reconcile_since(system, "rig", clock.now())
            return probe()

        return eventually(what, after_a_reconcile)

    return until


def warnings_about(cluster, name):
    events = cluster.items(f"{NAMESPACES}/default/events?fieldSelector=type=Warning,involvedObject.name={name}")
    return {each["reason"]: each["message"] for each in events}


def test_a_node_that_never_advertises_is_replaced_and_the_pod_runs(reconcile_until, cluster, account):
    account.add_group("t4", "g4dn.xlarge")
    bootstraps = iter([Boot(advertises_after=None)])

    # With no cloud controller, a Node goes only if gpuscaler deletes it.
    with Kubelet(cluster, account, lambda group: next(bootstraps, Boot()), removes_nodes=False):
        cluster.create(PODS, gpu_pod("train"))
        (broken,) = reconcile_until("a node joins", lambda: cluster.items(NODES))
        reconcile_until("the pod runs", lambda: is_running(cluster.get(f"{PODS}/train")))
        reconcile_until("one node is left", lambda: len(cluster.items(NODES)) == 1)

    name, (left,) = broken["metadata"]["name"], cluster.items(NODES)
    assert cluster.get(f"{PODS}/train")["spec"]["nodeName"] == left["metadata"]["name"] != name

    (group,) = account.autoscaling.describe_auto_scaling_groups()["AutoScalingGroups"]
    assert [each["InstanceId"] for each in group["Instances"]] == [left["spec"]["providerID"].rpartition("/")[2]]
    assert (group["DesiredCapacity"], account.launched()) == (1, ["g4dn.xlarge"] * 2)

    assert "advertises no nvidia.com/gpu" in warnings_about(cluster, name)["PluginAbsent"]
    assert name in warnings_about(cluster, "train")["NodeFailed"]
