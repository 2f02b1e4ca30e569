from dataclasses import replace

import pytest

from gpuscaler.decide.pipeline import decide
from gpuscaler.model.well_known import ACCELERATOR_LABEL, LABELLED
from tests.builders import NOW, acted, ago, findings, group, minutes, pod
from tests.dra import DraWorld, claiming, device_class, resource_slice

DAEMON_SET = "dra-driver-nvidia-gpu-kubelet-plugin"
READY = {"conditions": [{"type": "Ready", "status": "True"}]}
NOT_READY = {"conditions": [{"type": "Ready", "status": "False"}]}
CRASHING = NOT_READY | {
    "containerStatuses": [{"name": "gpus", "restartCount": 6, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]
}
DOMAINS = "compute-domain.nvidia.com"


def driver_pod(node, status=READY):
    containers = [{"name": "gpus", "image": "dra-driver-nvidia-gpu:v0.4.0"}]
    return pod(
        f"{DAEMON_SET}-x", 0, on=node, owner="DaemonSet", namespace="nvidia", containers=containers, status=status
    )


def annotate(world, **annotations):
    (node,) = (each for each in world.objects if each["kind"] == "Node")
    node["metadata"]["annotations"] |= {f"gpuscaler/{key.replace('_', '-')}": at for key, at in annotations.items()}
    return node


@pytest.mark.parametrize(
    ("count", "slices", "state"), [(0, 1, "starting"), (3, 1, "starting"), (4, 2, "starting"), (4, 1, "idle")]
)
def test_a_node_is_starting_until_its_slices_are_whole(count, slices, state):
    world = DraWorld(group("t4", "g4dn.12xlarge"))
    node = world.publish("t4", 0, minutes(3))
    world.submit(driver_pod(node), [resource_slice(node, count, slices=slices)] if count else [], claiming("asr-0"))

    plan = world.plan()

    assert (plan.nodes[0].state, plan.launches) == (state, {})


def test_another_drivers_slice_is_waited_for_and_its_absence_is_then_only_a_warning():
    world = DraWorld().submit(device_class("channel", f"device.driver == '{DOMAINS}'"))
    world.submit(driver_pod(world.publish("t4", 1, minutes(3))))

    late = world.plan(later=minutes(20))

    assert (world.plan().nodes[0].state, late.nodes[0].state) == ("starting", "idle")
    assert DOMAINS in findings(late)["SlicesMissing"]


@pytest.mark.parametrize(
    ("status", "count", "reason", "command"),
    [
        (None, 0, "DraDriverAbsent", f"kubectl describe daemonset -n nvidia {DAEMON_SET}"),
        (CRASHING, 0, "DraDriverCrashing", "-c gpus --previous"),
        (NOT_READY, 0, "DraDriverNotReady", "kubectl describe pod"),
        (READY, 0, "SlicesMissing", f"kubectl logs -n nvidia {DAEMON_SET}-x"),
        (READY, 3, "DevicesShort", "kubectl logs"),
    ],
)
def test_slices_that_never_come_get_a_diagnosis(status, count, reason, command):
    world = DraWorld(group("t4", "g4dn.12xlarge"))
    node = world.publish("t4", count, minutes(16))
    world.submit([] if status is None else [driver_pod(node, status)])

    (report,) = world.plan().nodes

    assert (report.state, report.why.reason) == ("unhealthy", reason)
    assert command in report.why.hint


def test_an_old_node_whose_slice_goes_missing_is_given_time_to_recover():
    world = DraWorld()
    world.submit(driver_pod(world.publish("t4", 0, minutes(600))))

    plan = world.plan()

    assert plan.nodes[0].state == "unhealthy"
    assert {action.kind for action in plan.actions} <= {"tag", "mark"}


def test_ready_work_outweighs_a_missing_slice():
    world = DraWorld()
    node = world.publish("t4", 0)
    world.submit(driver_pod(node, CRASHING), claiming("asr-0", on=node, holds=["gpu-0"], status=READY))
    annotate(world, unhealthy_since=ago(minutes(50)))

    plan = world.plan()

    assert (plan.nodes[0].state, acted(plan, "remove")) == ("ready", [])
    assert "stays in service" in findings(plan)["DraDriverCrashing"]


def test_a_jobs_pod_that_is_still_starting_is_kept_on_a_node_that_lacks_another_gpu():
    world = DraWorld(group("t4", "g4dn.12xlarge"))
    node = world.publish("t4", 3)
    world.submit(driver_pod(node), claiming("train-0", on=node, holds=["gpu-0"], phase="Pending", owner="Job"))
    annotate(world, unhealthy_since=ago(minutes(50)))

    plan = world.plan()

    assert (plan.nodes[0].state, acted(plan, "remove")) == ("unhealthy", [])
    assert "WorkRunning" in findings(plan)


def test_slices_that_were_not_read_are_not_missing():
    world = DraWorld()
    world.submit(driver_pod(world.publish("t4", 0)))
    snapshot = world.saved().snapshot(world.settings, NOW)

    plan = decide(replace(snapshot, cluster=replace(snapshot.cluster, dra_unread="denied")), world.settings)

    assert plan.nodes[0].state == "idle"


def test_a_slice_that_cannot_be_read_is_not_missing():
    world = DraWorld()
    node = world.publish("t4", 0)
    world.submit(driver_pod(node), resource_slice(node, [{"attributes": "none"}]))

    assert world.plan().nodes[0].state == "maintenance"


def test_a_daemon_sets_admin_claim_keeps_no_node():
    world = DraWorld()
    world.submit(claiming("nvidia-dcgm-x", on=world.publish("t4"), owner="DaemonSet", status=READY))

    assert world.plan().nodes[0].state == "idle"


def test_claimed_devices_count_for_the_sparse_taint():
    world = DraWorld(group("t4", "g4dn.12xlarge"))
    full, sparse = world.publish("t4", 4), world.publish("t4", 4)
    world.submit(
        claiming("a-0", on=full, holds=["gpu-0", "gpu-1", "gpu-2"]), claiming("b-0", on=sparse, holds=["gpu-0"])
    )

    assert [action.node for action in world.plan().actions if action.why.reason == "MostlyEmpty"] == [sparse]


def test_a_node_gets_the_gpu_labels_and_loses_the_accelerator_label():
    world = DraWorld()
    world.publish("t4")
    node = annotate(world)
    node["metadata"]["annotations"][LABELLED] = "1"
    node["metadata"]["labels"][ACCELERATOR_LABEL] = "t4"

    labels = {key: value for action in world.plan().actions for key, value in getattr(action, "labels", {}).items()}

    assert (labels["gpuscaler/gpu-sharing"], labels["gpuscaler/gpu-memory"]) == ("none", "16384")
    assert labels[ACCELERATOR_LABEL] is None
