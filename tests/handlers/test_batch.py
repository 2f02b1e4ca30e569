import json
from pathlib import Path

import pytest

from gpuscaler.handlers.messages import wake_message
from tests.builders import World, group, minutes, once, pod, seconds, submit

CAPTURED = Path(__file__).parents[1] / "captured"
EXPORTED = {"reason": "FailedScheduling", "involvedObject": {"kind": "Pod", "name": "b"}, "clusterName": "prod"}


@pytest.fixture
def sim():
    with World(group("t4")).simulated() as sim:
        yield sim


def drain(sim):
    while event := sim.queue.receive():
        sim.invoke(event)


@pytest.mark.parametrize(
    "body",
    [
        wake_message("unschedulable-pod", ["ml/asr"]),
        (CAPTURED / "event-core-v1.json").read_text(),
        (CAPTURED / "event-events-k8s-io-v1.json").read_text(),
        json.dumps(EXPORTED),
        json.dumps({"source": "aws.events", "detail-type": "Scheduled Event", "detail": {}}),
    ],
    ids=["ours", "core-v1", "events-v1", "exporter", "tick"],
)
def test_each_kind_of_message_wakes_a_reconcile(sim, body):
    submit(sim, pod("asr"))
    sim.queue.send(body)
    drain(sim)

    assert sim.account.groups["t4"].desired == 1
    assert len(sim.queue) == 0
    assert not sim.queue.dead_letters


def test_only_malformed_messages_are_dead_lettered(sim):
    malformed = ["not json", "[]", '{"hello": 1}', "[" * 100_000, '{"regarding": 7}']
    for body in malformed:
        sim.queue.send(body)
    sim.queue.tick()
    sim.api.down = True
    sim.run(minutes(5))

    assert [body for body, _ in sim.queue.dead_letters] == malformed
    assert len(sim.queue) >= 5


def test_a_thousand_messages_cost_a_few_reconciles(sim):
    for _ in range(1000):
        sim.queue.tick()
    drain(sim)

    assert len(sim.queue) == 0
    assert 1 <= len(sim.plans) <= 3


def test_a_message_sent_during_a_reconcile_gets_one_of_its_own(sim):
    def arrive():
        submit(sim, pod("asr"))
        sim.queue.tick()

    sim.queue.tick()
    once(sim, "after", "LIST pods", arrive)
    drain(sim)

    assert [plan.launches for plan in sim.plans] == [{}, {"t4": 1}]


def test_a_bug_in_a_reconcile_frees_the_lease_and_returns_the_messages(sim):
    submit(sim, pod("asr"))
    once(sim, "after", "LIST daemonsets", ZeroDivisionError())
    sim.run(seconds(4))

    assert sim.account.groups["t4"].desired == 1
