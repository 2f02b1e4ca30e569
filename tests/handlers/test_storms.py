"""Foreign, repeated and odd messages, and clocks that are wrong."""

import json
from dataclasses import replace

import pytest

from gpuscaler.handlers.messages import wake_message
from gpuscaler.parsing.fields import rfc3339
from gpuscaler.reconcile import run
from tests.builders import World, group, minutes, our_taints, pod, seconds, submit

WARNING, REBALANCE = "EC2 Spot Instance Interruption Warning", "EC2 Instance Rebalance Recommendation"
POD = wake_message("unschedulable-pod", ["ml/asr"])


@pytest.fixture
def sim():
    world = World(group("spot", template={"InstanceMarketOptions": {"MarketType": "spot"}}))
    with world.submit(pod("train", on=world.join("spot"), terminationGracePeriodSeconds=600)).simulated() as sim:
        yield sim


def event(sim, kind, serial=0, **detail):
    time = rfc3339(sim.timeline.now())
    return json.dumps({"id": str(serial), "source": "aws.ec2", "detail-type": kind, "time": time, "detail": detail})


def about_ours(sim, kind, serial=0):
    return event(sim, kind, serial, **{"instance-id": next(iter(sim.account.aliases.values()))})


def confirmed(sim, serial=0):
    sim.account.announce(body := about_ours(sim, WARNING, serial))
    return body


def failed_launch(sim, serial, name="spot"):
    began = (sim.timeline.now() + seconds(serial / 100)).isoformat()
    detail = {"AutoScalingGroupName": name, "ActivityId": str(serial), "StatusMessage": "Insufficient capacity"}
    return event(sim, "EC2 Instance Launch Unsuccessful", serial, StartTime=began, **detail)


def set_clock_off_by(sim, span):
    class Off:
        sleep, monotonic, repeating = sim.timeline.sleep, sim.timeline.monotonic, sim.timeline.repeating

        def now(self):
            return sim.timeline.now() + span

    sim.clients = replace(sim.clients, clock=Off())


def drain(sim):
    while batch := sim.queue.receive():
        sim.invoke(batch)


STORMS = {
    "foreign recommendations": lambda sim, serial: event(sim, REBALANCE, **{"instance-id": f"i-{serial}"}),
    "foreign launch failures": lambda sim, serial: failed_launch(sim, serial, f"other-{serial}"),
    "one recommendation": lambda sim, serial: about_ours(sim, REBALANCE, serial),
    "one warning": confirmed,
    "one unconfirmed warning": lambda sim, serial: about_ours(sim, WARNING, serial),
    "launch failures": failed_launch,
    "wake-ups": lambda sim, serial: wake_message("next-due", []),
}


@pytest.mark.parametrize("storm", STORMS)
def test_a_thousand_events_among_messages_about_pods_cost_a_few_reconciles(sim, storm):
    for serial in range(1000):
        sim.queue.send(STORMS[storm](sim, serial) if serial % 10 else POD)
    drain(sim)

    # Each of the first two reconciles returns one copy of an unconfirmed warning, which is then checked again.
    returned = 2 if storm == "one unconfirmed warning" else 0
    assert 1 <= len(sim.plans) <= 2 + returned
    assert len(sim.queue) == returned


def test_a_new_warning_at_the_end_of_a_storm_is_acted_on(sim):
    for serial in range(100):
        sim.queue.send(about_ours(sim, REBALANCE, serial))
    sim.queue.send(confirmed(sim))
    drain(sim)

    assert (our_taints(sim), sim.account.groups["spot"].desired) == (["gpuscaler/leaving"], 2)


@pytest.mark.parametrize("off", [-240, -2, 2, 240])
def test_a_wrong_clock_neither_unmerges_a_storm_nor_drops_the_next_message(sim, off):
    set_clock_off_by(sim, seconds(off))
    for _ in range(1000):
        sim.queue.send(POD)
    drain(sim)
    assert 1 <= len(sim.plans) <= 2

    sim.timeline.sleep(2)
    submit(sim, pod("asr"))
    sim.queue.send(POD)
    drain(sim)
    assert sim.account.groups["spot"].desired == 2


@pytest.mark.parametrize("off", [-240, 0, 240])
def test_a_warned_node_gets_its_time_whatever_our_clock_says(sim, off):
    set_clock_off_by(sim, seconds(off))
    sim.queue.tick()
    sim.queue.send(confirmed(sim))
    sim.run(seconds(85))
    assert "autoscaling:TerminateInstanceInAutoScalingGroup" not in sim.timeline.calls

    sim.run(seconds(20))
    assert "autoscaling:TerminateInstanceInAutoScalingGroup" in sim.timeline.calls


@pytest.mark.parametrize("odd", [None, 1e308, -1, [], {"a": 1}, "\ud800", "8999-12-31T23:59:59Z", "9" * 30], ids=ascii)
def test_an_odd_value_in_any_field_of_an_event_fails_no_other_message(sim, odd):
    health = {"service": "EC2", "eventTypeCategory": "scheduledChange", "eventTypeCode": "STOP", "startTime": ""}
    health |= {"endTime": "", "eventArn": "a"} | json.loads(confirmed(sim))["detail"]
    for body in (confirmed(sim), failed_launch(sim, 0), event(sim, "AWS Health Event", **health)):
        sound = json.loads(body)
        changed = [sound | {"detail": sound["detail"] | {key: odd}} for key in sound["detail"]]
        for message in (*changed, sound | {"time": odd}):
            sim.queue.send(json.dumps(message))
        sim.queue.tick()
        assert sim.invoke(sim.queue.receive()).error is None


def test_a_notice_that_crashes_the_reconcile_is_returned_alone(sim, monkeypatch):
    def decide(snapshot, settings, decide=run.decide):
        assert not snapshot.account.interruption_notices
        return decide(snapshot, settings)

    monkeypatch.setattr(run, "decide", decide)
    submit(sim, pod("asr"))
    sim.queue.send(about_ours(sim, REBALANCE))
    sim.queue.send(POD)
    sim.run(minutes(0))

    assert (sim.account.groups["spot"].desired, len(sim.queue)) == (2, 1)
