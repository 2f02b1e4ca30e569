import pytest

from gpuscaler.model.plan import NodeState, Verdict
from tests.addons import node_group
from tests.builders import World, acted, budget, findings, group, idle_for, minutes, node, pod, states

SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
LONG = idle_for(minutes(20))


def web(name, on, **more):
    return pod(name, gpus=0, cpu="100m", on=on, **more)


def test_a_node_goes_once_it_has_been_idle_for_the_timeout():
    world = World(group("t4"))
    old, new = world.join("t4", **idle_for(minutes(6))), world.join("t4", **idle_for(minutes(2)))
    world.submit(pod("done", on=old, phase="Succeeded"), pod("dcgm", on=old, owner="DaemonSet"))
    world.submit(pod("check", on=old, owner="ClusterPolicy", labels={"app": "nvidia-cuda-validator"}))

    plan = world.plan()

    assert acted(plan, "remove") == [old]
    assert states(plan) == {old: NodeState.IDLE, new: NodeState.IDLE}


@pytest.mark.parametrize("work", [{}, {"gpus": 0, "resourceClaims": [{"name": "gpu"}]}])
def test_a_stale_idle_mark_never_costs_a_pod_that_holds_a_device(work):
    world = World(group("big", "g5.12xlarge"), group("small", "g5.xlarge"))
    host = world.join("big", **LONG)

    plan = world.submit(node("spare", "g5.12xlarge"), pod("train", on=host, **work)).plan()

    assert acted(plan, "remove") == []
    assert {"gpuscaler/idle-since": None} in [getattr(each, "annotations", None) for each in plan.actions]


@pytest.mark.parametrize("since", ["yesterday", "2030-01-01T00:00:00Z"])
def test_a_timer_that_cannot_be_right_starts_again(since):
    world = World(group("t4"))
    world.join("t4", annotations={"gpuscaler/idle-since": since})

    assert "BecameIdle" in [each.why.reason for each in world.plan().actions]


def test_a_pending_pod_keeps_the_node_that_it_fits():
    world = World(group("t4")).submit(pod("asr"))
    world.join("t4", **LONG)

    plan = world.plan()

    assert (acted(plan, "remove"), plan.verdict("asr")) == ([], Verdict.FITS)


