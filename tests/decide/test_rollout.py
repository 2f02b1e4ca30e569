"""Which outdated nodes get their turn, what is launched for their pods, and when those are evicted."""

import pytest

from gpuscaler.errors import InputError
from tests.builders import NOW, ZONE, ago, budget, findings, gang, group, idle_for, minutes, node, paused, pod, seconds
from tests.rollouts import LONG, Fleet, evicted, given_back, said, steps
from tests.unhealthy import ready_for

SEEN = seconds(10)


def serving(count, *groups, **settings):
    """A fleet with this many outdated nodes in the group t4, and one that shows that the new image works."""
    fleet = Fleet(*groups or [group("t4", maximum=40)], **settings).new_version()
    nodes = [fleet.old("t4", f"web-{index}") for index in range(count)]
    fleet.proved("t4")
    return fleet, nodes


def test_room_is_launched_first_and_the_node_is_closed_only_once_that_is_usable():
    fleet, (old,) = serving(1)
    plan = fleet.plan()
    assert (plan.launches, steps(plan)) == ({"t4": 1}, {})
    assert f"for the pods of the outdated {old}" in plan.actions[0].why.message

    fleet.groups["t4"]["DesiredCapacity"] += 1
    assert (fleet.plan().launches, steps(fleet.plan())) == ({}, {})

    fleet.groups["t4"]["DesiredCapacity"] -= 1
    fleet.new("t4", gpus=0)
    assert (fleet.plan().launches, steps(fleet.plan())) == ({}, {})

    fleet.objects[-1]["status"]["allocatable"]["nvidia.com/gpu"] = "1"
    fleet.objects[-1]["status"]["capacity"]["nvidia.com/gpu"] = "1"
    assert (fleet.plan().launches, steps(fleet.plan())) == ({}, {old: "taint"})


def test_a_closed_node_is_drained_within_the_pdb_and_its_replacement_is_kept():
    fleet = Fleet(group("t4", "g4dn.12xlarge")).new_version().submit(budget("web", 1))
    fleet.old("t4", "web-0", "web-1", closed=SEEN)
    fleet.submit(pod("proof", 4, on=fleet.new("t4", age=LONG), age=LONG, status=ready_for(LONG)))
    spare = fleet.new("t4", age=minutes(30), **idle_for(minutes(20)))

    plan = fleet.plan()

    assert (evicted(plan), plan.launches, spare in steps(plan)) == (["ml/web-0"], {}, False)


def test_the_room_is_the_cheapest_that_holds_the_pods():
    fleet = Fleet(group("big", "g4dn.12xlarge"), group("t4")).new_version()
    fleet.old("big", "web-0", "web-1")
    fleet.proved("t4")

    assert fleet.plan().launches == {"t4": 2}


@pytest.mark.parametrize(
    "stays",
    [
        {"owner": "Job"},
        {"owner": None},
        {"owner": "RayCluster"},
        {"annotations": {"gpuscaler/do-not-disrupt": "true"}},
        {"annotations": {"gpuscaler/gang": "train"}, "owner": "StatefulSet"},
        {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]},
    ],
)
def test_a_pod_that_cannot_move_is_bought_nothing_and_is_named_on_its_closed_node(stays):
    def plan(**marks):
        fleet = Fleet(group("t4")).new_version()
        old = fleet.old("t4", "train-0", **stays | marks)
        fleet.proved("t4")
        return fleet.plan(), old

    first, old = plan()
    later, _ = plan(closed=LONG)

    assert (first.launches, steps(first)) == ({}, {old: "taint"})
    assert (later.launches, steps(later), given_back(later)) == ({}, {}, [])
    assert "ml/train-0" in said(later)


def test_a_pdb_that_never_allows_an_eviction_is_bought_nothing_but_one_that_is_recovering_is():
    fleet, _ = serving(1)
    fleet.submit(budget("web", 0))
    assert fleet.plan().launches == {}
    assert "ml/pdb" in said(fleet.plan())

    fleet.submit(pod("web-9", on=fleet.new("t4"), status=ready_for(seconds(5), "False")))
    assert fleet.plan().launches == {"t4": 1}


