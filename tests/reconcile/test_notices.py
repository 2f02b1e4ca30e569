"""A notice ends work only if it is current, not cancelled, of a kind that ends the instance, and confirmed."""

import json
from datetime import timedelta
from email.utils import format_datetime

import pytest

from gpuscaler.model import well_known
from gpuscaler.parsing.fields import rfc3339
from gpuscaler.sim.moto_session import refusal
from tests.builders import NOW, World, group, minutes, our_taints, pod, reservation, seconds, targeting

SPOT = {"InstanceMarketOptions": {"MarketType": "spot"}}
RESERVED = targeting("cr-1")
WARNING, REBALANCE = "EC2 Spot Instance Interruption Warning", "EC2 Instance Rebalance Recommendation"
RECLAIM = "EC2 Capacity Reservation Instance Interruption Warning"
READS = ("DescribeSpotInstanceRequests", "DescribeInstanceStatus", "DescribeInstanceRefreshes")
SOON = minutes(30)
asked_or_not = pytest.mark.parametrize("denied", [False, True])


def training(template=SPOT, *replies):
    world = World(group("t4", template=template))
    world.replies += replies
    pinned = {"gpuscaler/do-not-disrupt": "true"}
    return world.submit(pod("train", on=world.join("t4"), annotations=pinned)).simulated()


def deny(sim, denied=True, code="UnauthorizedOperation", status=403):
    def refuse(_):
        raise refusal(code, "no", status)

    sim.account.answers |= dict.fromkeys(READS if denied else (), refuse)


def notice(sim, kind=WARNING, age=timedelta(), **detail):
    [instance] = sim.account.aliases.values()
    event = {"source": "aws.ec2", "detail-type": kind, "time": rfc3339(sim.timeline.now() - age)}
    return json.dumps(event | {"detail": {"instance-id": instance} | detail})


def health(sim, code="INSTANCE_RETIREMENT", starts=SOON, status="upcoming", arn="one", **more):
    detail = {"service": "EC2", "eventTypeCategory": "scheduledChange", "eventTypeCode": f"AWS_EC2_{code}_SCHEDULED"}
    detail |= {"startTime": format_datetime(NOW + starts, usegmt=True), "statusCode": status, "eventArn": arn}
    return notice(sim, "AWS Health Event", **detail | more)


def genuine(sim, body):
    sim.account.announce(body)
    sim.queue.send(body)


def untouched(sim):
    return (sim.running(), sim.launched(), our_taints(sim)) == (["ml/train"], {}, [])


def reasons(*plans):
    return {each.why.reason for plan in plans for each in plan.findings}


def ends_at(sim):
    return sim.api.all("nodes")[0]["metadata"]["annotations"].get(well_known.ENDS_AT)


def test_a_forged_warning_ends_nothing_cools_nothing_and_is_dropped_after_two_minutes():
    with training() as sim:
        sim.queue.send(notice(sim))
        sim.run(seconds(130))

        assert untouched(sim)
        assert {"NoticeUnconfirmed", "NoticeIgnored"} <= reasons(*sim.plans)
        assert (len(sim.queue), sim.queue.dead_letters, any(plan.memory["backoffs"] for plan in sim.plans)) == (
            0,
            [],
            False,
        )


def test_a_warning_that_ec2_shows_late_is_handed_back_alone_and_acted_on_within_seconds():
    with training() as sim:
        sim.queue.send(body := notice(sim))
        sim.queue.tick()
        batch = sim.queue.receive()
        outcome = sim.invoke(batch)
        assert (outcome.error, outcome.returned) == (None, [batch["Records"][0]["messageId"]])

        sim.run(seconds(20))
        assert untouched(sim)
        sim.account.announce(body)
        sim.run(seconds(7))
        assert our_taints(sim)


@asked_or_not
@pytest.mark.parametrize("kind", [WARNING, REBALANCE])
@pytest.mark.parametrize(("template", "age"), [(SPOT, minutes(11)), (SPOT, -minutes(30)), ({}, minutes(0))])
def test_a_notice_that_is_old_early_or_about_an_on_demand_instance_is_ignored(template, age, kind, denied):
    with training(template) as sim:
        deny(sim, denied)
        genuine(sim, notice(sim, kind, age))
        sim.run(seconds(10))

        assert untouched(sim)
        assert "NoticeIgnored" in reasons(*sim.plans)
        assert (len(sim.queue), sim.plans[-1].memory["backoffs"]) == (0, {})


def test_a_warning_from_before_the_instance_started_is_ignored():
    with training() as sim:
        sim.account.groups["t4"].launched |= dict.fromkeys(sim.account.aliases.values(), NOW - seconds(10))
        genuine(sim, notice(sim, age=seconds(30)))
        sim.run(seconds(10))

        assert untouched(sim)


def test_a_warning_is_asked_about_again_while_the_call_fails():
    with training() as sim:
        deny(sim, True, "InternalError", 500)
        genuine(sim, notice(sim))
        sim.run(seconds(10))
        assert untouched(sim)

        sim.account.answers.clear()
        sim.run(seconds(10))
        assert ends_at(sim) == rfc3339(NOW + minutes(2))


def test_a_retirement_is_not_believed_because_the_read_of_scheduled_events_fails_for_a_while():
    with training() as sim:
        deny(sim, True, "InternalError", 500)
        sim.queue.send(health(sim))
        sim.run(seconds(10))
        assert untouched(sim)

        sim.account.announce(health(sim))
        sim.account.answers.clear()
        sim.run(minutes(1))
        assert ends_at(sim) == rfc3339(NOW + SOON)


