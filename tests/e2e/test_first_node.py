"""The commands of docs/first-node.md, in its order, against a real control plane and plain moto."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from rig.account import CLUSTER
from rig.cluster import PODS, is_running
from rig.kubelet import Kubelet
from rig.processes import Process
from rig.product import GPUSCALER, environment, reconcile_again

pytestmark = pytest.mark.xdist_group("e2e")

WALK = (Path(__file__).parents[2] / "docs/first-node.md").read_text(encoding="utf-8")


def test_the_walk_ends_with_one_node_that_runs_the_pod(plane, cluster, account, tmp_path):
    account.add_group("t4", "g4dn.xlarge")
    variables = environment(account, plane.kubeconfig(), tmp_path)
    (tmp_path / "hello.yaml").write_text(hello := re.search(r"```yaml\n(.*?)```", WALK, re.DOTALL)[1])

    def gpuscaler(words):
        assert f"gpuscaler {words}" in WALK
        command = [GPUSCALER, *words.replace("CLUSTER", CLUSTER).split()]
        done = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert "1 nvidia.com/gpu" in gpuscaler("plan --cluster CLUSTER")
    cluster.apply_all(gpuscaler("manifest"))
    with (
        Kubelet(cluster, account),
        Process([GPUSCALER, "run", "--cluster", CLUSTER], tmp_path / "log", variables) as run,
    ):
        reconcile_again(cluster, run)
        assert "launch 1 node in group t4" in gpuscaler("plan --live hello.yaml")
        assert account.launched() == []
        cluster.create(PODS, yaml.safe_load(hello))
        run.wait_until("the pod runs", lambda: is_running(cluster.get(f"{PODS}/hello")))
        assert "The fleet costs $0.526/h, with 1 of 1 GPU" in gpuscaler("status")

    assert account.launched() == ["g4dn.xlarge"]