@pytest.mark.parametrize("closed", [None, minutes(2)])
@pytest.mark.parametrize(("age", "moves"), [(minutes(1), False), (minutes(361), True)])
def test_a_pod_that_may_come_back_in_spite_of_the_taint_is_evicted_once_in_hours(closed, age, moves):
    fleet, _ = serving(0)
    anywhere = {"tolerations": [{"operator": "Exists"}], "status": ready_for(seconds(30))}
    fleet.submit(pod("web-0", on=fleet.old("t4", closed=closed), age=age, **anywhere))
    assert bool(fleet.plan().launches) is moves

    fleet.new("t4")
    assert bool(evicted(fleet.plan())) is bool(moves and closed)


def test_the_room_of_an_evicted_stateful_pod_is_kept_until_its_replacement_is_created():
    fleet, _ = serving(0, disruptionBudgets=[{"nodes": 2}])
    fleet.old("t4", "db-0", owner="StatefulSet", closed=SEEN, metadata={"deletionTimestamp": ago(-minutes(5))})
    room = fleet.new("t4", age=minutes(30), **idle_for(minutes(20)))
    assert (evicted(fleet.plan()), fleet.plan().launches, room in steps(fleet.plan())) == ([], {}, False)

    fleet.old("t4", "web-0")
    assert fleet.plan().launches == {"t4": 1}


def test_an_outdated_node_that_is_leaving_as_idle_is_no_room():
    fleet, _ = serving(0)
    fleet.old("t4", "web-0", closed=SEEN)
    leaving = {"taints": ["gpuscaler/leaving=idle:NoSchedule"], "annotations": {"gpuscaler/leaving-since": ago(SEEN)}}
    fleet.join("t4", LONG, **leaving)

    assert (evicted(fleet.plan()), fleet.plan().launches) == ([], {"t4": 1})


def test_a_group_at_its_minimum_buys_nothing_for_a_pod_that_fits_no_new_node():
    fleet, _ = serving(0, group("t4", minimum=2))
    old = fleet.old("t4")
    fleet.submit(pod("web-0", on=old, status=ready_for(LONG), nodeSelector={"kubernetes.io/hostname": old}))

    assert fleet.plan().launches == {}


def test_a_gang_that_cannot_start_does_not_reopen_a_node():
    fleet = Fleet(group("t4", "g4dn.12xlarge", maximum=1)).new_version().submit(gang("big", 5, 1))
    fleet.old("t4", "train-0", owner="Job", closed=LONG)

    assert given_back(fleet.plan()) == []


def test_nodes_take_turns_only_as_far_as_there_is_room_for_all_of_their_pods():
    fleet, _ = serving(5, group("t4", maximum=9), disruptionBudgets=[{"nodes": 5}])

    assert fleet.plan().launches == {"t4": 3}
    assert "maximum size" in findings(fleet.plan())["NoRoomToReplace"]


def test_an_empty_node_goes_first_and_a_training_node_gives_its_turn_to_replicas():
    fleet, _ = serving(1)
    training = fleet.old("t4", "train-0", owner="Job", closed=LONG)
    assert (fleet.plan().launches, given_back(fleet.plan())) == ({"t4": 1}, [training])

    empty = fleet.old("t4")
    assert (fleet.plan().launches, steps(fleet.plan())) == ({}, {empty: "taint"})


@pytest.mark.parametrize(
    "needed", [({"minimum": 2}, {}), ({}, {"headroom": {"pods": 1, "requests": {"nvidia.com/gpu": 1}}})]
)
def test_an_empty_node_that_is_needed_goes_once_its_replacement_is_usable(needed):
    fleet, _ = serving(0, group("t4", **needed[0]), groups={"t4": needed[1]})
    old = fleet.old("t4")
    assert (fleet.plan().launches, steps(fleet.plan())) == ({"t4": 1}, {})

    fleet.launch("t4", version="2")
    fleet.objects[-1]["metadata"] |= idle_for(LONG)
    assert (fleet.plan().launches, steps(fleet.plan())) == ({}, {})

    fleet.new("t4")
    assert steps(fleet.plan()) == {old: "taint"}


def test_a_pod_with_no_device_leaves_only_for_a_node_with_room():
    fleet, _ = serving(0)
    fleet.old("t4", "dns-0", gpus=0, cpu="3", closed=SEEN)
    assert (evicted(fleet.plan()), fleet.plan().launches) == ([], {})

    assert evicted(fleet.submit(node("system", "m5.2xlarge")).plan()) == ["ml/dns-0"]


def test_a_replica_that_must_keep_its_zone_to_itself_gets_room_in_that_zone():
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "web"}}}
    apart = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    fleet = Fleet(group("l4", "g6.xlarge"), group("t4", zones=["us-east-1b"])).new_version("l4")
    fleet.old("l4", "web-0", **apart)
    fleet.old("t4", "web-1", **apart)
    fleet.proved("l4")

    assert fleet.plan().launches == {"l4": 1}


