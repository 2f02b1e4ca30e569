from datetime import timedelta

import pytest

from gpuscaler.sim.moto_session import refusal
from tests.builders import (
    World,
    acted,
    ago,
    findings,
    group,
    minutes,
    our_taints,
    pod,
    pods,
    reservation,
    seconds,
    submit,
    targeting,
)

HOUR = timedelta(hours=1)


def reserved(*others, kind="g5.xlarge", settings=None, held=None, **described):
    """A dear type that is reserved, beside other groups."""
    world = World(group("held", kind, template=targeting("cr-1"), **held or {}), *others, **settings or {})
    world.replies.append(reservation("cr-1", kind, **described))
    return world


def sold_out(name, kind):
    message = f"We currently do not have sufficient {kind} capacity."
    failed = {"StatusCode": "Failed", "StatusMessage": message, "StartTime": ago(seconds(10))}
    return {"Activities": [{"AutoScalingGroupName": name, "ActivityId": "1", **failed}]}


def test_a_reservation_is_used_first_and_only_up_to_its_free_count():
    world = reserved(group("t4"), total=5, free=2).submit(pods("asr", 3))

    assert world.plan().launches == {"held": 2, "t4": 1}


def test_it_comes_first_even_with_a_price_tag():
    world = reserved(group("t4"), held={"tags": {"gpuscaler:hourly-price": "9"}})

    assert world.submit(pod("asr")).plan().launches == {"held": 1}


def test_prepaid_nodes_do_not_count_against_the_cost_limit():
    world = reserved(group("t4"), settings={"maxHourlyCost": 0.6}, free=1)
    world.submit(pod("train", on=world.join("held")), pods("asr", 2))

    assert world.plan().launches == {"held": 1, "t4": 1}


def test_nodes_on_their_way_count_while_ec2_still_reports_their_places_as_free():
    world = reserved(total=3, free=3, held={"desired": 1})
    world.launch("held")

    plan = world.submit(pods("asr", 5)).plan()

    assert plan.launches == {"held": 1}
    assert plan.pod("asr-4").why.reason == "ReservationFull"


def test_two_groups_share_one_count():
    world = reserved(group("twin", "g5.xlarge", template=targeting("cr-1")), total=3)

    assert sum(world.submit(pods("asr", 5)).plan().launches.values()) == 3


def test_a_block_launches_nothing_before_it_opens_and_says_when_it_does():
    plan = reserved(block=True, total=0, starts=3 * HOUR, ends=27 * HOUR).submit(pod("train")).plan()

    assert (plan.launches, plan.verdict("train")) == ({}, "blocked")
    assert "Capacity Block cr-1, which opens at 15:00 UTC" in plan.pod("train").why.text


@pytest.mark.parametrize(
    ("described", "reason"),
    [
        ({"block": True, "ends": minutes(61)}, "CheapestFit"),
        ({"block": True, "ends": minutes(59)}, "ReservationEnding"),
        ({"ends": minutes(5)}, "CheapestFit"),
        ({"ends": -minutes(5)}, "ReservationEnded"),
        ({"State": "cancelled"}, "ReservationEnded"),
        ({"State": "payment-failed", "starts": HOUR}, "ReservationEnded"),
        ({"State": "unsupported", "starts": HOUR}, "ReservationEnded"),
        ({"State": "delayed"}, "ReservationNotOpen"),
        ({"AvailabilityZone": "us-east-1b"}, "ReservationMismatch"),
        ({"InstanceType": "p5.48xlarge"}, "ReservationMismatch"),
        ({"AvailableInstanceCount": "many"}, "ReservationUnknown"),
        ({"CapacityReservationId": "cr-2"}, "ReservationUnknown"),
    ],
)
def test_when_a_reservation_can_be_launched_into(described, reason):
    assert reserved(**described).submit(pod("train")).plan().pod("train").why.reason == reason


def test_a_group_of_several_zones_launches_in_its_reservations():
    world = reserved(held={"zones": ["us-east-1a", "us-east-1b"]})

    plan = world.submit(pod("train", nodeSelector={"topology.kubernetes.io/zone": "us-east-1a"})).plan()

    assert plan.launches == {"held": 1}


@pytest.mark.parametrize(
    ("preference", "launches"), [("none", {"t4": 3}), ("capacity-reservations-only", {"held": 2, "t4": 1})]
)
def test_a_preference_on_the_group_replaces_its_templates(preference, launches):
    target = {} if preference == "none" else {"CapacityReservationTarget": {"CapacityReservationIds": ["cr-2"]}}
    own = {"CapacityReservationSpecification": {"CapacityReservationPreference": preference} | target}
    world = reserved(group("t4"), held=own, total=9)
    world.replies.append(reservation("cr-2", "g5.xlarge"))

    assert world.submit(pods("asr", 3)).plan().launches == launches


def test_a_resource_group_of_reservations_is_planned_as_paid_capacity():
    target = {"CapacityReservationTarget": {"CapacityReservationResourceGroupArn": "arn:aws:resource-groups:::g"}}
    plan = World(group("t4", template={"CapacityReservationSpecification": target})).submit(pod("asr")).plan()

    assert (plan.launches, plan.groups[0].hourly_price) == ({"t4": 1}, 0.526)
    assert "ReservationVague" in findings(plan)


@pytest.mark.parametrize("described", [{"free": 0}, {"block": True, "starts": HOUR}, {"State": "expired"}])
def test_without_paid_fallback_a_pod_that_suits_the_reservation_waits_for_it(described):
    settings = {"groups": {"held": {"paidFallback": False}}}
    world = reserved(group("big", "g4dn.12xlarge"), settings=settings, **described)

    plan = world.submit(pod("suits"), pod("too-large", gpus=4)).plan()

    assert (plan.verdict("suits"), plan.verdict("too-large")) == ("blocked", "launch")
    assert "paidFallback is false for group held" in plan.pod("suits").why.text


