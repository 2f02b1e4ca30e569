import pytest

from gpuscaler.model.plan import NodeState, Verdict
from tests.builders import (
    GPU,
    TAG,
    ZONE,
    World,
    container,
    findings,
    group,
    minutes,
    node,
    node_affinity,
    pod,
    pods,
    states,
)


def test_the_cheapest_group_that_fits_is_launched_from_zero():
    world = World(group("a10g", "g5.xlarge"), group("t4", "g4dn.xlarge"), group("l4", "g6.xlarge"))

    plan = world.submit(pod("asr")).plan()

    assert plan.launches == {"t4": 1}
    assert plan.verdict("asr") is Verdict.LAUNCH


def test_a_selector_and_a_toleration_pick_the_group():
    def pool(name, kind):
        return group(name, kind, tags={TAG + "label/pool": name, TAG + "taint/pool": f"{name}:NoSchedule"})

    world = World(pool("small", "g4dn.xlarge"), pool("large", "g4dn.4xlarge"))
    world.submit(pod("a", nodeSelector={"pool": "large"}, tolerations=[{"key": "pool", "value": "large"}]))
    world.submit(pod("b", nodeSelector={"pool": "small"}, tolerations=[{"key": "pool", "value": "large"}]))

    plan = world.plan()

    assert plan.launches == {"large": 1}
    assert plan.pod("b").why.reason == "TaintNotTolerated"


def test_a_full_group_overflows_into_the_next_cheapest():
    world = World(group("t4", maximum=2), group("l4", "g6.xlarge"), group("a10g", "g5.xlarge"))
    world.submit(pod("busy", on=world.join("t4")), pods("asr", 3))

    assert world.plan().launches == {"t4": 1, "l4": 2}


def test_a_pod_is_told_when_only_the_maximum_stands_in_its_way():
    plan = World(group("t4", maximum=1)).submit(pods("asr", 2)).plan()

    assert plan.launches == {"t4": 1}
    assert "maximum size of 1" in plan.pod("asr-1").why.text


def test_a_pod_that_is_too_big_is_told_why_and_holds_up_no_other():
    plan = World(group("t4")).submit(pod("big", memory="16Gi"), pod("asr")).plan()

    assert plan.launches == {"t4": 1}
    assert plan.verdict("big") is Verdict.BLOCKED
    assert "memory" in plan.pod("big").why.text


def test_a_node_whose_plugin_is_late_is_waited_for():
    world = World(group("t4"), group("a10g", "g5.xlarge"))
    late = world.join("t4", gpus=0, age=minutes(3))
    world.submit(pods("refused", 3, on=late, phase="Failed"), pod("asr", initContainers=[container(**{GPU: "1"})]))

    plan = world.plan()

    assert plan.launches == {}
    assert plan.verdict("asr") is Verdict.WAIT
    assert states(plan) == {late: NodeState.STARTING}


def test_every_stage_of_a_launch_counts_as_capacity():
    world = World(group("t4", desired=5, maximum=100))
    for _ in range(10):
        world.launch("t4")
        world.join("t4", gpus=0, age=minutes(2))

    plan = world.submit(pods("job", 40)).plan()

    assert plan.launches == {"t4": 15}
    assert [each.verdict for each in plan.pods].count(Verdict.WAIT) == 25


@pytest.mark.parametrize(
    "young",
    [
        {"ready": False, "taints": ["node.kubernetes.io/not-ready:NoSchedule"]},
        {"taints": ["node.cilium.io/agent-not-ready=true:NoExecute"]},
        {"taints": ["example.com/warming-the-cache:NoSchedule"]},
    ],
)
def test_a_young_node_is_waited_for_while_it_is_tainted(young):
    world = World(group("t4"))
    world.join("t4", age=minutes(2), **young)

    assert world.submit(pod("asr")).plan().verdict("asr") is Verdict.WAIT


