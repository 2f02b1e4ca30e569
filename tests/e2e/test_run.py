"""`gpuscaler run` as a process, against a real control plane and plain moto, where every pricing call fails."""

import json
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import count

import pytest

from rig.cluster import NODES, PODS, gpu_pod, is_running
from rig.kubelet import Boot, Kubelet
from rig.processes import Process
from rig.product import GPUSCALER, environment, reconcile_again

pytestmark = [pytest.mark.xdist_group("e2e"), pytest.mark.usefixtures("groups")]


@pytest.fixture
def start(plane, rbac, account, tmp_path):
    variables = environment(account, plane.kubeconfig({"token": plane.token_of("gpuscaler:run")}), tmp_path)
    logs = (tmp_path / f"run-{number}.log" for number in count())
    with ExitStack() as running:
        yield lambda *flags, command="run": running.enter_context(
            Process([GPUSCALER, command, *flags], next(logs), variables)
        )


def test_a_pod_whose_plugin_is_late_gets_one_node_of_the_cheapest_group(start, cluster, account):
    with Kubelet(cluster, account, lambda group: Boot(advertises_after=None)) as kubelet:
        scaler = start()
        reconcile_again(cluster, scaler)
        cluster.create(PODS, gpu_pod("asr"))
        (node,) = scaler.wait_until("a node joins", lambda: cluster.items(NODES))

        reconcile_again(cluster, scaler)
        assert not is_running(cluster.get(f"{PODS}/asr"))
        kubelet.advertise(node["metadata"]["name"])
        scaler.wait_until("the pod runs", lambda: is_running(cluster.get(f"{PODS}/asr")))
        reconcile_again(cluster, scaler)

    assert account.resizes() == [("t4", 1)]
    assert account.launched() == ["g4dn.xlarge"]
    assert scaler.interrupt() == 0
    assert "Traceback" not in scaler.output()
    assert "answered 403" not in scaler.output()


def test_two_runs_at_once_launch_one_node(start, cluster, account):
    first, second = start(), start()
    for scaler in (first, second):
        scaler.wait_until("it watches", lambda scaler=scaler: "watching" in scaler.output().lower())

    cluster.create(PODS, gpu_pod("asr"))
    first.wait_until("a group is resized", account.resizes)
    reconcile_again(cluster, first)
    assert first.interrupt() == 0
    reconcile_again(cluster, second)

    assert account.resizes() == [("t4", 1)]


def test_a_queue_is_emptied_of_what_is_handled_and_the_timeline_tells_of_a_launch(start, cluster, account):
    url = account.sqs.create_queue(QueueName="warnings")["QueueUrl"]
    scaler = start("--queue", url, "--log", "timeline")
    cluster.create(PODS, gpu_pod("asr"))
    scaler.wait_until("it tells of the launch", lambda: "Z  Nodes Requested  " in scaler.output())
    (instance,) = account.autoscaling.describe_auto_scaling_instances()["AutoScalingInstances"]
    warning = {
        "source": "aws.ec2",
        "detail-type": "EC2 Spot Instance Interruption Warning",
        "time": datetime.now(UTC).isoformat(),
        "detail": {"instance-id": instance["InstanceId"]},
    }

    account.sqs.send_message(QueueUrl=url, MessageBody=json.dumps(warning))

    scaler.wait_until("it is deleted", lambda: "DeleteMessage" in {call.action for call in account.calls()})
    assert scaler.interrupt() == 0
    assert scaler.output().count(f"{instance['InstanceId']} is not acted on") == 1
    assert "{" not in scaler.output()


def test_doctor_passes_beside_a_run(start, cluster):
    reconcile_again(cluster, start())

    doctor = start(command="doctor")

    assert doctor.wait() == 0, doctor.output()
    assert "so no stack is needed" in doctor.output()
