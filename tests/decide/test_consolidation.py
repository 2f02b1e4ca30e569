"""Consolidation: which pods move, what is launched for them, and in what order the steps are taken."""

from datetime import timedelta

import pytest

from gpuscaler.decide.disruption.consolidation.worth import controller_key
from gpuscaler.model.state import Tally
from tests.builders import (
    NOW,
    ZONE,
    World,
    budget,
    findings,
    gang,
    group,
    minutes,
    paused,
    pod,
    reservation,
    seconds,
    targeting,
)
from tests.rollouts import evicted, given_back, said, steps
from tests.unhealthy import ready_for

WEEK = timedelta(days=7)
BIG, SMALL = group("big", "g4dn.12xlarge"), group("small", "g4dn.xlarge")
ALL_AT_ONCE = {"disruptionBudgets": [{"nodes": "100%"}]}


class Fleet(World):
    def __init__(self, *groups, **settings):
        groups = groups or (group("big", "g4dn.12xlarge"), group("small", "g4dn.xlarge"))
        super().__init__(*groups, **{"consolidate": "replicas"} | settings)

    def busy(self, name, *pods, age=WEEK, node=None, **more):
        """A node with Ready pods of this age."""
        joined = self.join(name, WEEK + minutes(9), **(node or {}))
        self.submit(*(pod(each, on=joined, age=age, status=ready_for(age), **dict(more)) for each in pods))
        return joined

    def remember(self, later=timedelta()):
        plan = self.plan(later)
        self.state = self.state.but(**plan.memory)
        return plan

    def close(self, name):
        item = next(each for each in self.objects if each["metadata"]["name"] == name)
        item["spec"]["taints"].append({"key": "gpuscaler/leaving", "value": "consolidation", "effect": "NoSchedule"})
        item["metadata"]["annotations"]["gpuscaler/leaving-since"] = (NOW - seconds(10)).isoformat()

    def drop(self, name):
        self.objects = [each for each in self.objects if each["metadata"]["name"] != name]


def spot(name, kind):
    return group(name, kind, template={"InstanceMarketOptions": {"MarketType": "spot"}})


def test_a_replica_on_a_large_node_gets_a_small_one_before_anything_is_evicted():
    fleet = Fleet()
    big = fleet.busy("big", "serve-0")

    plan = fleet.plan()

    assert (plan.launches, steps(plan), evicted(plan)) == ({"small": 1}, {}, [])
    assert f"the pods of {big}, whose move saves $3.386/h" in plan.actions[0].why.message


def test_by_default_nothing_moves_and_plan_says_what_each_level_would_save():
    fleet = Fleet(consolidate="annotated")
    fleet.busy("big", "serve-0", "serve-1", cpu="3", memory="12Gi", nodeSelector={})
    fleet.busy("big", "train-0", owner="Job", tolerations=[{"key": "team"}], node={"taints": ["team=a:NoSchedule"]})

    plan = fleet.plan(advise=True)

    assert (plan.launches, steps(plan)) == ({}, {})
    assert findings(plan)["ConsolidationWouldSave"] == (
        "`consolidate: replicas` would save $2.86/h by moving 2 pods, "
        "and `consolidate: all` would save $6.246/h by moving 3 pods"
    )


def test_a_pod_with_no_device_may_follow_to_the_new_node():
    def launches(cpu):
        fleet = Fleet()
        fleet.submit(pod("cache-0", 0, cpu, on=fleet.busy("big", "serve-0")))
        return fleet.plan().launches

    assert (launches("2"), launches("3")) == ({"small": 1}, {})


def test_one_large_node_is_split_into_two_small_ones():
    fleet = Fleet()
    fleet.busy("big", "serve-0", "serve-1")

    assert fleet.plan().launches == {"small": 2}


def test_several_nodes_are_merged_into_one_as_far_as_the_budget_allows():
    def plan(**settings):
        fleet = Fleet(BIG, group("roomy", "g4dn.8xlarge"), **settings)
        for index in range(4):
            fleet.busy("roomy", f"serve-{index}", cpu="10")
        return fleet.plan()

    assert plan(**ALL_AT_ONCE).launches == {"big": 1}
    assert plan().launches == {}