@pytest.mark.parametrize(
    ("budgets", "launched"),
    [
        ([], 2),
        ([{"nodes": 3}], 3),
        ([{"nodes": "25%"}], 4),
        ([{"nodes": 5}, {"nodes": 1, "groups": "t*"}], 1),
        ([{"nodes": 5}, {"nodes": 0, "groups": "other"}], 5),
        ([{"nodes": 5}, {"nodes": 0, "reasons": ["idle"]}], 5),
        ([{"nodes": 5}, {"nodes": 0, "hours": "11:00-13:00"}], 0),
        ([{"nodes": 5}, {"nodes": 0, "hours": "11:00-13:00", "timeZone": "Asia/Tokyo"}], 5),
        ([{"nodes": 5, "days": "Sat,Sun"}], 2),
        ([{"nodes": "0%"}], 0),
    ],
)
def test_the_strictest_budget_in_force_counts(budgets, launched):
    fleet, _ = serving(12, disruptionBudgets=budgets)

    assert sum(fleet.plan().launches.values()) == launched


@pytest.mark.parametrize("nodes", [-1, "101%", "ten", 1.5, True])
def test_a_budget_that_is_no_count_is_refused(nodes):
    with pytest.raises(InputError, match="disruptionBudgets"):
        Fleet(disruptionBudgets=[{"nodes": nodes}])


def test_a_budget_is_counted_over_the_groups():
    fleet = Fleet(*(group(name, zones=[f"us-east-1{name}"]) for name in "abc"), disruptionBudgets=[{"nodes": 2}])
    fleet.new_version()
    for name in "abc":
        fleet.old(name, f"{name}-0", nodeSelector={ZONE: f"us-east-1{name}"})
    fleet.proved("a")

    assert fleet.plan().launches == {"a": 1, "b": 1}


def test_a_budget_for_idle_nodes_limits_scale_down_and_the_default_does_not():
    def removed(**settings):
        fleet = Fleet(group("t4"), **settings)
        for _ in range(3):
            fleet.join("t4", **idle_for(minutes(20)))
        return len(steps(fleet.plan()))

    assert (removed(), removed(disruptionBudgets=[{"nodes": 1, "reasons": ["idle"]}])) == (3, 1)


@pytest.mark.parametrize(
    ("settings", "objects"),
    [({"disruptionBudgets": [{"nodes": 0}]}, []), ({"replaceOutdated": False}, []), ({}, [paused()])],
)
def test_a_drain_is_cancelled_by_a_closed_window_the_setting_or_a_pause(settings, objects):
    fleet, _ = serving(0, **settings)
    old = fleet.old("t4", "web-0", closed=SEEN)
    fleet.new("t4")

    plan = fleet.submit(objects).plan()

    assert (given_back(plan), evicted(plan)) == ([old], [])


def test_a_closed_node_is_reopened_only_for_a_pod_that_can_get_no_other():
    def plan(maximum):
        fleet = Fleet(group("t4", "g4dn.12xlarge", maximum=maximum)).new_version().submit(pod("asr"))
        fleet.old("t4", "train-0", owner="Job", closed=LONG)
        return fleet.plan()

    assert (len(given_back(plan(1))), len(given_back(plan(2))), plan(2).launches) == (1, 0, {"t4": 1})


@pytest.mark.parametrize(("maximum", "limit", "cause"), [(2, None, "maximum size"), (9, 1.2, "maxHourlyCost")])
def test_with_no_room_the_node_waits_unless_it_may_be_drained_first(maximum, limit, cause):
    def plan(*objects, **settings):
        fleet, _ = serving(1, group("t4", maximum=maximum), **settings | ({"maxHourlyCost": limit} if limit else {}))
        return fleet.submit(*objects).plan()

    assert (plan().launches, steps(plan())) == ({}, {})
    assert cause in findings(plan())["NoRoomToReplace"]
    assert list(steps(plan(drainFirst=True)).values()) == ["taint"]


def test_draining_first_needs_a_pdb_that_allows_every_pod_at_once():
    fleet = Fleet(group("t4", "g4dn.12xlarge", maximum=1), drainFirst=True).new_version().submit(budget("web", 1))
    fleet.old("t4", "web-0", "web-1")

    assert steps(fleet.plan()) == {}
    assert "ml/pdb" in said(fleet.plan())


