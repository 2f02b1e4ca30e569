"""What counts as work, as a match between an instance and a Node, and as evidence against a pod."""

import pytest

from gpuscaler.model.plan import NodeState, Verdict
from tests.builders import GPU, NOW, World, acted, findings, group, idle_for, minutes, node, pod, states
from tests.unhealthy import CRASHING, condition, daemon, not_ready_for, ready_for, unhealthy_for

BROKEN = {"age": minutes(300)} | unhealthy_for(minutes(30))
XID = {"conditions": condition("AcceleratedHardwareReady", "NvidiaXID79Error", minutes(30))}
INITIALISING = {"initContainerStatuses": [{"name": "train", "state": {"running": {}}}]}
DOWN = {"containerStatuses": [{"name": "main"} | CRASHING]}


def variable(name="NVIDIA_VISIBLE_DEVICES", **value):
    return {"containers": [{"name": "main", "env": [{"name": name} | value]}]}


@pytest.mark.parametrize(
    ("spec", "is_work"),
    [
        ({"wants": {"aliyun.com/gpu-mem": "3"}}, True),
        ({"wants": {"deviceclass.resource.kubernetes.io/gpu.example.com": "1"}}, True),
        ({"wants": {"vpc.amazonaws.com/pod-eni": "1"}}, False),
        (variable(value="0"), True),
        (variable(valueFrom={"configMapKeyRef": {"name": "a", "key": "b"}}), True),
        (variable("NEURON_RT_VISIBLE_CORES", value="0-1"), True),
        (variable(value="void") | {"runtimeClassName": "nvidia"}, False),
        (variable(value="all") | {"owner": "DaemonSet"}, False),
        ({"runtimeClassName": "nvidia"}, True),
        ({"runtimeClassName": "nvidia", "containers": [{"name": "a"}, *variable(value="void")["containers"]]}, True),
        ({"volumes": [{"name": "gpu", "hostPath": {"path": "/dev/nvidia0"}}]}, True),
        ({"status": {"resourceClaimStatuses": [{"name": "gpu"}]}}, True),
        ({"annotations": {"gpuscaler/gang": "no-devices"}}, False),
    ],
    ids=str,
)
def test_work_is_whatever_may_be_using_the_accelerator(spec, is_work):
    world = World(group("t4"))
    host = world.join("t4")

    plan = world.submit(pod("odd", 0, on=host, **spec)).plan()

    assert states(plan) == {host: NodeState.READY if is_work else NodeState.IDLE}


def ended(plan):
    return bool(acted(plan, "remove") or any(getattr(action, "evict", ()) for action in plan.actions))


@pytest.mark.parametrize(("pod_ready", "ends"), [(minutes(10), False), (minutes(90), True)])
def test_a_replica_that_became_ready_after_its_node_ceased_to_be_is_kept(pod_ready, ends):
    world = World(group("t4"))
    host = world.join("t4", ready=False, ready_for=minutes(60), **BROKEN)

    assert ended(world.submit(pod("serve", on=host, status=ready_for(pod_ready))).plan()) is ends


@pytest.mark.parametrize(
    ("fault", "plugin", "work", "ends"),
    [
        ({"gpus": 0}, CRASHING, {}, False),
        ({"gpus": 0, "capacity": {GPU: "1"}}, CRASHING, {}, False),
        ({"gpus": 0, "capacity": {GPU: "1"}}, None, {}, True),
        ({"gpus": 0}, None, {}, False),
        ({"gpus": 0}, CRASHING, {"status": not_ready_for(minutes(1))}, False),
        ({"gpus": 0}, CRASHING, {"status": not_ready_for(minutes(3))}, True),
        ({"gpus": 0}, CRASHING, {"status": not_ready_for(minutes(3)), "owner": "Job"}, False),
        ({"gpus": 0}, CRASHING, {"status": not_ready_for(minutes(3)) | DOWN, "owner": "Job"}, True),
        ({"gpus": 0}, CRASHING, {"gpus": 0, "owner": None}, False),
        ({"gpus": 0}, CRASHING, {"gpus": 0}, True),
        ({"gpus": 0}, CRASHING, {"owner": None, "phase": "Pending"}, True),
        ({"gpus": 0}, CRASHING, {"owner": None, "phase": "Pending", "status": INITIALISING}, False),
        ({"gpus": 0}, CRASHING, {"status": not_ready_for(minutes(3)), "annotations": {"gpuscaler/gang": "a"}}, False),
        ({"conditions": condition("AcceleratedHardwareReady", "NvidiaXID79Error", minutes(150))}, None, {}, False),
        (XID, None, {}, True),
        (XID, None, {"owner": "Job"}, False),
        (XID, None, {"status": ready_for(minutes(10))}, False),
        ({"conditions": condition("KernelReady", "SoftLockup", minutes(30))}, None, {}, False),
        ({"ready": False}, None, {}, True),
        ({"ready": False}, None, {"owner": "Job"}, False),
    ],
    ids=str,
)
def test_a_fault_ends_a_pod_only_if_the_hardware_has_failed_or_the_pod_fails_with_it(fault, plugin, work, ends):
    world = World(group("t4"))
    host = world.join("t4", **BROKEN | fault)
    world.submit(daemon("nvidia-device-plugin", host, plugin), pod("work", on=host, age=minutes(200), **work))

    plan = world.plan()

    assert (states(plan), ended(plan)) == ({host: NodeState.UNHEALTHY}, ends)
    assert ends or "$0.526/h" in findings(plan)["WorkRunning"]


