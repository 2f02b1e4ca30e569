import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuscaler.model.plan import Verdict
from gpuscaler.model.state import Fact, Intent, State
from tests.builders import NOW, World, group, minutes, pod, pods


def knowing(world, **facts):
    world.state = State(facts={key: Fact(value=value, next_check=NOW) for key, value in facts.items()})
    return world


def test_two_small_nodes_beat_one_big_and_one_big_beats_four_small():
    few = World(group("small", "g5.xlarge"), group("big", "g5.12xlarge")).submit(pods("asr", 2))
    wide = World(group("small", "g4dn.4xlarge"), group("big", "g4dn.12xlarge")).submit(pods("asr", 5, 1, "11", "40Gi"))

    assert (few.plan().launches, wide.plan().launches) == ({"small": 2}, {"big": 1, "small": 1})


@pytest.mark.parametrize(
    "batch", [{}, {"containers": [{"resources": {"limits": {"nvidia.com/gpu": 1}}, "ports": [{"hostPort": 1}]}]}]
)
def test_under_the_dollar_limit_higher_priority_is_served_first(batch):
    world = World(group("t4"), maxHourlyCost=2)
    world.submit(
        pod("busy", on=world.join("t4")), pods("batch", 4, age=minutes(5), **batch), pod("urgent", priority=1000)
    )

    plan = world.plan()

    assert plan.launches == {"t4": 2}
    assert plan.verdict("urgent") is Verdict.LAUNCH
    assert "maxHourlyCost is $2.00/h" in plan.pod("batch-3").why.text


@given(
    st.floats(0, 30),
    st.integers(0, 4),
    st.lists(st.tuples(st.sampled_from([1, 2, 4]), st.integers(1, 30), st.integers(0, 2)), max_size=12),
)
def test_the_dollar_limit_counts_nodes_on_their_way_and_is_never_crossed(limit, coming, wants):
    world = World(
        group("t4", desired=coming), group("4x", "g4dn.4xlarge"), group("12x", "g4dn.12xlarge"), maxHourlyCost=limit
    )
    world.submit([pod(f"p-{index}", gpus, str(cpu), priority=rank) for index, (gpus, cpu, rank) in enumerate(wants)])

    plan = world.plan()

    added = sum(each.hourly_price * plan.launches.get(each.name, 0) for each in plan.groups)
    assert added == 0 or added + coming * 0.526 <= limit + 1e-6


def test_nothing_of_unknown_price_is_bought_under_a_dollar_limit():
    plan = World(group("h200", "p5e.48xlarge"), maxHourlyCost=1000).submit(pod("asr")).plan()

    assert plan.pod("asr").why.reason == "CostLimit"


def test_a_known_quota_is_shared_by_its_family_and_not_asked_to_give_more():
    world = World(group("t4", maximum=1), group("l4", "g6.xlarge")).submit(pods("asr", 4))

    plan = knowing(world, **{"quota/L-DB2E81BA": 12.0}).plan()

    assert plan.launches == {"t4": 1, "l4": 2}
    assert "L-DB2E81BA" in plan.pod("asr-3").why.text


def test_a_type_is_not_asked_for_in_a_zone_that_does_not_offer_it():
    world = World(group("t4"), group("l4", "g6.xlarge")).submit(pod("asr"))

    assert knowing(world, **{"zones/g4dn.xlarge": ["us-east-1b"]}).plan().launches == {"l4": 1}


@pytest.mark.parametrize(
    ("wants", "told"), [({"memory": "40Gi"}, "g4dn.4xlarge, at $1.204/h"), ({"gpus": 64}, "No type")]
)
def test_a_pod_too_big_for_every_group_is_told_the_cheapest_type_that_would_do(wants, told):
    assert told in World(group("t4")).submit(pod("big", **wants)).plan().pod("big").why.text


def test_a_node_on_its_way_goes_to_the_higher_priority_whoever_it_was_for():
    world = World(group("t4", maximum=1)).submit(pod("batch"))
    world.state, world.groups["t4"]["DesiredCapacity"] = State(planned_pods=world.plan().memory["planned_pods"]), 1

    assert world.submit(pod("urgent", priority=1000)).plan().verdict("urgent") is Verdict.WAIT


def test_the_on_demand_base_of_a_spot_group_is_counted_at_its_own_price():
    world = World(group("mix", ["g4dn.xlarge"]), maxHourlyCost=1.3)
    world.groups["mix"]["MixedInstancesPolicy"]["InstancesDistribution"] = {
        "OnDemandBaseCapacity": 2,
        "OnDemandPercentageAboveBaseCapacity": 0,
    }
    world.submit([pod(f"busy-{index}", on=world.join("mix")) for index in range(2)], pods("asr", 4))

    assert knowing(world, **{"price/g4dn.xlarge/spot/us-east-1a": 0.2}).plan().launches == {"mix": 1}


def test_a_termination_frees_no_money_until_aws_shows_it():
    world = World(group("t4"), group("l4", "g6.xlarge"), maxHourlyCost=1)
    moves = {world.join("l4"): "Terminating"}
    world.state = State(intents={"l4": Intent(size=0, replaces=(1,), moves=moves, until=NOW + minutes(1))})

    assert world.submit(pod("asr")).plan().pod("asr").why.reason == "CostLimit"


@pytest.mark.parametrize(("desired", "launches"), [(1, {}), (0, {"l4": 1})])
def test_the_replacement_of_an_instance_whose_removal_was_never_sent_counts_against_the_cost_limit(desired, launches):
    world = World(group("t4"), group("l4", "g6.xlarge"), maxHourlyCost=1)
    world.launch("t4")
    [instance] = world.groups["t4"]["Instances"]
    instance["LifecycleState"], world.groups["t4"]["DesiredCapacity"] = "Terminating", desired
    intent = Intent(size=0, replaces=(1,), moves={instance["InstanceId"]: "Terminating"}, until=NOW + minutes(1))
    world.state = State(intents={"t4": intent})

    plan = world.submit(pod("asr", nodeSelector={"node.kubernetes.io/instance-type": "g6.xlarge"})).plan()

    assert plan.launches == launches