def test_a_current_warning_is_believed_where_ec2_may_not_be_asked():
    with training() as sim:
        deny(sim)
        sim.queue.send(notice(sim))
        sim.run(seconds(10))

        assert (ends_at(sim), sim.launched()) == (rfc3339(NOW + minutes(2)), {"t4": 1})


def test_a_node_that_has_outlived_its_warning_is_given_back():
    with training() as sim:
        [node] = sim.api.all("nodes")
        times = {well_known.LEAVING_SINCE: rfc3339(NOW - minutes(12)), well_known.ENDS_AT: rfc3339(NOW - minutes(10))}
        taint = {"key": well_known.LEAVING_TAINT, "value": "interrupted", "effect": "NoSchedule"}
        sim.api.patch("nodes", node, {"metadata": {"annotations": times}, "spec": {"taints": [taint]}})
        assert our_taints(sim)
        sim.run(minutes(2))

        assert untouched(sim)


def lent(status):
    allocation = {"InterruptibleCapacityReservationId": "cr-1", "Status": status}
    return [
        reservation("cr-1", Interruptible=True, InterruptionInfo={"SourceCapacityReservationId": "cr-0"}),
        *([reservation("cr-0", InterruptibleCapacityAllocation=allocation)] if status else []),
    ]


@pytest.mark.parametrize(
    ("template", "reservations", "believed"),
    [
        (RESERVED, lent("updating"), True),
        (RESERVED, lent(None), True),
        (RESERVED, lent("active"), False),
        (RESERVED, [reservation("cr-1", block=True, ends=minutes(50))], True),
        (RESERVED, [reservation("cr-1", block=True, ends=minutes(600))], False),
        (RESERVED, [reservation("cr-1")], False),
        (SPOT, [], False),
    ],
)
def test_a_reservation_warning_has_its_own_deadline_and_needs_a_reservation_that_ends(template, reservations, believed):
    with training(template, *reservations) as sim:
        deadline = rfc3339(NOW + minutes(20))
        sim.queue.send(notice(sim, RECLAIM, **{"instance-termination-time": deadline}))
        sim.run(seconds(10))

        assert ends_at(sim) == deadline if believed else untouched(sim)


@asked_or_not
@pytest.mark.parametrize("code", ["PERSISTENT_INSTANCE_RETIREMENT", "INSTANCE_STOP", "INSTANCE_TERMINATION"])
def test_an_event_that_ends_the_instance_moves_even_pinned_work_in_its_last_hour(code, denied):
    with training() as sim:
        deny(sim, denied)
        genuine(sim, health(sim, code))
        sim.run(minutes(4))

        assert (len(sim.running()), "ml/train" in sim.running()) == (1, False)


@asked_or_not
@pytest.mark.parametrize("code", ["NETWORK", "POWER", "REBOOT"])
def test_maintenance_is_only_reported_and_until_it_is_over(code, denied):
    with training() as sim:
        deny(sim, denied)
        genuine(sim, health(sim, f"INSTANCE_{code}_MAINTENANCE", minutes(2), endTime=rfc3339(NOW + minutes(4))))
        sim.run(seconds(190))
        assert "ScheduledMaintenance" in reasons(sim.plans[-1])

        sim.run(minutes(2))
        assert "ScheduledMaintenance" not in reasons(sim.plans[-1])
        assert untouched(sim)


def test_a_forged_scheduled_event_ends_nothing():
    with training() as sim:
        sim.queue.send(health(sim))
        sim.run(minutes(2))

        assert untouched(sim)
        assert "NoticeUnconfirmed" in reasons(*sim.plans)


@asked_or_not
def test_a_repeated_message_does_not_reopen_a_closed_event_and_a_new_event_still_counts(denied):
    with training() as sim:
        deny(sim, denied)
        for status, tainted in (("upcoming", True), ("closed", False), ("upcoming", False)):
            genuine(sim, health(sim, starts=minutes(63), status=status))
            sim.run(seconds(50))
            assert bool(our_taints(sim)) == tainted
        sim.run(minutes(3))
        assert untouched(sim)

        genuine(sim, health(sim, starts=minutes(600), arn="two"))
        sim.run(seconds(10))
        assert our_taints(sim)


def test_ec2s_list_moves_and_cancels_an_event_without_any_message():
    with training() as sim:
        sim.account.announce(health(sim, starts=minutes(600)))
        sim.queue.send(health(sim, starts=minutes(5)))
        sim.run(seconds(10))
        assert ends_at(sim) == rfc3339(NOW + minutes(600))

        sim.account.announce(health(sim, starts=minutes(900)))
        sim.queue.send(health(sim, status="closed"))
        sim.run(minutes(1))
        assert ends_at(sim) == rfc3339(NOW + minutes(900))

        sim.account.announce(health(sim, status="closed"))
        sim.run(minutes(1))
        assert untouched(sim)


def test_an_absurd_start_time_fails_no_batch():
    with training() as sim:
        deny(sim)
        sim.queue.send(health(sim, startTime=f"Sat, 05 Dec {'9' * 20} 15:10:09 GMT"))

        assert sim.invoke(sim.queue.receive()).error is None
        assert untouched(sim)


def test_instance_refreshes_are_read_only_for_scale_groups_with_instances():
    world = World(group("t4"), group("empty"), group("watched", mode="observe"))
    world.join("t4")
    world.join("watched")
    with world.simulated() as sim:
        sim.account.refreshes = {name: [{"Status": "InProgress"}] for name in sim.account.groups}
        assert [each.name for each in sim.clients.account.read().groups if each.refreshing] == ["t4"]

        deny(sim)
        assert not any(each.refreshing for each in sim.clients.account.read().groups)