def test_room_that_is_paid_for_is_used_before_any_is_launched():
    fleet = Fleet()
    fleet.busy("big", "train-0", owner=None)
    small = fleet.busy("small", "serve-0")

    plan = fleet.plan()

    assert (plan.launches, steps(plan)) == ({}, {small: "taint"})


@pytest.mark.parametrize(
    ("level", "more", "moves"),
    [
        ("replicas", {"owner": "StatefulSet"}, True),
        ("replicas", {"owner": "Job"}, False),
        ("replicas", {"owner": "Job", "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}}, True),
        ("all", {"owner": "Job"}, True),
        ("all", {"owner": "Job", "volumes": [{"name": "checkpoints", "emptyDir": {}}]}, False),
        ("all", {"owner": None}, False),
        ("all", {"owner": "Notebook"}, False),
        ("all", {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, False),
        ("all", {"labels": {"training.kubeflow.org/job-name": "train"}}, False),
        ("all", {"tolerations": [{"operator": "Exists"}]}, False),
        ("all", {"schedulerName": "volcano"}, False),
        ("all", {"age": minutes(9)}, False),
    ],
)
def test_only_the_pods_that_the_level_names_are_moved(level, more, moves):
    fleet = Fleet(consolidate=level)
    fleet.busy("big", "work-0", **more)

    assert bool(fleet.plan().launches) is moves


def test_a_gang_is_never_moved():
    fleet = Fleet(consolidate="all")
    fleet.submit(gang("train", 1, on=fleet.join("big", WEEK), age=WEEK))

    assert fleet.plan().launches == {}


def test_a_move_must_pay_for_its_eviction_within_the_pods_expected_life():
    def launches(age, moved=0):
        fleet = Fleet()
        fleet.busy("big", "serve-0", age=age)
        key = controller_key(fleet.saved().snapshot(fleet.settings, NOW).cluster.pods[0])
        fleet.state = fleet.state.but(moved={key: Tally(count=moved, at=NOW)})
        return fleet.plan().launches

    assert launches(minutes(25)) == {}
    assert launches(minutes(30)) == {"small": 1}
    assert launches(minutes(30), moved=1) == {}
    assert launches(minutes(40), moved=1) == {"small": 1}


def test_a_small_saving_is_left_since_prices_move():
    fleet = Fleet(group("a", tags={"gpuscaler:hourly-price": "1"}), group("b", tags={"gpuscaler:hourly-price": "0.95"}))
    fleet.busy("a", "serve-0")

    assert fleet.plan().launches == {}


def test_a_prepaid_node_is_not_left():
    fleet = Fleet(group("big", "g4dn.12xlarge", template=targeting("cr-1")), SMALL)
    fleet.replies.append(reservation("cr-1", "g4dn.12xlarge", total=1, free=0))
    fleet.busy("big", "serve-0")
    fleet.instances[-1]["CapacityReservationId"] = "cr-1"

    assert fleet.plan().launches == {}


@pytest.mark.parametrize(
    ("asks", "launches"),
    [
        ({}, {}),
        ({"tolerations": [{"key": "example.com/spot", "operator": "Exists"}]}, {"cheap": 1}),
        (
            {
                "affinity": {
                    "nodeAffinity": {
                        "preferredDuringSchedulingIgnoredDuringExecution": [
                            {"preference": {"matchExpressions": [{"key": "k", "operator": "In", "values": ["SPOT"]}]}}
                        ]
                    }
                }
            },
            {"cheap": 1},
        ),
    ],
)
def test_on_demand_is_traded_for_spot_only_if_the_pod_asked(asks, launches):
    fleet = Fleet(group("big", "g4dn.12xlarge"), spot("cheap", "g4dn.xlarge"))
    fleet.busy("big", "serve-0", **asks)

    assert fleet.plan().launches == launches


def test_no_move_begins_if_the_scheduler_could_put_the_pod_on_a_spot_node():
    fleet = Fleet(group("big", "g4dn.12xlarge"), group("small"), spot("cheap", "g4dn.12xlarge"))
    fleet.busy("big", "serve-0")
    assert fleet.plan().launches == {"small": 1}

    fleet.busy("cheap", "batch-0", "batch-1", "batch-2", owner=None)
    assert fleet.plan().launches == {}


def test_a_pod_on_a_whole_gpu_gets_no_slice():
    tags = {"k8s.io/cluster-autoscaler/node-template/resources/nvidia.com/gpu": "4"}
    fleet = Fleet(group("big", "g4dn.12xlarge"), group("sliced", tags=tags))
    fleet.busy("big", "serve-0")

    assert fleet.plan().launches == {}


@pytest.mark.parametrize(
    "hold",
    [
        lambda fleet: fleet.submit(budget("serve", 0)),
        lambda fleet: fleet.submit(paused(removals_only=True)),
        lambda fleet: fleet.groups["big"].update(MinSize=1),
        lambda fleet: fleet.groups["small"].update(MaxSize=0),
        lambda fleet: fleet.submit(pod("agent", 0, on=fleet.instances[0]["InstanceId"], owner=None)),
    ],
)
def test_nothing_is_launched_for_a_move_that_could_not_finish(hold):
    fleet = Fleet()
    fleet.busy("big", "serve-0")
    hold(fleet)

    assert fleet.plan().launches == {}


@pytest.mark.parametrize("settings", [{"maxHourlyCost": 4}, {"disruptionBudgets": [{"nodes": 0}]}])
def test_a_move_stays_within_the_cost_limit_and_the_budgets(settings):
    fleet = Fleet(**settings)
    fleet.busy("big", "serve-0")

    assert fleet.plan().launches == {}


@pytest.mark.parametrize("keeps_state", [True, False])
def test_a_move_waits_for_its_new_node_and_launches_no_other(keeps_state):
    fleet = Fleet()
    fleet.busy("big", "serve-0")
    fleet.remember() if keeps_state else None
    fleet.join("small", minutes(2), gpus=0)

    plan = fleet.plan()

    assert (plan.launches, steps(plan)) == ({}, {})
    assert "saves $3.386/h, and waits for the new nodes, which are not usable yet" in said(plan)


def under_way(*pods):
    fleet = Fleet()
    big = fleet.busy("big", *pods)
    fleet.remember()
    small = [fleet.join("small", minutes(3)) for _ in pods]
    assert steps(fleet.remember()) == {big: "taint"}
    fleet.close(big)
    return fleet, big, small


def test_replicas_are_evicted_one_at_a_time_each_once_the_last_is_ready():
    fleet, big, small = under_way("serve-0", "serve-1")
    assert evicted(fleet.remember()) == ["ml/serve-0"]

    fleet.drop("serve-0")
    fleet.submit(pod("serve-2", age=timedelta(microseconds=1)))
    assert (evicted(plan := fleet.remember()), plan.launches) == ([], {})

    fleet.drop("serve-2")
    fleet.submit(pod("serve-2", on=small[0], phase="Pending", age=-seconds(1)))
    assert "waits for ml/serve-2, which is not Ready yet" in said(plan := fleet.remember(seconds(5)))
    assert evicted(plan) == []

    fleet.objects[-1]["status"]["phase"] = "Running"
    assert evicted(fleet.remember(seconds(9))) == ["ml/serve-1"]

    fleet.drop("serve-1")
    assert steps(fleet.remember(seconds(20))) == {big: "terminate"}
    assert [tally.count for tally in fleet.state.moved.values()] == [2]


def test_the_pod_with_the_fewest_nodes_is_evicted_first():
    fleet = Fleet(group("big", "g4dn.12xlarge"), group("small"), group("medium", "g4dn.2xlarge"))
    big = fleet.busy("big", "a-0")
    fleet.submit(pod("z-0", cpu="6", on=big, age=WEEK))
    assert fleet.remember().launches == {"small": 1, "medium": 1}
    fleet.join("small", minutes(3))
    fleet.join("medium", minutes(3))
    fleet.close(big)

    assert evicted(fleet.plan()) == ["ml/z-0"]


def test_a_move_is_cancelled_when_its_room_is_taken_and_the_node_is_left_alone_for_a_while():
    fleet, big, small = under_way("serve-0")
    fleet.submit(pod("other-0", on=small[0]))

    plan = fleet.remember()

    assert (given_back(plan), evicted(plan), plan.launches) == ([big], [], {})
    assert "kept by ml/serve-0, whose room on other nodes is taken or gone" in said(plan)
    next(each for each in fleet.objects if each["metadata"]["name"] == big)["spec"]["taints"].clear()
    fleet.drop("other-0")
    fleet.submit(pod("other-0", on=small[0], owner=None, tolerations=[]))
    fleet.objects[-1]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "3"
    assert steps(fleet.plan(minutes(14))) == {}
    assert fleet.plan(minutes(14)).launches == {}
    assert fleet.plan(minutes(16)).launches == {"small": 1}


def test_a_move_that_waits_too_long_is_cancelled():
    fleet, big, _ = under_way("serve-0")
    fleet.submit(budget("serve", 0))

    assert "waits for the disruption budget ml/pdb" in said(fleet.plan(minutes(29)))
    assert given_back(fleet.plan(minutes(29))) == []
    assert given_back(fleet.plan(minutes(31))) == [big]


def test_a_closed_node_is_given_back_when_the_state_is_lost():
    fleet, big, _ = under_way("serve-0")
    fleet.state = type(fleet.state)()

    plan = fleet.plan()

    assert (given_back(plan), evicted(plan), plan.launches) == ([big], [], {})


def test_a_whole_move_ends_on_the_cheaper_fleet_and_stays_there():
    fleet = Fleet()
    fleet.busy("big", "serve-0", "serve-1")
    with fleet.simulated() as sim:
        sim.run(minutes(30))
        bound = [item["spec"].get("nodeName") for item in sim.api.all("pods")]
        kinds = [item["metadata"]["labels"]["node.kubernetes.io/instance-type"] for item in sim.api.all("nodes")]

    assert kinds == ["g4dn.xlarge"] * 2
    assert len(set(bound) - {None}) == 2


def test_no_move_begins_while_the_replica_of_an_earlier_one_is_not_ready():
    fleet = Fleet()
    fleet.busy("big", "serve-0")
    fleet.submit(pod("serve-2", on=fleet.join("small"), phase="Pending", age=minutes(2)))
    assert fleet.plan().launches == {}

    fleet.objects[-1]["status"]["phase"] = "Running"
    assert fleet.plan().launches == {"small": 1}


def test_a_long_grace_period_is_waited_out_and_leaves_the_replacement_its_time():
    fleet, _, _ = under_way("serve-0")
    fleet.remember()
    leaving = next(each for each in fleet.objects if each["metadata"]["name"] == "serve-0")
    leaving["metadata"]["deletionTimestamp"] = (NOW + minutes(60)).isoformat()
    assert given_back(fleet.remember(minutes(50))) == []

    fleet.drop("serve-0")
    fleet.submit(pod("serve-0", age=-minutes(51)))
    assert "waits for ml/serve-0, which the scheduler has yet to place" in said(fleet.plan(minutes(51)))


def test_a_move_whose_node_is_never_delivered_is_cancelled():
    fleet = Fleet()
    fleet.busy("big", "serve-0")
    fleet.remember()
    fleet.groups["small"]["DesiredCapacity"] = 1

    assert fleet.plan(minutes(29)).memory["move"]
    assert fleet.plan(minutes(31)).memory["move"] is None


@pytest.mark.parametrize(("age", "launches"), [(seconds(5), {}), (WEEK, {"small": 1})])
def test_a_pod_that_the_scheduler_has_long_refused_holds_up_no_move(age, launches):
    fleet = Fleet(group("big", "g4dn.12xlarge"), group("small"), group("other", "g5.xlarge"))
    fleet.busy("big", "serve-0")
    fleet.join("other")
    fleet.submit(pod("odd-0", age=age, nodeSelector={"node.kubernetes.io/instance-type": "g5.xlarge"}))

    assert fleet.plan().launches == launches


@pytest.mark.parametrize(
    ("mode", "count", "launches"),
    [("ReadWriteOnce", 1, {"small": 1}), ("ReadWriteOnce", 2, {}), ("ReadWriteMany", 2, {"small": 2})],
)
def test_pods_that_share_a_volume_of_one_node_are_not_parted(mode, count, launches):
    fleet = Fleet()
    volumes = [{"name": "models", "persistentVolumeClaim": {"claimName": "models"}}]
    fleet.busy("big", *(f"serve-{index}" for index in range(count)), volumes=volumes)
    spec = {"volumeName": "pv", "accessModes": [mode]}
    fleet.submit({"kind": "PersistentVolumeClaim", "metadata": {"name": "models", "namespace": "ml"}, "spec": spec})
    fleet.submit({"kind": "PersistentVolume", "metadata": {"name": "pv"}})

    assert fleet.plan().launches == launches


@pytest.mark.parametrize(
    ("key", "owner", "moves"),
    [("kubernetes.io/hostname", "ReplicaSet", True), (ZONE, "ReplicaSet", False), (ZONE, "StatefulSet", True)],
)
def test_a_pod_stays_if_its_replacement_would_be_launched_for_in_another_zone(key, owner, moves):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": "serve"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    fleet = Fleet()
    fleet.busy("big", "serve-0", owner=owner, affinity=affinity)

    assert bool(fleet.plan().launches) is moves


@pytest.mark.parametrize("change", ["cordoned", "unhealthy"])
def test_a_change_in_the_old_node_cancels_the_move_and_is_named(change):
    fleet, big, _ = under_way("serve-0")
    item = next(each for each in fleet.objects if each["metadata"]["name"] == big)
    item["spec"]["unschedulable"] = change == "cordoned"
    item["status"]["conditions"][0]["status"] = "Unknown" if change == "unhealthy" else "True"

    plan = fleet.plan()

    assert (given_back(plan), evicted(plan)) == ([big], [])
    assert f"{big} is {change}" in said(plan)


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize(("left", "moves"), [(timedelta(hours=3), False), (WEEK, True)])
def test_no_pod_is_moved_to_a_capacity_block_that_is_about_to_end(left, moves, is_running):
    template = targeting("cr-1") | {"InstanceMarketOptions": {"MarketType": "capacity-block"}}
    fleet = Fleet(group("big", "g4dn.12xlarge"), group("block", template=template))
    fleet.replies.append(reservation("cr-1", total=1, free=int(not is_running), block=True, ends=left))
    fleet.busy("big", "serve-0")
    if is_running:
        fleet.join("block")
        fleet.instances[-1]["CapacityReservationId"] = "cr-1"

    assert bool(fleet.plan().memory["move"]) is moves


def test_an_empty_node_that_a_minimum_keeps_is_free_room():
    fleet = Fleet(group("big", "g4dn.12xlarge", minimum=1), group("small"))
    fleet.join("big")
    small = fleet.busy("small", "serve-0")

    plan = fleet.plan()

    assert (plan.launches, steps(plan)) == ({}, {small: "taint"})
    assert "saves $0.526/h" in said(plan)


@pytest.mark.parametrize("owner", ["ReplicaSet", "Job"])
def test_the_old_node_is_given_back_when_the_scheduler_refuses_a_moved_pod(owner):
    fleet = Fleet(consolidate="all")
    big = fleet.busy("big", "serve-0", owner=owner)
    fleet.remember()
    fleet.join("small", minutes(3))
    fleet.close(big)
    assert evicted(fleet.remember()) == ["ml/serve-0"]
    fleet.drop("serve-0")
    fleet.submit(pod("serve-1", owner=owner, age=-seconds(1)))
    assert (steps(plan := fleet.remember(minutes(1))), given_back(plan)) == ({}, [])

    plan = fleet.plan(minutes(3))

    assert (steps(plan), given_back(plan)) == ({}, [big])
    assert "ml/serve-1, which was moved and has got no other node" in said(plan)


def test_no_pod_is_moved_to_a_gpu_that_another_may_use_without_asking_for_it():
    fleet = Fleet()
    small = fleet.busy("small", "serve-0")
    fleet.busy("big", "train-0", owner=None)
    assert steps(fleet.plan()) == {small: "taint"}

    container = fleet.objects[-1]["spec"]["containers"][0]
    container |= {"resources": {}, "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}
    assert steps(fleet.plan()) == {}
