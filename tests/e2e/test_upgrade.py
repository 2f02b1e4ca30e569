"""An upgrade by `gpuscaler run`, with the real controller manager keeping the Deployment and its PDB."""

import pytest

from gpuscaler.deploy.rbac import manifest
from gpuscaler.model.settings import Settings
from rig.account import CLUSTER
from rig.cluster import NAMESPACES, NODES
from rig.kubelet import Kubelet
from rig.processes import Process, eventually
from rig.product import GPUSCALER, environment, reconcile_again
from tests.e2e.replicas import counting, deploy_with_pdb, serving

pytestmark = pytest.mark.xdist_group("e2e")

REPLICAS, NEW_IMAGE = 4, "ami-87654321"


def images(account):
    running = account.ec2.describe_instances(Filters=[{"Name": "instance-state-name", "Values": ["running"]}])
    return [instance["ImageId"] for held in running["Reservations"] for instance in held["Instances"]]


def test_two_serving_nodes_are_replaced_within_the_pdb(managed_plane, account, tmp_path):
    cluster = managed_plane.connect()
    cluster.apply_all(manifest(Settings()))
    account.add_group("t4", "g4dn.12xlarge", desired=2)
    deploy_with_pdb(cluster, REPLICAS, gpus=2)
    config = tmp_path / "settings.yaml"
    config.write_text(f"cluster: {CLUSTER}\nreplaceOutdated: true\ncanaryTime: 3s\ndisruptionBudgets: [{{nodes: 2}}]\n")
    variables = environment(
        account, managed_plane.kubeconfig({"token": managed_plane.token_of("gpuscaler:run")}), tmp_path
    )

    with Kubelet(cluster, account, pods_start_after=1):
        eventually("every replica runs", lambda: len(serving(cluster)) == REPLICAS, 60)
        old = {node["metadata"]["name"] for node in cluster.items(NODES)}
        account.ec2.create_launch_template_version(
            LaunchTemplateName="t4-nodes", LaunchTemplateData={"ImageId": NEW_IMAGE, "InstanceType": "g4dn.12xlarge"}
        )
        with (
            counting(cluster) as counts,
            Process([GPUSCALER, "run", "--config", config], tmp_path / "log", variables) as run,
        ):

            def is_done():
                reconcile_again(cluster, run)
                return images(account) == [NEW_IMAGE] * 2 and len(serving(cluster)) == REPLICAS

            run.wait_until("both nodes have the new image", is_done, 180)

    assert counts == {REPLICAS - 1, REPLICAS}
    assert account.launched() == ["g4dn.12xlarge"] * 4
    assert old.isdisjoint(pod["spec"]["nodeName"] for pod in serving(cluster))
    events = cluster.items(f"{NAMESPACES}/default/events?fieldSelector=reason=NodeRemoved,involvedObject.kind=Node")
    assert {event["involvedObject"]["name"] for event in events} == old
    assert "Traceback" not in run.output()
