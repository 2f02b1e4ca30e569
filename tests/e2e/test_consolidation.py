"""A move by `gpuscaler run`, with the real scheduler, and the real controller manager keeping the PDB."""

from datetime import UTC, datetime, timedelta

import pytest

from gpuscaler.deploy.rbac import manifest
from gpuscaler.model.settings import Settings
from gpuscaler.parsing.fields import rfc3339
from rig.account import CLUSTER
from rig.cluster import NAMESPACES, NODES, PODS
from rig.kubelet import Kubelet
from rig.processes import Process, eventually
from rig.product import GPUSCALER, environment, reconcile_again
from tests.e2e.replicas import counting, deploy_with_pdb, serving

pytestmark = pytest.mark.xdist_group("e2e")


def test_a_large_node_with_two_replicas_is_traded_for_two_small_ones_within_the_pdb(managed_plane, account, tmp_path):
    cluster = managed_plane.connect()
    cluster.apply_all(manifest(Settings()))
    account.add_group("big", "g4dn.12xlarge", desired=1)
    account.add_group("small", "g4dn.xlarge")
    deploy_with_pdb(cluster, replicas=2, gpus=1)
    config = tmp_path / "settings.yaml"
    config.write_text(f"cluster: {CLUSTER}\nconsolidate: replicas\n")
    kubeconfig = managed_plane.kubeconfig({"token": managed_plane.token_of("gpuscaler:run")})

    def types():
        return [node["metadata"]["labels"]["node.kubernetes.io/instance-type"] for node in cluster.items(NODES)]

    with Kubelet(cluster, account, pods_start_after=1):
        eventually("both replicas run", lambda: len(serving(cluster)) == 2, 60)
        a_week_ago = rfc3339(datetime.now(UTC) - timedelta(days=7))
        for pod in serving(cluster):
            conditions = [each | {"lastTransitionTime": a_week_ago} for each in pod["status"]["conditions"]]
            cluster.patch(f"{PODS}/{pod['metadata']['name']}/status", {"status": {"conditions": conditions}})
        with (
            counting(cluster) as counts,
            Process(
                [GPUSCALER, "run", "--config", config], tmp_path / "log", environment(account, kubeconfig, tmp_path)
            ) as run,
        ):

            def is_done():
                reconcile_again(cluster, run)
                return types() == ["g4dn.xlarge"] * 2 and len(serving(cluster)) == 2

            run.wait_until("the replicas run on two small nodes", is_done, 180)

    assert counts == {1, 2}
    assert sorted(account.launched()) == ["g4dn.12xlarge", "g4dn.xlarge", "g4dn.xlarge"]
    events = cluster.items(f"{NAMESPACES}/default/events?fieldSelector=reason=NodeDraining,involvedObject.kind=Node")
    assert ["saves $2.86/h" in event["message"] for event in events] == [True]
    assert "Traceback" not in run.output()
