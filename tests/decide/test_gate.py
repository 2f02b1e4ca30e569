"""What the ways of removing a node share: the minimum, the budgets and the limit on removals under way."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuscaler.model.plan import NodeState
from tests.builders import (
    World,
    acted,
    ago,
    budget,
    findings,
    group,
    idle_for,
    minutes,
    node,
    pod,
    seconds,
    states,
)
from tests.unhealthy import condition, unhealthy_for

IDLE = idle_for(minutes(20))
BROKEN = {"gpus": 0, "age": minutes(300)} | unhealthy_for(minutes(30))


def leaving(purpose, age=10, **annotations):
    marks = {"gpuscaler/leaving-since": ago(seconds(age))} | annotations
    return {"taints": [f"gpuscaler/leaving={purpose}:NoSchedule"], "annotations": marks}


INTERRUPTED = leaving("interrupted", **{"gpuscaler/ends-at": ago(-seconds(90))})


def fleet(minimum=0, busy=6, **settings):
    """With enough working nodes that a few broken ones are no failure of the fleet."""
    world = World(group("t4", minimum=minimum, maximum=30), group("other", maximum=30), **settings)
    world.submit(node("system", "m5.2xlarge"))
    return world.submit([pod(f"train-{index}", on=world.join("other")) for index in range(busy)])


def removals(plan):
    return [action for action in plan.actions if action.kind == "remove"]


def test_idle_nodes_go_only_down_to_the_minimum():
    world = fleet(minimum=2)
    first = world.join("t4", **IDLE)
    world.join("t4", **IDLE), world.join("t4", **IDLE)

    assert acted(world.plan(), "remove") == [first]


@pytest.mark.parametrize("other", [BROKEN, INTERRUPTED], ids=["broken", "interrupted"])
def test_an_idle_node_stays_for_the_minimum_when_another_must_go(other):
    world = fleet(minimum=1)
    world.join("t4", **IDLE)
    going = world.join("t4", **other)

    plan = world.plan()

    assert [(each.instance, each.decrement) for each in removals(plan)] == [(going, True)]
    assert "AtMinimum" in findings(plan)


def test_one_limit_covers_repairs_and_idle_nodes_and_a_repair_goes_first():
    world = fleet(maxConcurrentRemovals=1)
    world.join("t4", **IDLE)
    broken = world.join("t4", **BROKEN)

    assert acted(world.plan(), "remove") == [broken]


def test_repairs_keep_to_the_limit():
    world = fleet(maxConcurrentRemovals=1)
    first, _ = world.join("t4", **BROKEN), world.join("t4", **BROKEN)

    plan = world.plan()

    assert acted(plan, "remove") == [first]
    assert "$0.526/h" in findings(plan)["RemovalsAtLimit"]


def test_a_removal_under_way_takes_its_place_in_the_limit_and_an_interruption_waits_for_none():
    world = fleet(maxConcurrentRemovals=1)
    under_way, interrupted = world.join("t4", **leaving("idle")), world.join("t4", **INTERRUPTED)
    world.join("t4", **BROKEN)

    assert sorted(acted(world.plan(), "remove")) == [under_way, interrupted]


@pytest.mark.parametrize("other", [BROKEN, INTERRUPTED], ids=["broken", "interrupted"])
def test_a_budget_that_another_removal_has_spent_keeps_an_idle_node(other):
    world = fleet().submit(budget("web", 1))
    idle, going = world.join("t4", **IDLE), world.join("t4", **other)
    world.submit(pod("web-0", 0, on=idle), pod("web-1", 0, on=going))

    plan = world.plan()

    assert acted(plan, "remove") == [going]
    assert "ml/pdb" in findings(plan)["DisruptionBudget"]


def test_nothing_is_evicted_until_the_scheduler_has_seen_the_taint():
    steps = []
    for age in (1, 4):
        world = fleet()
        world.submit(pod("web", 0, on=world.join("t4", **leaving("idle", age))))
        steps += [each.step for each in removals(world.plan())]

    assert steps == ["wait", "evict"]


def test_a_group_whose_size_was_lowered_beneath_its_instances_loses_idle_ones_without_a_decrement_and_still_grows():
    world = fleet(busy=0)
    idle = world.join(
        "t4", member={"ProtectedFromScaleIn": True}, **idle_for(minutes(20), **{"gpuscaler/protected": "1"})
    )
    world.submit(pod("train", on=world.join("t4")))
    world.groups["t4"]["DesiredCapacity"] = 0

    plan = world.plan()

    assert [(each.instance, each.decrement) for each in removals(plan)] == [(idle, False)]
    assert "unprotect" not in [action.kind for action in plan.actions]
    del world.groups["other"]
    grown = world.submit(pod("asr-0"), pod("asr-1")).plan()
    assert [(each.count, each.size) for each in grown.actions if each.kind == "launch"] == [(1, 3)]


KINDS = {"idle": IDLE, "draining": leaving("idle"), "broken": BROKEN, "interrupted": INTERRUPTED}


@given(
    nodes=st.lists(st.tuples(st.sampled_from(sorted(KINDS)), st.booleans()), max_size=6),
    minimum=st.integers(0, 3),
    allowed=st.integers(0, 2),
    limit=st.integers(0, 3),
)
def test_no_mix_of_removals_passes_the_minimum_a_budget_or_the_limit(nodes, minimum, allowed, limit):
    world = fleet(min(minimum, len(nodes)), busy=12, maxConcurrentRemovals=limit).submit(budget("web", allowed))
    kind_of, with_pod = {}, set()
    for index, (kind, has_pod) in enumerate(nodes):
        kind_of[name := world.join("t4", **KINDS[kind])] = kind
        if has_pod:
            with_pod.add(name)
            world.submit(pod(f"web-{index}", 0, "100m", "1Mi", on=name))

    plan = world.plan()
    moves = removals(plan)

    begun = Counter(kind_of[each.instance] for each in moves)
    under_way = sum(kind in ("draining", "interrupted") for kind in kind_of.values())
    voluntary = [each for each in moves if each.purpose == "idle"]
    assert len(nodes) + plan.launches.get("t4", 0) - sum(each.decrement for each in moves) >= min(minimum, len(nodes))
    assert not voluntary or len(nodes) - len(moves) >= min(minimum, len(nodes))
    assert begun["idle"] + begun["broken"] <= max(0, limit - under_way)
    if any(each.instance in with_pod for each in voluntary):
        assert sum(each.instance in with_pod for each in moves) <= allowed


def test_a_fabric_manager_that_is_not_up_yet_is_part_of_a_start():
    world = World(group("h100", "p5.48xlarge"))
    reasons = {"FabricManagerNotRunning": NodeState.STARTING, "NvidiaXID79Error": NodeState.UNHEALTHY}
    expected = {
        world.join("h100", age=minutes(3), conditions=condition("AcceleratedHardwareReady", reason, minutes(1))): state
        for reason, state in reasons.items()
    }

    assert states(world.plan()) == expected


@pytest.mark.parametrize(("age", "state"), [(14, NodeState.STARTING), (15, NodeState.UNHEALTHY)])
def test_a_node_has_fifteen_minutes_to_start_and_is_told_what_to_do_next_only_after_them(age, state):
    world = World(group("t4"))
    world.join("t4", gpus=0, age=minutes(age))

    plan = world.plan()

    assert plan.nodes[0].state is state
    assert ("kubectl" in plan.nodes[0].why.text) == (state is NodeState.UNHEALTHY)
    assert not any("kubectl" in action.why.text for action in plan.actions)


@pytest.mark.parametrize(("effect", "launches"), [("NoSchedule", {"t4": 1}), ("NoExecute", {})])
def test_a_toleration_covers_only_its_own_effect(effect, launches):
    world = World(group("t4", tags={"k8s.io/cluster-autoscaler/node-template/taint/team": "ml:NoSchedule"}))

    plan = world.submit(pod("asr", tolerations=[{"key": "team", "operator": "Exists", "effect": effect}])).plan()

    assert plan.launches == launches