@pytest.mark.parametrize("out", [{"unschedulable": True}, {"member": {"lifecycle": "Terminating:Wait"}}])
def test_a_cordoned_or_terminating_node_is_not_capacity(out):
    world = World(group("t4"))
    world.join("t4", **out)

    assert world.submit(pod("asr")).plan().launches == {"t4": 1}


def test_the_groups_own_replacement_of_a_dead_instance_is_on_its_way():
    world = World(group("t4"))
    world.join("t4", member={"HealthStatus": "Unhealthy"})

    assert world.submit(pod("asr")).plan().verdict("asr") is Verdict.WAIT


def test_a_finished_pod_leaves_its_room_free():
    world = World(group("t4"))
    world.submit(pod("done", on=world.join("t4"), phase="Succeeded"), pod("asr"))

    assert world.plan().verdict("asr") is Verdict.FITS


def test_room_on_a_node_of_no_group_is_used_once():
    plan = World(group("t4")).submit(node("theirs"), pods("asr", 2)).plan()

    assert plan.verdict("asr-0") is Verdict.FITS
    assert plan.launches == {"t4": 1}


def test_a_node_past_its_startup_timeout_is_no_longer_waited_for():
    world = World(group("t4"), startupTimeout="5m")
    world.join("t4", gpus=0, age=minutes(6))

    assert world.submit(pod("asr")).plan().launches == {"t4": 1}


def test_a_group_whose_nodes_all_fail_is_not_filled_up():
    world = World(group("t4"))
    for _ in range(3):
        world.join("t4", gpus=0, age=minutes(40))

    assert world.submit(pod("asr")).plan().launches == {}


def test_a_node_that_came_for_a_pod_and_cannot_take_it_is_not_followed_by_another():
    world = World(group("t4", tags={TAG + "label/team": "speech"}))
    world.join("t4", age=minutes(20))
    world.submit(pod("asr", nodeSelector={"team": "speech"}, age=minutes(21)))

    plan = world.plan()

    assert plan.launches == {}
    assert "lacks the label team=speech" in plan.pod("asr").why.text


def test_pods_and_groups_that_are_not_ours_are_left_alone():
    world = World(group("t4", mode=None), group("l4", "g6.xlarge", mode="observe"), group("a10g", "g5.xlarge"))
    world.submit(
        pod("asr"),
        pod("cpu", gpus=0),
        pod("gated", schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]),
        pod("going", metadata={"deletionTimestamp": "2026-12-01T11:59:00Z"}),
        pod("theirs", nodeSelector={"node.kubernetes.io/instance-type": "g6.xlarge"}),
    )

    plan = world.plan()

    assert plan.launches == {"a10g": 1}
    assert {each.name for each in plan.pods if each.verdict is not Verdict.IGNORED} == {"ml/asr"}


def test_a_misspelt_mode_only_observes():
    plan = World(group("t4", mode="Scale")).submit(pod("asr")).plan()

    assert plan.actions == ()
    assert "'Scale'" in findings(plan)["BadTag"]


def test_the_price_tag_replaces_the_list_price():
    world = World(group("t4"), group("a10g", "g5.xlarge", tags={"gpuscaler:hourly-price": "0"}))

    assert world.submit(pod("asr")).plan().launches == {"a10g": 1}


def test_a_type_with_no_price_ranks_last():
    plan = World(group("h200", "p5e.48xlarge"), group("h100", "p5.48xlarge")).submit(pod("asr")).plan()

    assert plan.launches == {"h100": 1}
    assert "p5e.48xlarge" in findings(plan)["UnknownPrice"]