def test_launches_that_replace_no_node_are_paused_for_longer_and_longer():
    fleet, _ = serving(2)
    launched = []
    for minute in range(0, 120, 5):
        plan = fleet.plan(minutes(minute))
        fleet.state = fleet.state.but(surge=plan.memory["surge"])
        launched += [minute] * bool(plan.launches)

    assert launched == [0, 5, 10, 25, 55, 115]

    fleet.objects[:] = [item for item in fleet.objects if item["metadata"]["name"] != "web-0"]
    fleet.objects[0]["metadata"]["annotations"]["gpuscaler/do-not-disrupt"] = "true"
    assert fleet.plan(minutes(116)).launches == {"t4": 1}


def test_replacing_a_new_node_that_seems_outdated_is_no_progress():
    fleet, _ = serving(1, disruptionBudgets=[{"nodes": 2}])
    surge = fleet.plan().memory["surge"]
    fleet.state = fleet.state.but(surge=surge.but(since=NOW - minutes(30)))
    mistaken = fleet.join("t4", minutes(5))

    plan = fleet.plan()

    assert (plan.launches, mistaken in steps(plan)) == ({"t4": 1}, True)
    assert (plan.memory["surge"].rounds, mistaken in plan.memory["surge"].pods) == (2, False)


def test_new_pods_are_steered_from_outdated_nodes_even_to_an_empty_current_one():
    fleet = Fleet(group("t4", "g4dn.12xlarge"), disruptionBudgets=[{"nodes": 0}]).new_version()
    old = fleet.old("t4", "web-0", "web-1", "web-2")
    fleet.new("t4")

    assert [(action.node, action.away) for action in fleet.plan().actions if action.kind == "steer"] == [(old, True)]


def test_a_node_past_its_age_needs_no_canary():
    fleet = Fleet(group("t4"), maxNodeAge="24h", disruptionBudgets=[{"nodes": 2}])
    for index in range(3):
        fleet.old("t4", f"web-{index}")

    assert fleet.plan().launches == {"t4": 2}


@pytest.mark.parametrize(("kind", "launched"), [("g4dn.xlarge", "b"), ("g5.xlarge", "a")])
def test_a_replacement_goes_in_the_same_group_unless_another_is_cheaper(kind, launched):
    fleet = Fleet(group("a"), group("b", kind)).new_version()
    fleet.old("b", "web-0")

    assert fleet.plan().launches == {launched: 1}


@pytest.mark.parametrize(("sharing", "launched"), [("none", {"whole": 1}), ("time-slicing", {"sliced": 1})])
@pytest.mark.parametrize("tag", [("label/gpuscaler/gpu-sharing", "time-slicing"), ("resources/nvidia.com/gpu", "4")])
def test_a_pod_that_has_a_whole_gpu_is_bought_no_share_of_one(sharing, launched, tag):
    sliced = group("sliced", tags={f"k8s.io/cluster-autoscaler/node-template/{tag[0]}": tag[1]})
    fleet = Fleet(group("whole", "g5.xlarge"), sliced).new_version("whole")
    fleet.old("whole", "web-0")
    fleet.objects[0]["metadata"]["labels"]["gpuscaler/gpu-sharing"] = sharing

    assert fleet.plan().launches == launched


@pytest.mark.parametrize(("closed", "says_what_differs"), [(None, True), (SEEN, False)])
def test_only_the_first_step_of_a_drain_says_what_differs(closed, says_what_differs):
    fleet, _ = serving(0)
    old = fleet.old("t4", "web-0", closed=closed)
    fleet.new("t4")

    (message,) = [action.why.message for action in fleet.plan().actions if action.kind == "remove"]

    assert (message.startswith(f"replace {old}, which "), "ImageId" in message) == (True, says_what_differs)


@pytest.mark.parametrize(("status", "goes_on"), [("ACTIVE", True), ("UPDATING", False), (None, False)])
def test_a_managed_node_group_is_upgraded_only_while_eks_is_known_not_to_update_it(status, goes_on):
    fleet, _ = serving(1, group("t4", tags={"eks:cluster-name": "prod", "eks:nodegroup-name": "gpus"}))
    if status:
        fleet.replies.append({"nodegroup": {"clusterName": "prod", "nodegroupName": "gpus", "status": status}})

    plan = fleet.plan()

    assert (bool(plan.launches), "EKS may be updating" in said(plan)) == (goes_on, status is None)