@pytest.mark.parametrize(
    ("tenant", "blocker"),
    [
        ({}, None),
        ({"owner": None}, "BarePod"),
        ({"owner": "RayCluster"}, "BarePod"),
        ({"owner": None, "annotations": {SAFE: "true"}}, "BarePod"),
        ({"owner": "RayCluster", "annotations": {SAFE: "true"}}, None),
        ({"annotations": {SAFE: "false"}}, "DoNotDisrupt"),
        ({"annotations": {SAFE: "on-completion"}}, "DoNotDisrupt"),
        ({"annotations": {"gpuscaler/do-not-disrupt": "true"}}, "DoNotDisrupt"),
        ({"owner": "DaemonSet", "annotations": {"karpenter.sh/do-not-disrupt": "true"}}, "DoNotDisrupt"),
        ({"namespace": "kube-system"}, "SystemPod"),
        ({"volumes": [{"name": "a", "emptyDir": {}}]}, "LocalStorage"),
        ({"volumes": [{"name": "a", "hostPath": {"path": "/"}}], "annotations": {f"{SAFE}-local-volumes": "a"}}, None),
        ({"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]}, None),
        ({"nodeSelector": {"node.kubernetes.io/instance-type": "g4dn.xlarge"}}, "FitsNowhereElse"),
    ],
    ids=str,
)
def test_a_cpu_pod_is_moved_unless_a_rule_keeps_it_and_the_plan_says_what_that_costs(tenant, blocker):
    world = World(group("t4")).submit(node("system", "m5.2xlarge"))
    host = world.join("t4", **LONG)

    plan = world.submit(web("web", host, **tenant)).plan()

    assert acted(plan, "remove") == ([] if blocker else [host])
    assert blocker is None or ("/web" in findings(plan)[blocker] and "$0.526/h" in findings(plan)[blocker])


@pytest.mark.parametrize(
    ("group_options", "node_options"),
    [
        pytest.param({"minimum": 1}, LONG, id="minimum"),
        pytest.param({"mode": "assist"}, LONG, id="assist-mode"),
        pytest.param(
            {},
            idle_for(minutes(20), **{"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}),
            id="annotation",
        ),
        pytest.param({}, LONG | {"member": {"ProtectedFromScaleIn": True}}, id="scale-in-protection"),
        pytest.param({}, LONG | {"unschedulable": True}, id="cordon"),
    ],
)
def test_an_idle_node_is_kept_by(group_options, node_options):
    world = World(group("kept", **group_options), group("t4"))
    world.join("kept", **node_options)
    plain = world.join("t4", **LONG)

    assert acted(world.plan(), "remove") == [plain]


@pytest.mark.parametrize(
    ("objects", "removed"),
    [
        ([node("system", "m5.2xlarge"), budget("web", 2)], 2),
        ([node("system", "m5.2xlarge"), budget("web", 1)], 1),
        ([node("system", "m5.2xlarge"), budget("web", 5), budget("web", 5, "other")], 0),
        ([node("system", "m5.2xlarge", allocatable={"pods": "1"})], 1),
        ([], 1),
    ],
)
def test_budgets_and_room_are_counted_across_the_whole_plan(objects, removed):
    world = World(group("t4")).submit(objects)
    world.submit([web(f"web-{index}", world.join("t4", **LONG)) for index in range(2)])

    assert len(acted(world.plan(), "remove")) == removed


def test_only_so_many_go_at_a_time_and_the_dearest_first():
    world = World(group("t4"), group("h100", "p5.48xlarge"), maxConcurrentRemovals=1)
    world.join("t4", **LONG)
    dear = world.join("h100", **LONG)

    assert acted(world.plan(), "remove") == [dear]


def test_a_managed_group_is_left_alone_while_eks_updates_it():
    reply, tags = node_group("t4", status="UPDATING")
    world = World(group("t4", tags=tags)).submit(pod("big", memory="1Ti"))
    world.replies.append(reply)
    world.join("t4", **LONG)

    assert acted(world.plan(), "remove") == []
    assert "GroupUpdating" in findings(world.plan())


@pytest.mark.parametrize(("suspended", "reported"), [([], True), ([{"ProcessName": "AZRebalance"}], False)])
def test_rebalancing_between_zones_is_reported_with_its_cure(suspended, reported):
    plan = World(group("t4", zones=["us-east-1a", "us-east-1b"], SuspendedProcesses=suspended)).plan()

    assert ("suspend-processes" in findings(plan).get("AZRebalance", "")) == reported


def test_what_repacking_would_save_is_reported_and_not_done():
    world = World(group("big", "g5.12xlarge"), group("small", "g5.xlarge"))

    plan = world.submit(pod("train", on=world.join("big"))).plan(advise=True)

    assert "would save $4.666/h" in findings(plan)["RepackingWouldSave"]
    assert (plan.launches, acted(plan, "remove")) == ({}, [])


@pytest.mark.parametrize("unhealthy", [{"ready": False}, {"gpus": 0}])
def test_a_gpu_pod_on_a_node_that_is_being_removed_is_not_evicted_even_if_the_node_falters(unhealthy):
    world = World(group("t4")).submit(node("spare"))
    marks = idle_for(minutes(20), **{"gpuscaler/leaving-since": "2026-12-01T11:59:00Z"})
    host = world.join("t4", taints=["gpuscaler/leaving=idle:NoSchedule"], **marks, **unhealthy)

    plan = world.submit(pod("train", on=host, owner="Job")).plan()

    assert acted(plan, "remove") == []
    assert "restore" in [each.kind for each in plan.actions]


@pytest.mark.parametrize("ready", [True, False])
def test_a_tainted_node_that_ec2_does_not_know_is_deleted_only_once_it_is_silent(ready):
    stray = node("stray", instance="i-elsewhere", ready=ready, taints=["gpuscaler/leaving=idle:NoSchedule"])

    assert ("delete-node" in [each.kind for each in World().submit(stray).plan().actions]) != ready