def test_a_shortage_of_paid_capacity_does_not_close_the_reservation():
    world = reserved(group("paid", "g5.xlarge", desired=1))
    world.replies.append(sold_out("paid", "g5.xlarge"))

    assert world.submit(pod("train")).plan().launches == {"held": 1}


def test_a_failure_in_the_reservation_does_not_close_paid_capacity():
    world = reserved(group("paid", "g5.xlarge"), held={"desired": 1})
    world.replies.append(sold_out("held", "g5.xlarge"))

    assert world.submit(pod("train")).plan().launches == {"paid": 1}


@pytest.mark.parametrize(
    ("described", "drained"),
    [
        ({"block": True, "ends": minutes(46)}, False),
        ({"block": True, "ends": minutes(44)}, True),
        ({"block": True, "ends": minutes(74), "InstanceType": "p6e-gb200.36xlarge"}, True),
        ({"ends": minutes(1)}, False),
    ],
)
def test_only_a_blocks_nodes_are_drained_and_only_just_before_ec2_takes_them(described, drained):
    world = reserved(**described)
    node = world.join("held")
    world.submit(pod("train", on=node, annotations={"gpuscaler/do-not-disrupt": "true"}))

    assert acted(world.plan(), "remove") == [node] * drained


def test_a_node_is_drained_from_its_own_block_after_the_template_has_moved_on():
    world = reserved(block=True, starts=HOUR, ends=30 * HOUR)
    node = world.join("held", member={"version": "0"})
    world.instances[0] |= {"InstanceLifecycle": "capacity-block", "CapacityReservationId": "cr-0"}
    world.replies.append(reservation("cr-0", "g5.xlarge", block=True, ends=minutes(40)))

    assert acted(world.submit(pod("train", on=node)).plan(), "remove") == [node]


def test_the_nodes_of_a_reservation_that_has_ended_are_billed_again():
    world = reserved(group("t4"), settings={"maxHourlyCost": 1.2}, State="expired")
    world.submit(pod("train", on=world.join("held")), pod("asr"))

    assert world.plan().pod("asr").why.reason == "CostLimit"


def test_a_block_that_is_extended_gives_its_node_back():
    world = reserved(block=True, ends=minutes(45))
    world.submit(pod("train", on=world.join("held"), terminationGracePeriodSeconds=600))
    with world.simulated() as sim:
        sim.run(minutes(2))
        assert our_taints(sim) == ["gpuscaler/leaving"]
        sim.account.reservations.saved["cr-1"]["EndDate"] = ago(-24 * HOUR)
        sim.run(minutes(1))

        assert our_taints(sim) == []


def test_a_group_at_its_minimum_is_drained_and_launches_nothing_into_the_blocks_end():
    world = reserved(block=True, ends=minutes(45), held={"minimum": 1})
    with world.submit(pod("train", on=world.join("held"))).simulated() as sim:
        sim.run(minutes(20))

        assert (sim.running(), sim.launched()) == ([], {})


def test_a_passing_failure_to_read_it_buys_no_paid_node_in_its_stead():
    def throttled(_):
        raise refusal("RequestLimitExceeded", "slow down")

    with reserved(group("t4")).simulated() as sim:
        sim.account.answers["DescribeCapacityReservations"] = throttled
        submit(sim, pod("train"))
        sim.run(seconds(30))
        del sim.account.answers["DescribeCapacityReservations"]
        sim.run(minutes(2))

        assert sim.launched() == {"held": 1}


def test_an_instance_that_ec2_shows_outside_the_reservation_is_not_drained_and_takes_no_place():
    def beside_a_paid_node(**described):
        world = reserved(total=1, **described)
        world.submit(pod("train", on=world.join("held")), pod("asr"))
        world.instances[0] |= {"CapacityReservationSpecification": {"CapacityReservationPreference": "open"}}
        return world.plan()

    assert acted(beside_a_paid_node(block=True, ends=minutes(40)), "remove") == []
    assert beside_a_paid_node().launches == {"held": 1}


def test_a_preference_without_a_target_leaves_the_templates_in_force():
    own = {"CapacityReservationSpecification": {"CapacityReservationPreference": "capacity-reservations-only"}}

    assert reserved(held=own, block=True, starts=HOUR).submit(pod("train")).plan().launches == {}


def test_no_pod_waits_for_a_node_that_was_asked_of_a_block_before_it_opens():
    plan = reserved(block=True, starts=3 * HOUR, held={"desired": 1}).submit(pod("train")).plan()

    assert (plan.verdict("train"), plan.pod("train").why.reason) == ("blocked", "ReservationNotOpen")


@pytest.mark.parametrize("mode", ["observe", "assist"])
def test_taking_the_reserved_group_out_of_scale_mode_does_not_allow_paid_fallback(mode):
    world = reserved(group("t4"), settings={"paidFallback": False}, held={"mode": mode})

    assert world.submit(pod("train")).plan().launches == {}


def test_a_node_that_was_asked_for_just_before_the_last_hour_is_still_expected():
    world = reserved(group("t4"), block=True, ends=minutes(59), held={"desired": 1})

    assert world.submit(pod("train")).plan().launches == {}


@pytest.mark.parametrize(("opened", "launches"), [(seconds(5), {"held": 2}), (HOUR, {})])
def test_a_launch_that_failed_before_a_block_opened_does_not_close_it_afterwards(opened, launches):
    world = reserved(block=True, total=4, starts=-opened, held={"minimum": 1, "desired": 1})
    world.replies.append(sold_out("held", "g5.xlarge"))

    assert world.submit(pods("train", 3)).plan().launches == launches
