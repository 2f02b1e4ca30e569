"""`gpuscaler plan` with no file, and `doctor`, against a real control plane and plain moto."""

import json
import subprocess
import sys
from pathlib import Path

import botocore
import pytest
import yaml

from gpuscaler.deploy.rbac import manifest
from gpuscaler.model.settings import Settings
from rig.account import CLUSTER
from rig.cluster import NAMESPACES, PODS, gpu_pod, is_unschedulable
from rig.processes import eventually
from rig.product import GPUSCALER, environment

pytestmark = [pytest.mark.xdist_group("e2e"), pytest.mark.usefixtures("groups")]

PLUGIN = """
import json, os
request = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
print(json.dumps(request | {"status": {"token": os.environ["PLUGIN_TOKEN"]}}))
"""


@pytest.fixture
def plan(account, tmp_path):
    def plan(kubeconfig):
        variables = environment(account, kubeconfig, tmp_path)
        command = [GPUSCALER, "plan", "--output", "json"]
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)

    return plan


@pytest.mark.usefixtures("rbac")
def test_a_live_plan_logs_in_through_an_exec_plugin_and_changes_nothing(plan, plane, cluster, account):
    cluster.create(PODS, gpu_pod("asr"))
    eventually("the scheduler refuses the pod", lambda: is_unschedulable(cluster.get(f"{PODS}/asr")))
    token = plane.token_of("gpuscaler:reconcile")
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", PLUGIN],
        "env": [{"name": "PLUGIN_TOKEN", "value": token}],
        "interactiveMode": "Never",
    }

    done = plan(plane.kubeconfig(user={"exec": plugin}))

    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    launches = [(action["group"], action["count"]) for action in answer["actions"] if action["kind"] == "launch"]
    assert launches == [("t4", 1)]
    assert [(pod["name"], pod["verdict"]) for pod in answer["pods"]] == [("default/asr", "launch")]
    assert [call for call in account.calls() if not call.action.startswith(("Describe", "Get", "List"))] == []
    assert cluster.items(f"{NAMESPACES}/gpuscaler/configmaps") == []
    assert token not in done.stdout + done.stderr


def test_a_server_that_the_kubeconfigs_authority_did_not_sign_gives_exit_1(plan, plane):
    public_authorities = Path(botocore.__file__).with_name("cacert.pem").read_bytes()

    done = plan(plane.kubeconfig(authority=public_authorities))

    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    assert "certificate verify failed" in line


def test_a_token_that_the_server_turns_down_gives_exit_1_and_is_not_shown(plan, plane):
    done = plan(plane.kubeconfig(user={"token": "expired-last-week"}))

    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    assert "401" in line
    assert "expired-last-week" not in line


def test_doctor_sees_a_missing_right_and_then_that_it_is_mended(plane, cluster, account, rbac, tmp_path):
    # With no stack in the settings, doctor would check the user's own rights.
    (config := tmp_path / "settings.yaml").write_text(f"cluster: {CLUSTER}\nstack: {{watchMemory: 256}}\n")

    def doctor():
        variables = environment(account, plane.kubeconfig(), tmp_path)
        done = subprocess.run(
            [GPUSCALER, "doctor", "--config", config], env=variables, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 1, done.stderr
        assert "there is no stack for the cluster" in done.stdout
        return next(line for line in done.stdout.splitlines() if " RBAC " in line)

    [role] = [
        each
        for each in yaml.safe_load_all(manifest(Settings()))
        if (each["kind"], each["metadata"]["name"]) == ("ClusterRole", "gpuscaler:watch")
    ]
    cluster.apply(role | {"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}]})
    assert "watch may not list nodes" in doctor()

    cluster.apply(role)
    assert doctor().startswith("ok")