def test_a_node_that_offers_no_device_is_not_tainted_so_that_a_mended_plugin_can_land_on_it():
    world = World(group("t4"))
    host = world.join("t4", gpus=0, taints=["gpuscaler/unhealthy=PluginCrashing:NoSchedule"], **BROKEN)

    plan = world.submit(pod("serve", on=host)).plan()

    assert [action.kind for action in plan.actions if action.kind in ("restore", "quarantine")] == ["restore"]


def test_a_condition_that_the_node_has_worked_under_is_only_reported():
    world = World(group("t4"))
    host = world.join("t4", conditions=condition("NetworkingReady", "IPAMDNotReady", minutes(200)), **BROKEN)

    plan = world.submit(pod("serve", on=host, status=ready_for(minutes(100)))).plan()

    assert states(plan) == {host: NodeState.READY}
    assert "IPAMDNotReady" in findings(plan)["StaleCondition"]


@pytest.mark.parametrize(
    ("offers", "daemons", "state"),
    [
        ({"volcano.sh/vgpu-number": "10"}, ["nvidia-device-plugin"], NodeState.IDLE),
        ({"example.com/shares": "10"}, [], NodeState.IDLE),
        ({"smarter-devices/fuse": "10"}, ["nvidia-device-plugin"], NodeState.UNHEALTHY),
        ({"vpc.amazonaws.com/efa": "1"}, [], NodeState.UNHEALTHY),
        ({}, ["nvidia-dra-driver-gpu-kubelet-plugin"], NodeState.IDLE),
        ({}, ["nvidia-dra-driver-gpu-kubelet-plugin", "nvidia-device-plugin"], NodeState.UNHEALTHY),
        ({}, ["aws-dranet"], NodeState.UNHEALTHY),
    ],
    ids=str,
)
def test_a_node_that_serves_its_gpu_by_other_means_is_not_broken(offers, daemons, state):
    world = World(group("t4"))
    host = world.join("t4", allocatable=offers)
    for section in ("allocatable", "capacity"):
        del world.objects[-1]["status"][section][GPU]

    assert states(world.submit([daemon(name, host) for name in daemons]).plan()) == {host: state}


def test_a_pod_that_was_bound_with_a_claim_shows_that_its_node_has_devices():
    world = World(group("inf", "inf2.xlarge"))
    host = world.join("inf")

    plan = world.submit(pod("new", 0, on=host, phase="Pending", resourceClaims=[{"name": "chip"}])).plan()

    assert states(plan) == {host: NodeState.READY}


def test_an_empty_node_stays_idle_through_a_fault_that_comes_and_goes():
    world = World(group("t4"))
    world.join("t4", gpus=0, **idle_for(minutes(4)))

    assert "NoLongerIdle" not in [action.why.reason for action in world.plan().actions]


@pytest.mark.parametrize("we_launched_it", [True, False])
def test_an_old_gpu_node_with_no_instance_id_keeps_no_instance_that_we_have_just_launched(we_launched_it):
    world = World(group("t4")).submit(anonymous("on-premises", "10.9.9.9", age=minutes(40_000)))
    instance = launched(world, 20)
    world.state = world.state.but(launched={"t4": NOW - minutes(20)} if we_launched_it else {})

    assert acted(world.plan(), "remove") == [instance] * we_launched_it


def test_whole_gpus_that_the_kubelet_still_lists_after_mig_are_not_lost():
    world = World(group("a100", "p4d.24xlarge"))
    host = world.join("a100", gpus=0, age=minutes(9), allocatable={"nvidia.com/mig-1g.5gb": "56"}, capacity={GPU: "8"})

    assert states(world.plan()) == {host: NodeState.IDLE}


@pytest.mark.parametrize(("driver", "state"), [({}, NodeState.STARTING), (CRASHING, NodeState.UNHEALTHY)])
def test_a_driver_that_is_being_built_has_half_an_hour(driver, state):
    world = World(group("t4"))
    host = world.join("t4", gpus=0, age=minutes(20))

    assert states(world.submit(daemon("nvidia-gpu-driver-ubuntu", host, driver)).plan()) == {host: state}


