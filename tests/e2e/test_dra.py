"""`gpuscaler run` for pods with claims, which the real controller manager makes and the real scheduler allocates."""

import pytest

from gpuscaler.deploy.rbac import manifest
from gpuscaler.model.settings import Settings
from gpuscaler.model.well_known import LEAVING_TAINT
from rig.account import CLUSTER
from rig.cluster import DRA, NAMESPACES, NODES, gpu_pod, is_running, is_unschedulable
from rig.kubelet import Boot, Kubelet
from rig.processes import Process, eventually
from rig.product import GPUSCALER, environment, reconcile_again
from tests import dra

pytestmark = pytest.mark.xdist_group("e2e")

REPLICAS = f"{NAMESPACES}/ml/pods"
DEPLOYMENTS = "/apis/apps/v1/namespaces/ml/deployments"


def a10g_slice(node, gpus):
    devices = [dra.device(f"gpu-{n}", "23028Mi", productName="NVIDIA A10G", architecture="Ampere") for n in range(gpus)]
    return dra.resource_slice(node, devices)


def install_driver(cluster):
    driver = dra.nvidia_driver()
    driver["spec"]["selector"] = {"matchLabels": driver["spec"]["template"]["metadata"]["labels"]}
    cluster.create(NAMESPACES, {"metadata": {"name": "nvidia"}})
    cluster.create("/apis/apps/v1/namespaces/nvidia/daemonsets", driver)
    cluster.create(f"{DRA}/deviceclasses", dra.device_class())


def deploy(cluster, replicas, selector):
    cluster.create(NAMESPACES, {"metadata": {"name": "ml"}})
    template = dra.claim_template("gpu", dra.claim_spec(dra.request(selector)))
    cluster.create(f"{DRA}/namespaces/ml/resourceclaimtemplates", template)
    spec = gpu_pod("web", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}])["spec"]
    spec["containers"][0]["resources"] |= {"limits": {}, "claims": [{"name": "gpu"}]}
    pod = {"metadata": {"labels": {"app": "web"}}, "spec": spec}
    deployment = {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": pod}
    cluster.create(DEPLOYMENTS, {"metadata": {"name": "web"}, "spec": deployment})


@pytest.mark.usefixtures("groups")
def test_a_deployment_with_a_claim_template_goes_from_zero_to_running_and_back(managed_plane, account, tmp_path):
    cluster = managed_plane.connect()
    cluster.apply_all(manifest(Settings()))
    install_driver(cluster)
    config = tmp_path / "settings.yaml"
    config.write_text(f"cluster: {CLUSTER}\nidleTimeout: 1s\n")
    variables = environment(
        account, managed_plane.kubeconfig({"token": managed_plane.token_of("gpuscaler:run")}), tmp_path
    )

    def replicas(test):
        return sum(map(test, cluster.items(REPLICAS)))

    with (
        Kubelet(cluster, account, lambda group: Boot(advertises_after=None, resource_slice=a10g_slice)) as kubelet,
        Process([GPUSCALER, "run", "--config", config], tmp_path / "log", variables) as run,
    ):
        deploy(cluster, 2, dra.at_least("20Gi"))  # The cheaper T4 has 15Gi.
        run.wait_until("two nodes join", lambda: len(cluster.items(NODES)) >= 2)
        for late in cluster.items(NODES):
            waiting = replicas(is_unschedulable)
            reconcile_again(cluster, run)
            assert replicas(is_unschedulable) == waiting > 0
            kubelet.advertise(late["metadata"]["name"])
            run.wait_until("one more replica runs", lambda waiting=waiting: replicas(is_running) == 3 - waiting)

        for _ in range(2):
            reconcile_again(cluster, run)
        assert replicas(is_running) == 2
        taints = [taint["key"] for node in cluster.items(NODES) for taint in node["spec"].get("taints", ())]
        assert LEAVING_TAINT not in taints

        cluster.patch(f"{DEPLOYMENTS}/web", {"spec": {"replicas": 0}})
        run.wait_until("the nodes are gone", lambda: not cluster.items(NODES))
        eventually("the claims are gone", lambda: not cluster.items(f"{DRA}/resourceclaims"))

    assert account.launched() == ["g5.xlarge"] * 2
    assert {
        group["DesiredCapacity"] for group in account.autoscaling.describe_auto_scaling_groups()["AutoScalingGroups"]
    } == {0}
    assert "Traceback" not in run.output()
    assert "answered 403" not in run.output()
