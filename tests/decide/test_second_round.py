"""A large burst may leave pods to a second round, but only once, and never for long."""

from tests.builders import World, group, minutes, pod, seconds, verdicts

SIZES = [("2", "6Gi")] * 12 + [("6", "20Gi")] * 4 + [("14", "50Gi")] * 3 + [("30", "100Gi")] * 3


def burst(sizes=SIZES, **settings):
    kinds = ("xlarge", "2xlarge", "4xlarge", "8xlarge", "12xlarge")
    world = World(*(group(kind, f"g4dn.{kind}", maximum=50) for kind in kinds), **settings)
    return world.submit([pod(f"job-{n}", 1, *size, age=seconds(60 - n)) for n, size in enumerate(sizes)])


def deferred(plan):
    return [report.name for report in plan.pods if report.why.reason == "SecondRound"]


def launched():
    world = burst()
    plan = world.plan()
    world.state = world.state.but(**plan.memory)
    for name, count in plan.launches.items():
        for _ in range(count):
            world.launch(name)
    return world, plan


def test_the_deferred_pods_wait_while_the_first_round_starts():
    world, first = launched()

    plan = world.plan(minutes(4))

    assert deferred(first)
    assert (plan.launches, verdicts(plan)) == ({}, {"wait": len(SIZES)})


def test_they_get_their_nodes_when_the_first_round_takes_too_long():
    world, _ = launched()

    plan = world.plan(minutes(5))

    assert plan.launches
    assert deferred(plan) == []


def test_they_get_their_nodes_once_no_node_is_on_its_way():
    world, _ = launched()
    for item in world.groups.values():
        item.update(DesiredCapacity=0, Instances=[])

    assert verdicts(world.plan(minutes(1))) == {"launch": len(SIZES)}


def test_a_pod_that_comes_later_is_not_held_by_the_burst():
    world, _ = launched()
    world.submit(pod("late-0", 4, "40", age=-seconds(30)))

    assert world.plan(minutes(1)).verdict("ml/late-0") == "launch"


def test_no_pod_is_deferred_in_a_small_burst_or_near_a_limit():
    assert verdicts(burst(SIZES[7:]).plan()) == {"launch": 15}
    assert verdicts(burst(maxHourlyCost=30).plan()) == {"launch": len(SIZES)}
