import json

import pytest

from gpuscaler.handlers.metrics import publish
from gpuscaler.model.metrics import Metric
from tests.builders import World, group, minutes, pod


def published(sim, capsys):
    sim.queue.tick()
    publish(sim.invoke(sim.queue.receive()), "prod")
    return json.loads(capsys.readouterr().out)


def test_a_reconcile_reports_pods_nodes_and_cost_under_the_cluster_alone(capsys, monkeypatch):
    monkeypatch.setenv("POWERTOOLS_SERVICE_NAME", "gpuscaler")
    world = World(group("t4"), group("a10g", "g5.2xlarge"), maxHourlyCost=2.4)
    world.submit(
        pod("busy", on=world.join("t4")),
        pod("big-0", memory="20Gi", age=minutes(2)),
        pod("big-1", memory="20Gi", age=minutes(1)),
    )
    world.join("t4")
    with world.simulated() as sim:
        line = published(sim, capsys)

    assert line["_aws"]["CloudWatchMetrics"][0]["Dimensions"] == [["cluster"]]
    counts = (Metric.RECONCILES, Metric.BLOCKED_PODS, Metric.READY, Metric.IDLE, Metric.COST_LIMIT)
    assert [line[each] for each in counts] == [[1]] * 5
    assert (line[Metric.HOURLY_COST], line[Metric.IDLE_COST]) == ([1.052], [0.526])
    assert line[Metric.TO_LAUNCH] + line[Metric.LONGEST_BLOCKED] == pytest.approx([120, 60], abs=1)


def test_a_failure_is_counted_and_is_no_success(capsys):
    with World(group("t4")).simulated() as sim:
        sim.api.down = True
        line = published(sim, capsys)

    assert line[Metric.FAILURES] == [1]
    assert Metric.RECONCILES not in line


def test_the_time_to_a_usable_node_is_reported_once():
    with World(group("t4")).submit(pod("asr")).simulated() as sim:
        sim.run(minutes(5))

    [[seconds]] = [plan.metrics[Metric.TO_USABLE] for plan in sim.plans if Metric.TO_USABLE in plan.metrics]
    assert 90 <= seconds <= 150