@pytest.mark.parametrize("limit", ["1e999", "lots"])
@pytest.mark.parametrize("owner", ["DaemonSet", "ReplicaSet"])
def test_an_odd_pod_on_a_starting_node_leaves_it_on_its_way(limit, owner):
    world = World(group("t4")).submit(pod("asr", age=minutes(3)))
    odd = pod("odd", 0, on=world.join("t4", gpus=0, age=minutes(2)), owner=owner)
    odd["spec"]["containers"][0]["resources"]["limits"] = {"cpu": limit}

    plan = world.submit(odd).plan()

    assert (plan.launches, plan.verdict("asr")) == ({}, Verdict.WAIT)


def test_a_daemon_sets_pod_that_cannot_be_read_keeps_no_node():
    world = World(group("t4"))
    host = world.join("t4", **idle_for(minutes(20)))

    assert acted(world.submit(pod("odd", 0, "lots", on=host, owner="DaemonSet")).plan(), "remove") == [host]


def anonymous(name, address, **more):
    """A Node of a cluster that has no cloud provider."""
    made = node(name, providerID=f"k3s://{name}", **more)
    made["status"]["addresses"] = [{"type": "InternalIP", "address": address}]
    return made


def launched(world, age, **detail):
    instance = world.launch("t4", minutes(age))
    world.instances[-1] |= {"PrivateIpAddress": "10.0.1.1"} | detail
    return instance


@pytest.mark.parametrize(
    ("name", "address"), [("agent", "10.0.64.7"), ("agent", "2600:1f18::1"), ("i-00000000000000001.ec2.internal", "x")]
)
def test_a_node_is_matched_by_any_address_of_its_instance(name, address):
    world = World(group("t4")).submit(anonymous(name, address))
    launched(world, 61, NetworkInterfaces=[{"PrivateIpAddress": "10.0.64.7"}], Ipv6Address="2600:1f18::1")

    assert [(each.name, each.state) for each in world.plan().nodes] == [(name, NodeState.IDLE)]


@pytest.mark.parametrize("dead", ["a-old", "z-old"])
def test_a_renamed_node_is_not_judged_by_its_dead_twin(dead):
    world = World(group("t4")).submit(anonymous("new", "10.0.1.1"), pod("train", on="new", owner="Job"))
    world.submit(anonymous(dead, "10.0.1.1", ready=False, age=minutes(600), ready_for=minutes(61)))
    launched(world, 601)

    assert [(each.name, each.state) for each in world.plan().nodes] == [("new", NodeState.READY)]


def test_a_dead_node_is_kept_while_an_unclaimed_one_may_be_the_same_machine():
    world = World(group("t4")).submit(anonymous("new", "100.64.0.9"))
    world.submit(anonymous("old", "10.0.1.1", ready=False, ready_for=minutes(61), **BROKEN))
    launched(world, 301)

    plan = world.plan()

    assert acted(plan, "remove") == []
    assert "come back as new" in findings(plan)["NodeUnmatched"]


@pytest.mark.parametrize(
    ("ages", "beside", "goes"),
    [
        ([20], "nothing", True),
        ([20, 20], "a pending pod", True),
        ([20, 20], "our launch", True),
        ([20, 20], "nothing", False),
        ([20], "another cluster's tag", False),
        ([600], "a pending pod", False),
        ([600], "a joined instance", True),
        ([20], "an older unclaimed node", True),
        ([20], "a newer unclaimed node", False),
        ([20], "an unreadable node", False),
    ],
    ids=str,
)
def test_an_instance_with_no_node_goes_only_if_it_cannot_have_joined(ages, beside, goes):
    tags = {"kubernetes.io/cluster/staging": "owned"} if beside == "another cluster's tag" else {}
    world = World(group("t4", tags=tags))
    instances = [launched(world, age) for age in ages]
    if beside == "a joined instance":
        world.submit(pod("train", on=world.join("t4")))
    world.state = world.state.but(launched={"t4": NOW - minutes(20)} if beside == "our launch" else {})
    others = {
        "a pending pod": pod("asr"),
        "an older unclaimed node": anonymous("server", "10.9.9.9", kind="m5.large", age=minutes(900)),
        "a newer unclaimed node": anonymous("agent", "100.64.0.9", gpus=0, age=minutes(19)),
        "an unreadable node": anonymous("agent", "10.0.1.1", allocatable={"cpu": "lots"}),
    }

    plan = world.submit(others.get(beside, [])).plan()

    assert acted(plan, "remove") == (instances if goes else [])
    assert goes or "$0.526/h" in findings(plan)["NodeUnmatched"]