def test_a_pod_bound_to_a_zone_is_not_sent_to_a_group_that_may_land_elsewhere():
    world = World(group("any", zones=["us-east-1a", "us-east-1b"]), group("b", "g6.xlarge", zones=["us-east-1b"]))
    world.submit(pod("pinned", age=minutes(1), affinity=node_affinity([(ZONE, "NotIn", "us-east-1a")])))
    world.submit(pod("either", affinity=node_affinity([(ZONE, "In", "us-east-1a", "us-east-1b")])))

    assert world.plan().launches == {"b": 1, "any": 1}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"SuspendedProcesses": [{"ProcessName": "Launch"}], "desired": 1}, "LaunchSuspended"),
        ({"DesiredCapacityType": "vcpu"}, "WeightedGroup"),
        ({"Status": "Delete in progress"}, "GroupDeleting"),
        ({"template": {"InstanceType": "g99.xlarge"}}, "UnknownInstanceType"),
        ({"LaunchTemplate": {"LaunchTemplateId": "lt-gone"}}, "UnknownTemplate"),
        ({"MaxSize": "many"}, "Unreadable"),
    ],
)
def test_a_group_that_cannot_launch_costs_only_itself(fields, reason):
    plan = World(group("t4", **fields), group("l4", "g6.xlarge")).submit(pod("asr")).plan()

    assert plan.launches == {"l4": 1}
    assert reason in findings(plan)


def test_a_malformed_pod_costs_only_itself():
    plan = World(group("t4")).submit(pod("typo", memory="2 gigs"), pod("asr")).plan()

    assert plan.launches == {"t4": 1}
    assert "2 gigs" in plan.pod("typo").why.text


def test_a_preemption_launches_one_node_for_the_victims_replacement():
    world = World(group("t4"))
    host = world.join("t4")
    world.submit(pod("victim", on=host, metadata={"deletionTimestamp": "2026-12-01T12:00:20Z"}), pod("replacement"))

    plan = world.submit(pod("urgent", priority=100, status={"nominatedNodeName": host})).plan()

    assert plan.launches == {"t4": 1}
    assert plan.verdict("urgent") is Verdict.WAIT


def test_a_node_with_no_provider_id_is_known_by_its_host_name():
    world = World(group("t4"))
    instance = world.launch("t4", minutes(60))
    world.instances[0]["PrivateDnsName"] = "ip-10-0-1-7.ec2.internal"

    assert states(world.submit(node("ip-10-0-1-7", providerID="k3s://a")).plan()) == {instance: NodeState.IDLE}


def test_nodes_that_come_up_cordoned_do_not_fill_the_group():
    world = World(group("t4")).submit(pod("asr", age=minutes(10)))
    for _ in range(3):
        world.join("t4", age=minutes(2), unschedulable=True)

    assert world.plan().launches == {}


def test_an_instance_on_its_way_counts_after_its_template_has_changed():
    world = World(group("t4", "g4dn.12xlarge"), group("a10g", "g5.12xlarge")).submit(pod("train", gpus=4))
    world.launch("t4")
    world.templates[0]["LaunchTemplateData"]["InstanceType"] = "g4dn.xlarge"

    assert world.plan().verdict("train") is Verdict.WAIT


def test_a_young_node_with_some_of_its_gpus_is_still_starting():
    world = World(group("t4", "g4dn.12xlarge")).submit(pod("train", gpus=4, age=minutes(3)))
    world.join("t4", gpus=3, age=minutes(2))

    assert world.plan().verdict("train") is Verdict.WAIT


def test_no_replacement_is_expected_from_a_group_that_will_not_replace():
    world = World(group("t4", SuspendedProcesses=[{"ProcessName": "ReplaceUnhealthy"}]))
    world.join("t4", ready=False, member={"HealthStatus": "Unhealthy"})

    assert world.submit(pod("asr")).plan().launches == {"t4": 1}


def test_a_node_with_an_unreadable_pod_is_neither_idle_nor_room():
    world = World(group("t4"))
    host = world.join("t4")

    plan = world.submit(pod("odd", on=host, cpu="lots"), pod("asr")).plan()

    assert states(plan) == {host: NodeState.MAINTENANCE}
    assert plan.launches == {"t4": 1}
